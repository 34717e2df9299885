"""The viewer's server, without a browser."""

import json
import mimetypes
import socket
import threading
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
import uvicorn

import masklet
from masklet.store import Store
from masklet.video import files, open_video
from masklet.video.seeking import Seeker
from masklet.viewer.server import application
from masklet.viewer.session import ViewerSession
from tests import scenes, toys
from tests.browsing import served
from tests.footage import alike, encode, plain
from tests.scenes import save, scene
from tests.test_editing import FRAMES
from tests.test_footage import CLEAN, TWINS

pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    with pytest.MonkeyPatch.context() as patch:
        scenes.install(patch.setattr)
        toys.run(save(folder / "a.mp4", FRAMES), folder / "out", preset="accurate")
    with served(folder / "out") as address:
        yield urlsplit(address)


def ask(address, path, body=None, **headers):
    """The path is taken from the page's own, which holds the token."""
    connection = HTTPConnection(address.netloc)
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request(
        "POST" if body else "GET",
        address.path.rstrip("/") + path,
        body,
        {"content-type": "application/json"} | headers,
    )
    with connection.getresponse() as response:
        return response.status, response.read()


def test_it_listens_on_loopback_alone(address):
    assert address.hostname == "127.0.0.1"
    with pytest.raises(OSError, match=r"refused|timed out|assign"):
        socket.create_connection(("127.0.0.2", address.port), 1)


def test_nothing_is_served_or_corrected_without_the_token(address):
    table = ask(address, "/api/0/table")[1]
    delete = json.dumps({"revision": json.loads(table)["revision"], "kind": "delete", "track": 1})
    token = address.path.strip("/")
    for wrong in ("", f"/{token[:-1]}", f"/{token}x", f"/{token.swapcase()}", f"/x/{token}", "/%ff%C3%A9"):
        stranger = address._replace(path=wrong)
        answers = {ask(stranger, path) for path in ("/", "/main.js", "/api/names", "/api/0/frame/0")}
        answers.add(ask(stranger, "/api/0/corrections", delete))
        assert answers == {(403, b"Open the whole address that masklet view printed.")}
    assert ask(address, "/api/0/table")[1] == table


