"""Dense optical flow, with OpenCV's DIS in the place of the paper's PWC-Net."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from masklet.structures.arrays import FloatArray
from masklet.structures.boxes import expand_box
from masklet.structures.images import RgbImage, resize
from masklet.structures.masks import Mask

_CHANNEL_MEAN = np.full((1, 3), 1 / 3)
_MIN_SIDE_PIXELS = 48
_REFINEMENT_ITERATIONS = 5


def thumbnail(image: RgbImage, pixels: int) -> RgbImage:
    """Resize an image to about `pixels` pixels, but never too narrow for DIS.

    The resize goes by way of a whole multiple of that size, which is quick, and as quick from 4K as from
    less.
    """
    shrink = (image.shape[0] * image.shape[1] / pixels) ** 0.5
    height, width = (max(round(side / shrink), _MIN_SIDE_PIXELS) for side in image.shape[:2])
    if shrink > 5:
        multiple = 4
    elif shrink > 1:
        multiple = 2
    else:
        multiple = 1
    intermediate = np.asarray(cv2.resize(image, (multiple * width, multiple * height)), np.uint8)
    return resize(intermediate, height, width)


def photometric_error(image: RgbImage, other: RgbImage) -> FloatArray:
    """Return the photometric error, (height, width) float32: the mean absolute difference over 3×3 pixels."""
    mean = cv2.transform(cv2.absdiff(image, other), _CHANNEL_MEAN)
    return np.asarray(cv2.blur(mean.astype(np.float32), (3, 3)), np.float32)


@dataclass(frozen=True, eq=False)
class Flow:
    """The dense optical flow from one frame to another, measured between their thumbnails.

    It is stored as backward flow, (height, width, 2): the (x, y) offset from each pixel of the target to
    where it was in the source. So a warp leaves no holes.
    """

    _backward: FloatArray

    @classmethod
    def between(cls, source: RgbImage, target: RgbImage, refine: bool = True) -> "Flow":
        """Estimate the flow between two thumbnails. `refine` adds variational refinement."""
        dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        dis.setFinestScale(1)
        dis.setVariationalRefinementIterations(_REFINEMENT_ITERATIONS if refine else 0)
        greys = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (target, source))
        return cls(dis.calc(*greys, None))  # type: ignore[call-overload]

    def then(self, later: "Flow") -> "Flow":
        """Compose this flow with a later one that starts where it ends."""
        return Flow(later._backward + later.warp_thumbnail(self._backward))

    def inverse(self) -> "Flow":
        """Return about the flow from the target to the source, at a fraction of the cost of measuring it."""
        return Flow(Flow(-self._backward).warp_thumbnail(-self._backward))

    def warp_thumbnail(self, source: NDArray[Any]) -> NDArray[Any]:
        """Warp an array of the thumbnails' size from the source frame into the target frame."""
        flags = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
        return cv2.remap(source, self._backward, None, flags, borderMode=cv2.BORDER_REPLICATE)

    def origin_offset(self, mask: Mask) -> FloatArray:
        """Return the median x and y offset from a full-size mask's pixels in the target to the source."""
        rows, columns = np.nonzero(mask.patch)
        scale = np.divide(self._backward.shape[:2], mask.frame_shape)
        rows, columns = (np.array([rows + mask.y, columns + mask.x]) * scale[:, None]).astype(int)
        return np.median(self._backward[rows, columns], axis=0) / scale[::-1]

    def warp(self, mask: Mask) -> Mask:
        """Warp a full-size mask of the source frame into the target frame."""
        height, width = mask.frame_shape
        scale_x, scale_y = self._backward.shape[1] / width, self._backward.shape[0] / height
        reach_x, reach_y = np.abs(self._backward).max() / np.array([scale_x, scale_y]) + 1
        x0, y0, x1, y1 = expand_box(mask.box, reach_x, reach_y, height, width)
        to_thumbnail = [[scale_x, 0, (x0 + 0.5) * scale_x - 0.5], [0, scale_y, (y0 + 0.5) * scale_y - 0.5]]
        backward = cv2.warpAffine(
            self._backward,
            np.array(to_thumbnail),
            (x1 - x0, y1 - y0),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        x = backward[..., 0] / scale_x + np.arange(x0 - mask.x, x1 - mask.x, dtype=np.float32)
        y = backward[..., 1] / scale_y + np.arange(y0 - mask.y, y1 - mask.y, dtype=np.float32)[:, None]
        warped = cv2.remap(mask.patch.view(np.uint8), x, y, cv2.INTER_NEAREST)
        return Mask.from_patch(warped > 0, x0, y0, mask.frame_shape)
