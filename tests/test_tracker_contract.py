"""What the pipeline relies on in a tracker, checked for each of them."""

from dataclasses import replace

import numpy as np
import pytest

from masklet.config import PRESETS
from masklet.pipeline.stages import Stages
from masklet.redaction.detection import PerFrameDetector
from masklet.settings import BoxPrompt
from masklet.trackers.hevis import HevisTracker
from masklet.trackers.memory import MemoryTracker, PromptedTracker
from masklet.trackers.unovost import UnovostTracker
from masklet.video import open_video, split_windows
from tests import scenes, toys
from tests.test_hevis_tracking import config, perfect_graphs

TRACKERS = {
    **{
        f"memory {name}": lambda preset=preset: MemoryTracker(toys.Detector(), toys.Segmenter(), preset)
        for name, preset in PRESETS.items()
    },
    "unovost": lambda: UnovostTracker(toys.Detector(), toys.Segmenter()),
    "boxes": lambda: PromptedTracker(
        toys.Segmenter(), [BoxPrompt(0, (10, 10, 40, 50), "mouse")], PRESETS["fast"]
    ),
    "hevis dense": lambda: HevisTracker(config(sampling="dense"), perfect_graphs, "dense"),
    "hevis sparse": lambda: HevisTracker(config(sampling="sparse"), perfect_graphs, "sparse"),
    "hevis keyframes": lambda: HevisTracker(config(sampling="keyframes"), perfect_graphs, "keyframes"),
    "per frame": lambda: PerFrameDetector(toys.Detector(), toys.Segmenter(), ["person"]),
}
NUM_FRAMES = 23


@pytest.fixture(params=TRACKERS)
def make_tracker(request):
    return TRACKERS[request.param]


def windows_of(images):
    """The images are read-only, so that a tracker which draws on one fails."""
    frames = [replace(frame, image=frame.image.copy()) for frame in open_video(images).frames()]
    for frame in frames:
        frame.image.flags.writeable = False
    return list(split_windows(frames, max_frames=11))


@pytest.fixture(scope="module")
def windows():
    return windows_of(scenes.walk("red", range(10, 10 + 4 * NUM_FRAMES, 4), y=10))


def track(trackers, windows, advance=lambda: None):
    """Give each window to the next tracker as the pipeline does, which checks its output and its state."""
    state, deferred, results = None, [], []
    for tracker, window in zip(trackers, windows, strict=True):
        finish, state = Stages(tracker, tracker.labels, len(window.frames)).track(window, state, advance)
        deferred.append(finish)
    for tracklets in (finish() for finish in deferred):
        results += [
            (id, each.frame, each.mask.encode(), each.score) for id in tracklets for each in tracklets[id]
        ]
    return results


def test_an_object_keeps_one_tracklet_across_windows(make_tracker, windows):
    results = track([make_tracker()] * 3, windows)
    assert len({id for id, *_ in results}) == 1
    assert [frame for _, frame, *_ in results] == list(range(NUM_FRAMES))
    images = [frame.image for window in windows for frame in window.frames]
    for _, frame, mask, score in results:
        true, found = scenes.pixels_of(images[frame], "red"), mask.to_array()
        assert np.sum(true & found) > 0.8 * np.sum(true | found)
        assert 0 <= score <= 1


def test_the_state_is_all_that_carries_over(make_tracker, windows):
    used = make_tracker()
    track([used], windows_of(scenes.walk("green", range(10, 30, 4), y=10)))
    assert track([used] * 3, windows) == track([make_tracker() for _ in windows], windows)


def test_progress_counts_each_frame_once(make_tracker, windows):
    ticks = []
    track([make_tracker()] * 3, windows, lambda: ticks.append(1))
    assert len(ticks) == NUM_FRAMES


def test_a_window_may_have_one_frame(make_tracker):
    windows = windows_of(scenes.walk("red", range(10, 58, 4), y=10))
    assert [len(window.frames) for window in windows] == [11, 1]
    assert track([make_tracker()] * 2, windows)[-1][1] == 11


def test_identities_are_stable_and_tell_the_trackers_apart():
    identities = [make().identity for make in TRACKERS.values()]
    assert identities == [make().identity for make in TRACKERS.values()]
    assert len(set(identities)) == len(TRACKERS)