def test_the_pages_files_have_their_media_types_whatever_the_system_says(monkeypatch):
    mimetypes.init()
    for suffix in (".html", ".css", ".js", ".svg"):
        monkeypatch.setitem(mimetypes.types_map, suffix, "text/plain")
    expected = {
        "": "text/html",
        "style.css": "text/css",
        "main.js": "text/javascript",
        "icon.svg": "image/svg+xml",
    }
    server = uvicorn.Server(uvicorn.Config(application({}, {}, "token"), log_config=None, lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        page = f"http://127.0.0.1:{listener.getsockname()[1]}/token/"
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            for name, media_type in expected.items():
                with build_opener(ProxyHandler({})).open(page + name) as response:
                    assert response.headers.get_content_type() == media_type
                    assert response.headers["referrer-policy"] == "no-referrer"
        finally:
            server.should_exit = True
            thread.join()


@pytest.mark.parametrize("path", ["/main.js", "/api/0/frame/0"])
def test_a_foreign_host_or_origin_is_refused(address, path):
    assert (
        ask(address, path, origin=f"http://{address.netloc}")[0]
        == ask(address, path, host="localhost:1")[0]
        == 200
    )
    for foreign in (
        {"host": f"example.com:{address.port}"},
        {"host": "localhost.example.com"},
        {"origin": "http://example.com"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec_fetch_site": "cross-site"},
    ):
        assert ask(address, path, **foreign)[0] == 403


@pytest.mark.parametrize(
    "path",
    [
        *("/../serving.py", "/%2e%2e/serving.py", "/a/tracks.sqlite", "/api/1/table", "/api/0/frame/40"),
        *("/api/0/frame/-1", "/api/0/thumbnail/9", "/api/0/masks/0/100000"),
    ],
)
def test_nothing_else_is_served(address, path):
    assert ask(address, path)[0] in (400, 404)


def test_a_malformed_or_outdated_correction_changes_nothing(address):
    table = ask(address, "/api/0/table")[1]
    good = {"revision": json.loads(table)["revision"], "kind": "delete", "track": 1}
    changes = (
        {"revision": "old"},
        {"kind": "write_tables"},
        {"track": "1"},
        {"track": 10**30},
        {"x": "x" * 10**4},
    )
    for body in ("{", "[1]", *(json.dumps(good | change) for change in changes)):
        assert ask(address, "/api/0/corrections", body)[0] == 400
    assert ask(address, "/api/0/corrections", json.dumps(good), content_type="text/plain")[0] == 400
    assert ask(address, "/api/0/corrections", json.dumps(good), origin="http://example.com")[0] == 403
    assert ask(address, "/api/0/table")[1] == table


def test_a_mistake_is_one_line(cli, address):
    toys.run(save(Path("a.mp4"), FRAMES[:3]), "out")
    Path("empty").mkdir()
    for arguments, cause in (
        (["empty"], "holds no result"),
        (["out", "--port", address.port], "cannot listen on port"),
        (["out", "--video", save(Path("b.mp4"), FRAMES[:2])], "not the footage that was tracked"),
    ):
        status, _, messages = cli("view", *arguments, "--no-browser")
        assert (status, cause in messages, messages.count("\n")) == (1, True, 1)


def seeker_of(path, **settings):
    info = toys.run(path, "out", name="a", preset="fast", overlay=False, **settings).video
    return Seeker(info, path, Store.open(Path("out/a/tracks.sqlite")).timestamps)


GOPS = {"g": "7", "bf": "2", "x264-params": "open-gop=1:scenecut=0"}
SEEKING = {
    **{
        name: lambda name=name: TWINS[name]().path for name in TWINS if name not in ("HLG", "RGBA", "palette")
    },
    **{name: lambda name=name: encode(name, CLEAN, options=GOPS) for name in ("a.mp4", "a.mkv", "a.ts")},
    "a stamp twice": lambda: encode(
        "a.mkv", CLEAN, np.sort([*range(39), 12.002]) / 10, options={"g": "7", "bf": "0"}
    ),
    "MPEG-2": lambda: plain("a.mpg", CLEAN, "mpeg2video"),
}


@pytest.mark.parametrize("settings", [{}, {"fps": 50, "start": 0.1}], ids=["whole", "retimed"])
@pytest.mark.parametrize("kind", SEEKING)
def test_any_frame_in_any_order_is_the_one_that_was_tracked(kind, settings, monkeypatch):
    monkeypatch.setattr("masklet.video.seeking._HELD_PIXELS", 1)
    path = Path(SEEKING[kind]())
    monkeypatch.setattr(scenes, "COLOURS", {})  # so that it is quick
    seeker = seeker_of(path, **settings)
    frames = list(open_video(path, **settings).frames())
    for index in np.random.default_rng(0).permutation(len(frames)):
        image = scenes.cv2.resize(seeker[index], frames[0].image.shape[1::-1])
        assert np.argmin([np.abs(image.astype(int) - frame.image).mean() for frame in frames]) == index
        assert alike(image, frames[index].image, 2)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_an_ordinary_file_is_never_decoded_from_its_start(name, monkeypatch):
    seeker = seeker_of(Path(encode(name, CLEAN, options=GOPS)))
    monkeypatch.delattr(files, "lazy_frames")
    assert all(alike(seeker[index], CLEAN[index]) for index in (38, 13, 27, 0))


def test_the_doubts_lead_to_weak_joins_look_alikes_and_unsure_labels():
    """One walker vanishes, and turns up far away. The limit on objects forces a stranger on it."""
    parts = ("red", 10, range(10)), ("red", 160, range(14, 24)), ("green", 90, range(28, 38))
    clip = save(
        Path("a.mp4"), [scene(*[(c, x, 40) for c, x, frames in parts if n in frames]) for n in range(38)]
    )

    def review_items(output, **settings):
        toys.run(clip, output, preset="accurate", **settings)
        return [
            (d["kind"], d["tracks"], d["frames"])
            for d in ViewerSession(Path(output, "a/tracks.sqlite")).review_items()
        ]

    assert review_items("apart", remember=0) == [("missed_link", [1, 2], [9, 14])]
    assert ("weak_link", [1], [23, 28]) in review_items("forced", max_objects=1)
    masklet.edit("forced").split(1, 28)
    assert ("weak_link", [1], [23, 28]) not in review_items("forced", max_objects=1)

    detect = toys.Detector.detect
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            toys.Detector,
            "detect",
            lambda *a: scenes.Detections(
                *[*vars(detect(*a)).values()][:2], detect(*a).scores @ np.float32([[0.55, 0.45, 0, 0]] * 4)
            ),
        )
        assert ("label", [1]) in [doubt[:2] for doubt in review_items("unsure")]
