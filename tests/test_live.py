"""Streams, from servers on loopback, and the iterator."""

import io
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import av
import pytest
from PIL import Image

import masklet
from masklet import MaskletError
from masklet.store import Store
from masklet.video import LiveSource, buffering
from tests import scenes, toy_command, toys
from tests.builders import contents
from tests.footage import encode
from tests.scenes import scene, walk

pytestmark = pytest.mark.usefixtures("folder")

WALK = walk("red", range(20, 140, 4))
SECRET = "hunter2"


class Camera(BaseHTTPRequestHandler):
    """Serves the working folder's files without a length, as a stream has none, and an endless /jpegs."""

    def do_GET(self):
        self.server.requests.append(self.path)
        name = self.path[1:].partition("?")[0]
        allowed = (
            self.headers["Authorization"]
            == f"Basic {b64encode(f'me:{self.server.password}'.encode()).decode()}"
        )
        self.send_response(401 if "locked" in self.path and not allowed else 200)
        self.send_header("WWW-Authenticate", 'Basic realm="camera"')
        if name == "jpegs":
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=next")
        self.end_headers()
        try:
            self.jpegs() if name == "jpegs" else self.wfile.write(Path(name).read_bytes())
        except OSError:
            return
        if "stall" in self.path:
            self.server.over.wait()

    def jpegs(self):
        while not self.server.over.wait(0.04):
            Image.fromarray(WALK[0]).save(jpeg := io.BytesIO(), "JPEG", quality=95)
            head = f"--next\r\nContent-Type: image/jpeg\r\nContent-Length: {jpeg.tell()}\r\n\r\n"
            self.wfile.write(head.encode() + jpeg.getvalue() + b"\r\n")

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        server.requests, server.over, server.host = [], threading.Event(), f"127.0.0.1:{server.server_port}"
        server.password = SECRET
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.over.set()
        server.shutdown()


def test_a_stream_gives_its_frames_and_then_a_result(server):
    encode("a.ts", WALK)
    frames = list(stream := toys.stream(f"http://{server.host}/a.ts", "out"))
    assert len(frames) + stream.skipped == frames[-1].number + 1 - frames[0].number
    assert frames[-1].number == len(WALK) - 1
    for frame in frames[2:]:
        assert (frame.ids, frame.tracks[0].label, frame.time) == (
            (1,),
            "person",
            pytest.approx(frame.number / 10),
        )
        assert frame.boxes[0, 0] == pytest.approx(20 + 4 * frame.number, abs=3)
    assert contents(masklet.load("out")) == contents(stream.tracks)
    assert len(list(Path("out").glob("127.0.0.1-*/tracks.csv"))) == 1


def test_a_slow_reader_gets_fresh_frames_and_is_told_how_many_it_missed(server, caplog):
    with toys.stream(f"http://{server.host}/jpegs", "out") as stream:
        frames = []
        for frame in stream:
            frames.append(frame)
            time.sleep(3 if len(frames) == 1 else 0)
            if frame.time > 3:
                break
    assert stream.skipped >= frames[-1].number - frames[0].number - frames[-1].index > 0
    assert f"skipped {stream.skipped} of" in caplog.text
    assert [track.label for track in masklet.load("out")] == ["person"]


def test_a_garbled_stretch_does_not_end_a_stream(server):
    data = bytearray(Path(encode("a.ts", WALK, options={"g": "5", "bf": "0"})).read_bytes())
    with av.open("a.ts") as file:
        start = [packet.pos for packet in file.demux()][12]
    slice_start = data.index(b"\0\0\1\x41", start) + 4
    data[slice_start : slice_start + 8] = b"\x01" * 8
    Path("a.ts").write_bytes(data)
    with pytest.raises(MaskletError, match="damaged"):
        toys.run("a.ts")
    assert toys.run(f"http://{server.host}/a.ts").video.times[-1] == pytest.approx(2.9)


