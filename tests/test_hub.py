"""Names on the hub, against a server of our own that stands in for it."""

import http.server
import json
import threading

import pytest

from masklet import MaskletError, Settings
from masklet.models import Checkpoint
from masklet.models.runtime import hub
from masklet.training import RECIPES
from masklet.utils.telemetry import import_hub
from tests.scenes import save, scene
from tests.test_checkpoints import python

FIRST, SECOND = "a" * 40, "b" * 40
REASON = "Access to model some/gated is restricted."


class Hub(http.server.BaseHTTPRequestHandler):
    """It describes every model of the owner `some`, and refuses their files as gated."""

    def do_GET(self):
        self.server.requests.append((self.path, self.headers["User-Agent"]))
        if "/some/" not in self.path:
            self.reply(404)
        elif "/resolve/" in self.path:
            self.reply(401, {}, {"X-Error-Code": "GatedRepo", "X-Error-Message": REASON})
        elif "/tree/" in self.path:
            self.reply(200, [{"type": "file", "path": "config.json", "size": 2, "oid": FIRST}])
        else:
            self.reply(200, {"id": "some/model", "sha": self.server.commit})

    do_HEAD = do_POST = do_GET

    def reply(self, status, body=None, headers=None):
        self.send_response(status)
        for header in (headers or {}).items():
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(json.dumps(body or {}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(folder, monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests, server.commit = [], FIRST
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", address := f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(folder / "home"))
        monkeypatch.setenv("MASKLET_CACHE", str(folder / "cache"))
        client = import_hub()
        monkeypatch.setattr(client.constants, "HF_HUB_CACHE", str(folder / "home/hub"))
        monkeypatch.setattr(client.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(client, "model_info", client.HfApi(address).model_info)
        yield server
        server.shutdown()


def downloaded_by_another_program(folder, name, commit):
    repository = folder / "home/hub" / f"models--{name.replace('/', '--')}"
    (repository / "snapshots" / commit).mkdir(parents=True)
    (repository / "snapshots" / commit / "config.json").write_text("{}")
    (repository / "refs").mkdir(exist_ok=True)
    (repository / "refs/main").write_text(commit)


def test_every_default_is_pinned(server, folder):
    names = [Settings.detector, Settings.segmenter, Settings.classifier, Settings.reid]
    for name in {*names, *(recipe.encoder for recipe in RECIPES.values())}:
        downloaded_by_another_program(folder, name, SECOND)
        checkpoint = Checkpoint(name, "model")
        assert (checkpoint.identity, checkpoint.commit) == (name, hub.PINNED[name])
    assert not server.requests


def test_the_cache_is_keyed_by_commit(monkeypatch):
    before = Checkpoint(Settings.detector, "detector").cache
    monkeypatch.setitem(hub.PINNED, Settings.detector, SECOND)
    assert Checkpoint(Settings.detector, "detector").cache != before


def test_another_name_stays_at_the_commit_first_used(server, folder):
    assert Checkpoint("some/model", "detector").commit == FIRST
    server.commit = SECOND
    downloaded_by_another_program(folder, "some/model", SECOND)
    assert Checkpoint("some/model", "reid").commit == FIRST
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "name", ["tuned", "./a/b", "../b", "/a", "a/b/c", "models/tuned", "~/b", "a\\b", "a b/c"]
)
def test_a_mistyped_folder_is_not_sent_to_the_hub(server, folder, name):
    (folder / "models").mkdir()
    with pytest.raises(MaskletError, match="is not a folder"):
        Checkpoint(name, "detector").fetch()
    assert not server.requests


def run_command(folder, *options):
    done = python("-m", "masklet", "run", save(folder / "clip.mp4", [scene()]), "-o", "out", *options)
    assert done.returncode == 1
    return done.stderr.splitlines()


def test_a_gated_models_error_gives_its_reason(server, folder):
    message = run_command(folder, "--detector", "some/gated")[-1]
    assert "is gated: accept its terms" in message
    assert REASON in message


def test_a_model_that_cannot_be_downloaded_is_one_line_and_the_request_says_nothing_of_us(server, folder):
    (message,) = run_command(folder)
    assert "cannot download the detector facebook/detr-resnet-50" in message
    assert {path for path, _ in server.requests} == {"/api/models/facebook/detr-resnet-50"}
    assert "torch" not in json.dumps(server.requests)
