"""Small `Tracks` for tests: by hand, seeded at random, and as a Hypothesis strategy."""

import cv2
import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from masklet.structures.builder import TrackBuilder, build_tracks, default_timestamps
from masklet.structures.masks import Mask
from masklet.structures.video_info import VideoInfo

CLASSES = ("car", "pedestrian", "dog")


def rle(array):
    return Mask.from_array(array).encode()


def block(x0, y0, x1, y1, shape=(40, 60)):
    array = np.zeros(shape, bool)
    array[y0:y1, x0:x1] = True
    return array


def track(id, masks, label="car", score=1.0, **fields):
    """`masks` has an array or None for each frame."""
    shown = {frame: rle(mask) for frame, mask in enumerate(masks) if mask is not None and mask.any()}
    return TrackBuilder(id, {label: score}, shown, **fields)


def video(builders, length, shape=(40, 60), name="clip", classes=CLASSES, ignore=()):
    regions = [(frame, rle(mask)) for frame, mask in enumerate(ignore) if mask is not None and mask.any()]
    return build_tracks(VideoInfo(name, *shape, default_timestamps(length)), classes, builders, regions)


def from_maps(maps, labels=CLASSES, scores=None, **options):
    """From (frames, height, width) ids, in which 255 is ignored. An id's label is `labels[id % n]`."""
    ids = [int(id) for id in np.unique(maps) if id not in (0, 255)]
    builders = [track(id, maps == id, labels[id % len(labels)], scores[id] if scores else 1.0) for id in ids]
    return video(builders, len(maps), maps.shape[1:], ignore=maps == 255, **options)


def contents(tracks):
    """Each track's label and masks by id, for comparing."""
    found = {track.id: (track.label, {}) for track in tracks}
    for frame in tracks.frames():
        for id, mask in zip(frame.ids, frame.masks, strict=True):
            found[id][1][frame.index] = mask
    return found


def random_maps(seed, length=12, shape=(60, 80), objects=4, void=True):
    """A truth of drifting ellipses, and a prediction with misses, switches, poor masks and false tracks."""
    random = np.random.default_rng(seed)
    truth, predicted = np.zeros((2, length, *shape), np.uint8)
    size = np.array(shape[::-1])
    for id in range(1, objects + 3):
        centre, axes = random.uniform(0.15, 0.85, 2) * size, random.uniform(0.15, 0.45, 2) * size
        error, ours = random.uniform(0, 0.08), id
        for frame in range(length):
            centre = centre + random.normal(0, 0.02, 2) * size
            if id <= objects and (frame == 0 or random.random() < 0.9):
                cv2.ellipse(truth[frame], (centre.tolist(), axes.tolist(), 0), id, -1)
            if random.random() < 0.6 / length:
                ours = id + 6 * int(random.integers(1, 3))  # a multiple of 2 and of 3 keeps its label
            if random.random() < 0.92:
                place = centre + random.normal(0, error, 2) * axes
                cv2.ellipse(predicted[frame], (place.tolist(), axes.tolist(), 0), ours, -1)
    if void:
        corner = truth[:, : shape[0] // 2, : shape[1] // 3]
        corner[corner == 0] = 255
    return truth, predicted


def perturbed(truth, seed=0):
    """A tracker's version of the truth: masks shifted, missed, doubled elsewhere and given new ids."""
    random = np.random.default_rng(seed)
    builders, latest = [], {}
    for frame in truth.frames():
        for true, mask in [*zip(frame.tracks, frame.masks, strict=True), *((None, m) for m in frame.ignore)]:
            label = true.label if true else truth.classes[0]
            if true not in latest or random.random() < 0.02:
                latest[true] = TrackBuilder(len(builders) + 1, {label: random.uniform(0.3, 1)})
                builders.append(latest[true])
            mask, spread = mask.decode(), 1 if random.random() < 0.05 else 0.05
            size = np.array(mask.patch.shape[::-1])
            place = random.normal((mask.x, mask.y), spread * size).clip(0, mask.frame_shape[::-1] - size)
            if random.random() < (0.92 if true else 0.2):
                latest[true].add(frame.index, Mask(mask.patch, *map(int, place), mask.frame_shape).encode())
    return build_tracks(truth.video, truth.classes, [builder for builder in builders if builder.masks])


id_maps = st.tuples(st.integers(1, 4), st.integers(1, 9), st.integers(1, 9)).flatmap(
    lambda shape: arrays(np.uint8, shape, elements=st.sampled_from([0, 0, 1, 2, 7]), fill=st.nothing())
)
