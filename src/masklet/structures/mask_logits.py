"""A mask as a segmenter draws it: a coarse map over one region of a frame, before any threshold."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from masklet.structures.arrays import FloatArray
from masklet.structures.boxes import box_size, expand_box
from masklet.structures.images import upsample_map
from masklet.structures.masks import Mask

_THRESHOLD = -0.25  # upsampling rounds corners and thin parts off, and this gives them back
_CERTAIN = 10.0


@dataclass(frozen=True, eq=False)
class MaskLogits:
    """One candidate mask of a segmenter, which is what a video memory is made of.

    Attributes:
        logits: A map of shape (rows, columns) across `region`. It is positive inside the mask.
        region: The box of the frame that the map covers.
        iou: The IoU with the true mask that the segmenter predicts.
        presence: The logit that the object is in view.
    """

    logits: FloatArray
    region: FloatArray
    iou: float
    presence: float = _CERTAIN

    @cached_property
    def cells(self) -> Mask:
        """The mask on the map's own grid."""
        return Mask.from_array(self.logits > 0)

    @cached_property
    def box(self) -> FloatArray:
        """The box in the frame around the mask's main parts."""
        return self._to_frame(np.array(self.cells.main_box()))

    @property
    def area(self) -> float:
        """The mask's area in pixels of the frame."""
        return self.cells.area * float(self.cell_size.prod())

    @property
    def cell_size(self) -> FloatArray:
        """The width and height of one of the map's cells, in pixels of the frame."""
        return box_size(self.region) / self.logits.shape[::-1]

    @property
    def stability(self) -> float:
        """How little the mask depends on the threshold: its area above 1, over its area above -1."""
        return int(np.count_nonzero(self.logits > 1)) / max(int(np.count_nonzero(self.logits > -1)), 1)

    def on_grid_of(self, other: "MaskLogits") -> FloatArray:
        """Return the logits at the cells of another map. Outside the region they are negative."""
        scale = other.cell_size / self.cell_size
        shift = (other.region[:2] - self.region[:2]) / self.cell_size + scale / 2 - 0.5
        matrix, flags = np.column_stack([np.diag(scale), shift]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        size = other.logits.shape[::-1]
        warped = cv2.warpAffine(self.logits, matrix, size, flags=flags, borderValue=(-_CERTAIN,))
        return np.asarray(warped, np.float32)

    def shared_area(self, other: "MaskLogits") -> float:
        """Return the area that is in both masks, in pixels of the frame."""
        if (np.minimum(self.box[2:], other.box[2:]) <= np.maximum(self.box[:2], other.box[:2])).any():
            return 0.0
        both = (self.logits > 0) & (other.on_grid_of(self) > 0)
        return np.count_nonzero(both) * float(self.cell_size.prod())

    def yielding_to(self, others: Iterable[tuple["MaskLogits", float]]) -> "MaskLogits":
        """Return the mask without the pixels of others at which their logit, plus their lead, is higher."""
        claims = [
            np.where((logits := other.on_grid_of(self)) > 0, logits + lead, 0)
            for other, lead in others
            if self.shared_area(other)
        ]
        return replace(self, logits=self.logits - np.max(claims, axis=0, initial=0)) if claims else self

    def hardened(self) -> "MaskLogits":
        """Return the mask with no doubt left in it, as SAM 2 memorizes a prompted one."""
        return replace(self, logits=np.where(self.logits > 0, _CERTAIN, -_CERTAIN).astype(np.float32))

    def redrawn(self, mask: Mask) -> "MaskLogits":
        """Return the candidate with a given mask of the frame in the place of its own."""
        logits = np.where(np.pad(mask.patch, 1), _CERTAIN, -_CERTAIN).astype(np.float32)
        region = np.add(mask.box, [-1.0, -1, 1, 1])
        return replace(self, logits=replace(self, logits=logits, region=region).on_grid_of(self))

    def to_mask(self, frame_shape: tuple[int, int]) -> Mask:
        """Upsample and threshold the logits at the resolution of a frame of this height and width."""
        grown = expand_box(self.cells.box, 2, 2, *self.logits.shape)
        x0, y0, x1, y1 = np.rint(self._to_frame(np.array(grown))).astype(int).tolist()
        if not self.cells.area or x0 >= x1 or y0 >= y1:
            return Mask.from_patch(np.zeros((1, 1), bool), 0, 0, frame_shape)
        patch = upsample_map(self.logits, self.region, (x0, y0, x1, y1)) > _THRESHOLD
        return Mask.from_patch(patch, x0, y0, frame_shape)

    def _to_frame(self, box_in_cells: FloatArray) -> FloatArray:
        return np.ravel(self.region[:2] + box_in_cells.reshape(2, 2) * self.cell_size)