def test_a_file_on_a_server_is_waited_for(server, monkeypatch):
    monkeypatch.setattr(buffering, "_MAX_FRAMES", 4)
    encode("a.mp4", WALK, container={"movflags": "+faststart"})
    assert contents(toys.run(f"http://{server.host}/a.mp4")) == contents(toys.run("a.mp4"))


def test_a_file_on_a_server_or_a_source_that_fails_is_kept_as_a_part(server, caplog):
    encode("a.mp4", WALK * 2, container={"movflags": "+faststart"})
    with toys.stream(f"http://{server.host}/a.mp4", "out", name="left") as stream:
        next(stream)

    def unplugged():
        yield from WALK
        raise OSError

    with pytest.raises(OSError, match=r"^$"):
        list(toys.stream(unplugged(), "out", name="failed"))
    assert all(map(len, masklet.load_all("out").values()))
    assert caplog.text.count("holds only a part of its video") == 2


def first_window_stored():
    for _ in range(600):
        if any(Store.open(path).num_frames > 5 for path in Path().glob("out/*/tracks.sqlite")):
            return True
        time.sleep(0.1)
    return False


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_stopping_the_command_leaves_a_whole_result(server, how):
    process = toy_command.start("run", f"http://{server.host}/jpegs", "-o", "out")
    stored = first_window_stored()
    process.send_signal(how)
    out, _ = process.communicate()
    assert (stored, process.returncode, "1 person" in out) == (True, 0, True)
    assert len(masklet.load("out")) == len(list(Path().glob("out/*/objects.csv"))) == 1


def test_the_next_run_finishes_what_a_killed_one_left(server):
    process = toy_command.start("run", address := f"http://{server.host}/jpegs", "-o", "out")
    first_window_stored()
    process.kill()
    process.communicate()
    toys.run(address, "out", name="later", end=1)
    assert [len(tracks) for tracks in masklet.load_all("out").values()] == [1, 1]


@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_does_not_wait_for_a_stalled_stream(server, presses):
    """The stream would stay stalled for an hour."""
    encode("a.ts", WALK[:15], options={"tune": "zerolatency"})
    patient = "import runpy, masklet.video.live as live; live.TIMEOUT_SECONDS = 3600; "
    program = patient + "runpy.run_module('tests.toy_command', run_name='__main__')"
    command = [sys.executable, "-c", program, "run", f"http://{server.host}/a.ts?stall", "-o", "out"]
    process = subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(toy_command.ROOT)})
    try:
        assert first_window_stored()
        time.sleep(2)  # until the frames have run out
        for _ in range(presses):
            process.send_signal(signal.SIGINT)
            time.sleep(0.1)
        assert process.wait(60) in ((0,) if presses == 1 else (0, 130, -signal.SIGINT))
    finally:
        process.kill()
    if process.returncode == 0:  # a second press may cut the finishing short
        assert len(masklet.load("out")) == 1


@pytest.mark.parametrize(
    "address", ["me@{host}/a.ts?locked", "me:{{password}}@{host}/a.ts?locked&pwd={{password}}"]
)
def test_a_password_of_any_characters_comes_from_the_environment(server, cli, monkeypatch, address):
    server.password = f"{SECRET}:/?#@&%41+ é"
    monkeypatch.setenv("MASKLET_STREAM_PASSWORD", server.password)
    encode("a.ts", WALK[:8])
    status, *said = cli("run", "http://" + address.format(host=server.host), "-o", "out")
    written = [str(path).encode() + path.read_bytes() for path in Path().glob("out/*/*")]
    assert (status, len(written)) == (0, 5)
    assert not any(SECRET.encode() in each for each in [*written, "".join(said).encode()])
    if "pwd" in address:
        assert unquote(server.requests[0].split("&")[1]) == f"pwd={server.password}"


