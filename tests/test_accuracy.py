"""The default networks on short real clips. A change that costs accuracy has to lower these floors."""

import pytest

import masklet

pytestmark = pytest.mark.weights


@pytest.mark.parametrize(("preset", "floor"), [("accurate", 90), ("balanced", 88), ("fast", 85)])
def test_the_masks_of_a_skater(data, preset, floor):
    tracks = masklet.run(data / "davis/videos/rollerblade.mp4", preset=preset, device="cpu")
    assert masklet.evaluate(data / "davis/truth/rollerblade", tracks, metrics=["jf"]).overall["J&F"] > floor


def test_the_ids_of_pedestrians(data):
    tracks = masklet.run(data / "streets/videos/mot16-11.mp4", end=2.5, classes=["person"], device="cpu")
    truth = masklet.load(data / "streets/truth/mot16-11.txt").sample(range(tracks.video.num_frames))
    assert (
        masklet.evaluate(truth, tracks).overall["IDF1"] > 57
    )  # distant people have no label, and count against it


def test_a_boxed_ball_is_held_behind_a_post(data):
    truth = masklet.load(data / "davis/truth/soccerball")
    box = next(truth.frames()).boxes[0].tolist()
    tracks = masklet.run(data / "davis/videos/soccerball.mp4", boxes=[(0, box, "ball")], device="cpu")
    assert masklet.evaluate(truth, tracks, metrics=["jf"]).overall["J&F"] > 89
