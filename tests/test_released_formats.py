"""What users stored with a release opens whole. `fixtures/format-1/README.md` describes the files."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import masklet
from masklet.linking import TrackletFeatures
from masklet.models import Checkpoint, detector, reid, sam2
from masklet.models.loading import identity_of
from masklet.models.runtime.backends import Network
from masklet.store import Store
from masklet.trackers.hevis import graphs as hevis
from tests import scenes, toy_models, toys
from tests.builders import contents

FIXTURES = Path(__file__).parent / "fixtures/format-1"
EXPECTED = json.loads((FIXTURES / "expected.json").read_bytes())
COMMANDS = {
    "corrected": ["--preset", "accurate"],
    "boxed": ["--box", "10:40,10,70,50:mouse", "--box", "0:160,75,190,115:crate"],
}

pytestmark = pytest.mark.usefixtures("released")


@pytest.fixture
def released(folder):
    shutil.copytree(FIXTURES, folder, dirs_exist_ok=True)


def everything_in(result):
    tracks = masklet.load(result)
    return {
        "classes": list(tracks.classes),
        "times": tracks.video.times.tolist(),
        "corrections": [[each.step, str(each)] for each in masklet.edit(result).corrections],
        "tracks": [
            [t.id, t.label, t.confidence, t.first_frame, t.last_frame, t.num_frames, t.scores[t.label]]
            for t in tracks
        ],
        "masks": [
            [frame.index, id, mask.counts, score, origin]
            for frame in tracks.frames()
            for id, mask, score, origin in zip(
                frame.ids, frame.masks, frame.scores, frame.origins, strict=True
            )
        ],
    }


@pytest.mark.parametrize("result", EXPECTED)
def test_a_result_opens_whole(result):
    assert everything_in(result) == EXPECTED[result]
    masklet.export(result, "tables", "csv")
    for table in ("tracks.csv", "objects.csv"):
        assert Path("tables", table).read_bytes() == (FIXTURES / result / "street" / table).read_bytes()


@pytest.mark.parametrize("result", [pytest.param("corrected", marks=pytest.mark.weights), "boxed"])
def test_the_command_that_made_a_result_skips_it(real_cli, result):
    """The results record the default checkpoints. Without boxes, the detector's is read for its labels."""
    status, _, messages = real_cli("run", "street.mp4", "-o", result, *COMMANDS[result])
    assert (status, "finished already" in messages) == (0, True)
    assert everything_in(result) == EXPECTED[result]


def test_corrections_can_be_made_and_undone():
    editor = masklet.edit("corrected")
    editor.relabel(2, "guard")
    assert (editor.tracks[2].label, editor.corrections[-1].step) == ("guard", 7)
    editor.undo()
    assert everything_in("corrected") == EXPECTED["corrected"]
    for _ in editor.corrections:
        editor.undo()
    assert [track.label for track in editor.tracks] == ["car", "person", "person"]


def test_the_networks_give_what_they_gave(monkeypatch):
    def call(name, load, spec, *inputs):
        return Network(Checkpoint(name, name), load, "cpu").load_graph(spec, inputs)(*inputs)

    monkeypatch.setenv("MASKLET_BACKEND", "torch")
    image = scenes.scene(("red", 50, 40))[None]
    pyramid = call("hevis", hevis.load_module, hevis.ENCODE, image[:, 32:96, 32:96])
    outputs = {
        "detector": call("detector", detector.load_module, detector.DETECT, image[:, :96, :128]),
        "reid": call("reid", reid.load_module, reid.EMBED, image[:, :112, :112]),
        "hevis": call("hevis", hevis.load_module, hevis.DECODE, *pyramid * 4),
    }
    for key, expected in safetensors.numpy.load_file("outputs.safetensors").items():
        name, position = key.split(".")
        if name != "segmenter":  # it is given other position encodings now, so its weights are compared
            np.testing.assert_allclose(
                outputs[name][int(position)], expected, rtol=1e-3, atol=1e-4, err_msg=key
            )


def test_a_tuned_segmenter_loads_with_every_weight_and_tracks(monkeypatch):
    monkeypatch.setenv("MASKLET_BACKEND", "torch")
    loaded = sam2.load_module(Path("segmenter")).model.state_dict()
    for name, weight in safetensors.numpy.load_file("segmenter/model.safetensors").items():
        assert np.array_equal(loaded[name], weight), name
    assert (
        toys.run("street.mp4", segmenter="segmenter", size=128, end=0.2, tracker="unovost").video.num_frames
        > 0
    )


def test_a_trained_model_tracks_and_the_command_that_made_it_skips_it(quick_training, caplog):
    assert toys.run("passing.mp4", model="hevis").classes == ("ant", "bee")
    caplog.set_level("INFO")
    recipe = replace(toy_models.TINY, encoder="encoder", steps=2)
    assert masklet.train("insects.json", "hevis", recipe=recipe).steps == 2
    assert "finished already" in caplog.text


def test_reading_leaves_the_file_as_it_is_and_writing_upgrades_it():
    def version():
        with closing(sqlite3.connect(store)) as db:
            return db.execute("PRAGMA user_version").fetchone()[0]

    store = Path("corrected/street/tracks.sqlite")
    masklet.export("corrected", "set", "coco")
    assert (store.read_bytes(), version()) == ((FIXTURES / store).read_bytes(), 1)
    masklet.edit("corrected").delete(2)
    assert (version(), [track.id for track in masklet.load("corrected")]) == (2, [1, 4])


def test_the_tracklet_features_that_linking_reads_open_whole():
    for _, stored in Store.open(Path("corrected/street/tracks.sqlite")).all_features():
        assert TrackletFeatures.from_bytes(stored).to_bytes() == stored


def test_an_unfinished_run_starts_again_and_says_so(cli):
    """The release ran toy models under the default checkpoints' names, so the copy is given the toys' own."""
    with closing(sqlite3.connect("unfinished/street/tracks.sqlite")) as db, db:
        (recorded,) = db.execute("SELECT value FROM meta WHERE key = 'settings'").fetchone()
        settings = json.loads(recorded) | {
            role: identity_of(toy, role) for role, toy in toys.models().items()
        }
        db.execute("UPDATE meta SET value = ? WHERE key = 'settings'", [json.dumps(settings)])
    status, _, messages = cli("run", "street.mp4", "-o", "unfinished")
    assert (status, "starts again" in messages) == (0, True)
    assert contents(masklet.load("unfinished")) == contents(toys.run("street.mp4"))
