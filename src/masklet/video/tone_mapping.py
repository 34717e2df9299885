"""Tone-map HDR or wide-gamut signals to standard dynamic range, by ITU-R BT.2100 and BT.2408.

FFmpeg's own mapping either clips all above white, or dims white to two thirds.
"""

from functools import cache

import cv2
import numpy as np
from av.video.reformatter import ColorTrc
from numpy.typing import NDArray

from masklet.structures.images import RgbImage

HDR_TRANSFERS = ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67
_WHITE_NITS = 203
_HLG_PEAK_NITS = 1000
_PQ_PEAK_NITS = 10_000
_KNEE = 0.6  # of white: light up to here is shown as it is, and all above it in the range that is left
_GAMMA = 2.4
_LUMINANCE = np.array([[0.2627, 0.6780, 0.0593]])
_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
_LEVELS = 2**16


def to_sdr(signal: NDArray[np.uint16], transfer: int, wide_gamut: bool) -> RgbImage:
    """Convert a 16-bit RGB signal, (height, width, 3), with this transfer function to 8-bit BT.709."""
    light = _linear_light_table(transfer).take(signal)
    if transfer == ColorTrc.ARIB_STD_B67:  # HLG holds the scene's light, which a display gives more contrast
        light *= _HLG_PEAK_NITS / _PQ_PEAK_NITS * cv2.transform(light, _LUMINANCE)[..., None] ** 0.2
    if wide_gamut:
        light = cv2.transform(light, _TO_BT709)  # type: ignore[assignment]
    roots = np.sqrt(light.clip(0, 1, out=light), out=light)
    return _sdr_table(transfer in HDR_TRANSFERS).take((roots * (_LEVELS - 1)).astype(np.uint16))


@cache
def _linear_light_table(transfer: int) -> NDArray[np.float32]:
    """Return the linear light of each level of the signal, as a fraction of PQ's peak."""
    signal = np.linspace(0, 1, _LEVELS)
    if transfer == ColorTrc.SMPTE2084:
        power = signal ** (32 / 2523)
        light = ((4096 * power - 3424).clip(0) / (77216 - 76544 * power)) ** (16384 / 2610)
    elif transfer == ColorTrc.ARIB_STD_B67:
        light = np.where(
            signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.559911) / 0.178833) + 0.284669) / 12
        )
    else:
        light = signal**_GAMMA * _WHITE_NITS / _PQ_PEAK_NITS
    return light.astype(np.float32)


@cache
def _sdr_table(rolled_off: bool) -> RgbImage:
    """Return the 8-bit value for each square root of linear light, which spends more entries on the dark."""
    light = np.linspace(0, 1, _LEVELS) ** 2 * _PQ_PEAK_NITS / _WHITE_NITS
    if rolled_off:
        above = (light - _KNEE).clip(0) / (1 - _KNEE)
        light = light.clip(0, _KNEE) + (1 - _KNEE) * above / (1 + above)
    else:
        light = light.clip(0, 1)
    return (255 * light ** (1 / _GAMMA)).round().astype(np.uint8)
