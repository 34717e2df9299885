"""The presets that skip frames: which keyframes they choose, and what they make of the frames between."""

from unittest.mock import Mock

import numpy as np
import pytest

from masklet.structures.frames import DecodedFrame
from masklet.structures.masks import Mask
from masklet.structures.tracks import Origin
from masklet.trackers.propagation import propagate_mask
from tests import toys
from tests.builders import block, contents
from tests.scenes import HEIGHT, WIDTH, scene, walk

sparse = pytest.mark.parametrize("preset", ["balanced", "fast"])


def at(x, y=40):
    return Mask.from_array(block(x, y, x + 30, y + 40, (HEIGHT, WIDTH)))


def detected(tracks):
    return [frame.index for frame in tracks.frames() if Origin.DETECTED in frame.origins]


def panned(frames):
    return [np.concatenate([f[:8], np.roll(f[8:], 2 * i, 1)]) for i, f in enumerate(frames)]


@sparse
@pytest.mark.parametrize("fps", [10, 30])
@pytest.mark.parametrize("camera", [list, panned])
def test_an_object_that_shows_for_half_a_second_is_found_wherever_it_falls(preset, fps, camera):
    pipeline, length = toys.pipeline(preset=preset, fps=fps), fps // 2
    for start in (1, length - 1, length + 1, 44):
        frames = camera([scene()] * start + walk("red", [10] * length) + [scene()] * length)
        (track,) = pipeline.run(frames)
        assert start <= track.first_frame < track.last_frame < start + length
        assert track.num_frames >= 0.7 * length


@sparse
def test_a_still_scene_gets_one_keyframe_a_window_and_keeps_its_mask(preset):
    segmenter = Mock(wraps=toys.Segmenter(), identity="toy")
    tracks = toys.run(walk("blue", [50] * 96), preset=preset, segmenter=segmenter)
    assert (detected(tracks), segmenter.encode_regions.call_count) == ([0, 47, 95], 2)
    assert contents(tracks)[1][1] == dict.fromkeys(range(96), at(50).encode())


@sparse
def test_an_object_that_shows_in_front_of_a_still_one_is_found(preset):
    frames = [scene(("blue", 50, 40), *[("red", 56, 44)] * (15 <= i < 27)) for i in range(48)]
    assert [track.label for track in toys.run(frames, preset=preset)] == ["car", "person"]


@sparse
def test_twice_the_frame_rate_takes_hardly_more_keyframes_and_loses_no_accuracy(preset):
    def keyframes(fps):
        xs = [10 + 60 * frame // fps for frame in range(2 * fps)]
        segmenter = Mock(wraps=toys.Segmenter(), identity="toy")
        tracks = toys.run(walk("blue", xs), preset=preset, segmenter=segmenter, fps=fps)
        assert [frame.boxes[0, 0] for frame in tracks.frames()] == pytest.approx(xs, abs=2)
        return segmenter.encode_regions.call_count

    assert keyframes(60) <= 1.2 * keyframes(30)


@sparse
def test_steady_motion_needs_few_keyframes_and_a_leap_gets_more(preset):
    def keyframes(xs):
        segmenter = Mock(wraps=toys.Segmenter(), identity="toy")
        tracks = toys.run(walk("blue", xs), preset=preset, segmenter=segmenter)
        assert len(tracks) == 1
        assert [frame.boxes[0, 0] for frame in tracks.frames()] == pytest.approx(xs, abs=2)
        return segmenter.encode_regions.call_count

    assert keyframes([*range(10, 58)]) <= 7 < keyframes([*range(10, 30), *range(70, 98)])


class BatchingDetector(toys.Detector):
    batch_size = 3

    def __init__(self):
        self.batch_sizes = []

    def detect_batch(self, images):
        self.batch_sizes.append(len(images))
        return [self(image) for image in images]


@pytest.mark.parametrize("preset", ["accurate", "balanced", "fast"])
def test_a_batching_detector_gets_full_batches_and_gives_the_same_tracks(preset):
    frames, detector = walk("blue", [*range(10, 30), *range(90, 130)]), BatchingDetector()
    batched, single = toys.run(frames, preset=preset, detector=detector), toys.run(frames, preset=preset)
    assert max(detector.batch_sizes) == detector.batch_size
    assert (detected(batched), contents(batched)) == (detected(single), contents(single))


def test_a_mask_is_propagated_along_a_curve():
    places = [(40 + 4 * i, 40 + round(10 * np.sin(np.pi * i / 8))) for i in range(9)]
    frames = [DecodedFrame(i, i / 24, scene(("blue", *place))) for i, place in enumerate(places)]
    masks, _ = propagate_mask(frames, at(*places[0]), at(*places[-1]), 20_000)
    assert min(mask.iou(at(*place)) for mask, place in zip(masks, places[1:-1], strict=True)) > 0.9


def test_propagation_reports_how_much_two_keyframes_disagree():
    frames = [DecodedFrame(i, i / 24, scene(("blue", 50, 40))) for i in range(5)]
    half = Mask.from_array(block(50, 40, 80, 60, (HEIGHT, WIDTH)))
    assert propagate_mask(frames, at(50), at(50), 20_000)[1] == 0
    assert propagate_mask(frames, at(50), half, 20_000)[1] == pytest.approx(0.5, abs=0.1)