def test_the_environments_password_goes_only_where_the_address_asks_for_it(cli, monkeypatch):
    monkeypatch.setenv("MASKLET_STREAM_PASSWORD", SECRET)
    for address in ("rtsp://127.0.0.1/a", "rtsp://me:own@127.0.0.1/a"):
        assert LiveSource.parse(address).address == address
    monkeypatch.delenv("MASKLET_STREAM_PASSWORD")
    status, _, messages = cli("run", "rtsp://127.0.0.1/a?pwd={password}", "-o", "out")
    assert (status, "MASKLET_STREAM_PASSWORD is not set" in messages) == (1, True)


def test_a_password_is_used_but_never_shown_or_stored(server, cli):
    encode("a.ts", WALK[:8])
    status, *said = cli("run", f"http://me:{SECRET}@{server.host}/a.ts?locked&pwd={SECRET}", "-o", "out")
    written = [str(path).encode() + path.read_bytes() for path in Path().glob("out/*/*")]
    assert (status, len(written)) == (0, 5)
    assert not any(SECRET.encode() in each for each in [*written, "".join(said).encode()])


@pytest.mark.parametrize(
    "arguments",
    [
        "run http://you:{secret}@{host}/a.ts?locked -o out",
        "run http://{host}/gone/password={secret} -o out",
        "run http://me:{secret}/x@{host}/a.ts -o out",
        "run http://me:x@{secret}?@{host}/a.ts -o out",
        "run ftp://me:{secret}@{host}/a.ts -o out",
        "run a.ts http://me:{secret}@{host}/a.ts -o out",
        "redact http://me:{secret}@{host}/a.ts -o out.mp4",
        "export http://me:{secret}@{host}/a.ts --format csv -o out",
    ],
)
def test_no_refusal_repeats_a_password(server, cli, arguments):
    encode("a.ts", WALK[:2])
    status, out, messages = cli(*arguments.format(secret=SECRET, host=server.host).split())
    assert (status, SECRET in out + messages, Path("out").exists()) == (1, False, False)


def test_nor_does_a_traceback(server):
    address = f"http://you:{SECRET}@{server.host}/a.ts?locked"
    with pytest.raises(MaskletError, match="401") as caught:
        toys.run(address)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n{url}\n#EXT-X-ENDLIST\n"),
        ("a.mp4", "ffconcat version 1.0\nfile '{url}'\n"),
    ],
)
def test_a_local_playlist_opens_no_address(server, cli, name, text):
    encode("a.ts", WALK[:8])
    Path(name).write_text(text.format(url=f"http://{server.host}/a.ts"))
    assert (cli("run", name, "-o", "out")[0], server.requests) == (1, [])


def test_a_camera_is_named_by_its_number_unless_a_file_has_that_name(cli):
    assert LiveSource.parse("camera:2").display_name == "camera:2"
    assert "cannot open camera:99" in cli("run", "camera:99", "-o", "out")[2]
    Path("camera:2").touch()
    assert LiveSource.parse("camera:2") is None


def test_frames_come_after_a_bounded_delay_and_an_id_outlasts_a_gap():
    given = []

    def camera():
        for step in range(10**6):
            given.append(step)
            yield scene(("blue", 150, 70), *[("red", 20 + step, 10)] * (not 20 <= step < 30))

    with toys.stream(camera(), "out", preset="accurate") as stream:
        ids = {}
        for frame in stream:
            assert len(given) - frame.index <= 12
            ids[frame.index] = {track.label: track.id for track in frame.tracks}
            if frame.index == 50:
                break
    assert ids[5] == ids[50] != ids[25] == {"car": ids[5]["car"]}
    assert (len(masklet.load("out")), stream.tracks.video.num_frames) == (2, 60)


def test_a_file_that_is_left_early_is_unfinished_and_run_completes_it():
    clip = scenes.save(Path("a.mp4"), walk("red", range(60)))
    with toys.stream(clip, "out") as stream:
        next(stream)
    with pytest.raises(MaskletError, match="unfinished"):
        masklet.load("out")
    assert contents(toys.run(clip, "out")) == contents(toys.run(clip))
