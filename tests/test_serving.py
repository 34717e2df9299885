"""The viewer's server, without a browser."""

import csv
import json
import mimetypes
import socket
import subprocess
import sys
import threading
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import cv2
import numpy as np
import pytest
import uvicorn

import masklet
from masklet import Detections
from masklet.store import Store
from masklet.video import files, open_video
from masklet.video.seeking import Seeker
from masklet.viewer.server import application
from masklet.viewer.session import ViewerSession
from tests import toys
from tests.browsing import served
from tests.footage import alike, encode, plain
from tests.scenes import save, scene
from tests.test_editing import FRAMES
from tests.test_footage import CLEAN, TWINS

pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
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


QUICK_CORRECTIONS = """
import threading, time
from pathlib import Path
from masklet.store import checksums
from masklet.viewer.session import ViewerSession

row_crc, done = checksums._row_crc, threading.Event()
checksums._row_crc = lambda *values: time.sleep(0.001) or row_crc(*values)
session = ViewerSession(Path("out/a/tracks.sqlite"))
store = session._refresh().store

def keep_reading():
    while not done.is_set():
        list(store.rows(0, 40))

threading.Thread(target=keep_reading, daemon=True).start()
table = session.table()
for number in range(30):
    request = {"kind": "relabel", "track": 1, "label": f"label {number}", "revision": table["revision"]}
    table = session.correct(request)
done.set()
session.close()
"""


def test_corrections_in_quick_succession_do_not_deadlock_with_the_csv_writer():
    """A deadlock would hold the GIL, so only another process can time it out.

    The race is made likely by a slow checksum, and by a reader that stands for the writer of a long table.
    """
    toys.run(save(Path("a.mp4"), FRAMES), "out", overlay=False)
    subprocess.run([sys.executable, "-c", QUICK_CORRECTIONS], check=True, timeout=60)
    with Path("out/a/objects.csv").open(encoding="utf-8") as file:
        assert next(csv.DictReader(file))["label"] == "label 29"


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
    "a timestamp twice": lambda: encode(
        "a.mkv", CLEAN, np.sort([*range(39), 12.002]) / 10, options={"g": "7", "bf": "0"}
    ),
    "MPEG-2": lambda: plain("a.mpg", CLEAN, "mpeg2video"),
}


@pytest.mark.parametrize("settings", [{}, {"fps": 50, "start": 0.1}], ids=["whole", "retimed"])
@pytest.mark.parametrize("kind", SEEKING)
def test_any_frame_in_any_order_is_the_one_that_was_tracked(kind, settings, monkeypatch):
    monkeypatch.setattr("masklet.video.seeking._HELD_PIXELS", 1)
    path = Path(SEEKING[kind]())
    seeker = seeker_of(path, detector=toys.FixedDetector(Detections([], [], [])), **settings)
    frames = list(open_video(path, **settings).frames())
    for index in np.random.default_rng(0).permutation(len(frames)):
        image = cv2.resize(seeker[index], frames[0].image.shape[1::-1])
        assert np.argmin([np.abs(image.astype(int) - frame.image).mean() for frame in frames]) == index
        assert alike(image, frames[index].image, 2)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_an_ordinary_file_is_never_decoded_from_its_start(name, monkeypatch):
    seeker = seeker_of(Path(encode(name, CLEAN, options=GOPS)))
    monkeypatch.delattr(files, "lazy_frames")
    assert all(alike(seeker[index], CLEAN[index]) for index in (38, 13, 27, 0))


def test_the_review_items_lead_to_weak_links_missed_links_and_unsure_labels():
    """One walker vanishes, and turns up far away. The limit on objects forces a stranger on it."""
    parts = ("red", 10, range(10)), ("red", 160, range(14, 24)), ("green", 90, range(28, 38))
    clip = save(
        Path("a.mp4"), [scene(*[(c, x, 40) for c, x, frames in parts if n in frames]) for n in range(38)]
    )

    def review_items(output, **settings):
        toys.run(clip, output, preset="accurate", **settings)
        return [
            (item["kind"], item["tracks"], item["frames"])
            for item in ViewerSession(Path(output, "a/tracks.sqlite")).review_items()
        ]

    assert review_items("apart", remember=0) == [("missed_link", [1, 2], [9, 14])]
    assert ("weak_link", [1], [23, 28]) in review_items("forced", max_objects=1)
    masklet.edit("forced").split(1, 28)
    assert ("weak_link", [1], [23, 28]) not in review_items("forced", max_objects=1)

    class UnsureDetector(toys.Detector):
        def __call__(self, image):
            found = super().__call__(image)
            return Detections(found.boxes, found.confidences, np.outer(found.confidences, [0.55, 0.45, 0, 0]))

    assert ("label", [1]) in [item[:2] for item in review_items("unsure", detector=UnsureDetector())]
