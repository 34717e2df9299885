"""Dense optical flow, with OpenCV's DIS in the place of the paper's PWC-Net."""

import cv2
import numpy as np

from masklet.masks import Mask
from masklet.pictures import Floats, Picture, grow, resize


def thumbnail(picture: Picture, pixels: int) -> Picture:
    """The picture with about this many pixels, and never too narrow for DIS."""
    scale = (pixels / (picture.shape[0] * picture.shape[1])) ** 0.5
    return resize(picture, *(max(round(side * scale), 48) for side in picture.shape[:2]))


class Flow:
    """The motion from one frame to another, measured between their thumbnails.

    It is held backwards, as where each pixel of `target` was in `source`, so a warp leaves no holes.
    """

    def __init__(self, source: Picture, target: Picture) -> None:
        dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        dis.setFinestScale(1)
        greys = (cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) for picture in (target, source))
        self._back: Floats = dis.calc(*greys, None)  # type: ignore[call-overload]

    def warp_thumbnail(self, source: Picture) -> Picture:
        y, x = np.indices(source.shape[:2], np.float32)
        maps = x + self._back[..., 0], y + self._back[..., 1]
        return np.asarray(
            cv2.remap(source, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE), np.uint8
        )

    def warp(self, mask: Mask) -> Mask:
        """Carry a full-size mask of the source frame into the target frame."""
        height, width = mask.frame_shape
        scale_x, scale_y = self._back.shape[1] / width, self._back.shape[0] / height
        reach_x, reach_y = np.abs(self._back).max() / np.array([scale_x, scale_y]) + 1
        x0, y0, x1, y1 = grow(mask.box, reach_x, reach_y, height, width)
        to_thumbnail = [[scale_x, 0, (x0 + 0.5) * scale_x - 0.5], [0, scale_y, (y0 + 0.5) * scale_y - 0.5]]
        back = cv2.warpAffine(
            self._back,
            np.array(to_thumbnail),
            (x1 - x0, y1 - y0),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        x = back[..., 0] / scale_x + np.arange(x0 - mask.x, x1 - mask.x, dtype=np.float32)
        y = back[..., 1] / scale_y + np.arange(y0 - mask.y, y1 - mask.y, dtype=np.float32)[:, None]
        warped = cv2.remap(mask.patch.view(np.uint8), x, y, cv2.INTER_NEAREST)
        return Mask.from_patch(warped > 0, x0, y0, mask.frame_shape)
