"""A live source that breaks off goes on in the same result, and one that ends still ends the run."""

import io
import socket
import struct
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import masklet
from masklet.video import buffering, live, open_video
from tests.footage import encode
from tests.scenes import walk
from tests.servers import http_server, serve_rtsp

pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(buffering, "_STALE_SECONDS", 1e6)  # so that a busy machine drops no frame


def part(number, first_stamp=0):
    """The next second of one walk, as MPEG-TS."""
    frames = walk("red", range(20 + 30 * number, 50 + 30 * number, 3))
    times = first_stamp + np.arange(10) / 10
    return Path(encode(f"{number}.ts", frames, times, options={"tune": "zerolatency"})).read_bytes()


def in_turn(*responses):
    """Each request gets the next response, and the last is repeated."""
    return lambda request: responses[min(len(request.server.requests), len(responses)) - 1](request)


def hangs_up(request):
    request.send(part(0))


def stalls(request):
    request.send(part(0))
    request.server.over.wait()


def resets(request):
    request.send(part(0))
    time.sleep(0.5)
    request.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    request.rfile.close()
    request.connection.close()


def unavailable(request):
    request.send(status=503)


def ends(request):
    """A chunked body, whose last chunk marks a proper end."""
    request.protocol_version, body = "HTTP/1.1", part(1)
    request.send(
        b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body), transfer_encoding="chunked", connection="close"
    )


@pytest.mark.parametrize("breaks_off", [hangs_up, stalls, resets])
def test_the_frames_go_on_in_the_same_result(cli, breaks_off, monkeypatch):
    if breaks_off is stalls:
        monkeypatch.setattr(live, "TIMEOUT_SECONDS", 2.0)
    with http_server(in_turn(breaks_off, unavailable, unavailable, ends)) as server:
        status, _, messages = cli("run", f"{server.url}/a.ts", "-o", "out")
    assert (status, len(server.requests)) == (0, 4)
    assert ("trying to reconnect" in messages, messages.count("Reconnected")) == (True, 1)
    (tracks,) = masklet.load_all("out").values()
    assert [track.label for track in tracks] == ["person"]
    steps = np.diff(tracks.video.times)
    assert steps.min() > 0
    assert steps.max() > 1.5  # the pauses before the retries, though both parts have timestamps from 0


def test_a_long_outage_is_waited_out_with_growing_pauses_and_few_messages(monkeypatch, caplog):
    pauses = []
    monkeypatch.setattr(buffering.FrameBuffer, "sleep", lambda _, seconds: pauses.append(seconds))
    with http_server(in_turn(hangs_up, *[unavailable] * 200, ends)) as server:
        numbers = [lazy_frame.number for lazy_frame in open_video(f"{server.url}/a.ts").lazy_frames()]
    assert (numbers, numbers[-1]) == (sorted(set(numbers)), 19)
    assert pauses == sorted(pauses)
    assert pauses[0] < pauses[3] < pauses[10] == pauses[-1]
    assert caplog.text.count("trying to reconnect") == 1


def test_end_ends_a_run_during_an_outage(cli):
    with http_server(in_turn(hangs_up, unavailable)) as server:
        status, _, messages = cli("run", f"{server.url}/a.ts", "-o", "out", "--end", 3)
    assert (status, "sent nothing after 0.9 s" in messages, len(masklet.load("out"))) == (0, True, 1)


@pytest.mark.parametrize("then", [hangs_up, lambda request: request.send(status=404)], ids=["replay", "gone"])
def test_a_hang_up_is_the_end_if_the_server_has_nothing_new(then, caplog):
    with http_server(in_turn(hangs_up, then)) as server:
        assert list(open_video(f"{server.url}/a.ts").lazy_frames())[-1].number == 9
    assert (len(server.requests), caplog.text) == (2, "")


def test_a_tcp_stream_ends_when_its_server_closes_it():
    def send(listener, body):
        with listener, listener.accept()[0] as peer:
            peer.sendall(body)

    listener = socket.create_server(("127.0.0.1", 0))
    video = open_video(f"tcp://127.0.0.1:{listener.getsockname()[1]}")
    threading.Thread(target=send, args=(listener, part(0))).start()
    assert list(video.lazy_frames())[-1].number == 9


def test_a_failure_at_the_start_is_not_retried(cli):
    with http_server(in_turn(unavailable, ends)) as server:
        status, _, messages = cli("run", f"{server.url}/a.ts", "-o", "out")
    assert (status, "cannot open" in messages, len(server.requests)) == (1, True, 1)


def test_a_webcam_that_hangs_up_is_reconnected_though_its_image_is_the_same():
    Image.fromarray(walk("red", [20])[0]).save(jpeg := io.BytesIO(), "JPEG")
    frame = b"--next\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (
        jpeg.tell(),
        jpeg.getvalue(),
    )
    content_type = "multipart/x-mixed-replace; boundary=next"
    with http_server(lambda request: request.send(frame * 5, content_type=content_type)) as server:
        assert any(lazy_frame.number > 10 for lazy_frame in open_video(f"{server.url}/jpegs").lazy_frames())


def test_an_rtsp_camera_is_reconnected_with_the_environments_password(cli, monkeypatch):
    monkeypatch.setenv("MASKLET_STREAM_PASSWORD", password := "p@ss:/?#%41")
    parts = part(0), part(1)

    def camera():
        for each in parts:
            serve_rtsp(listener, f"me:{password}", each)
        listener.close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=camera, daemon=True).start()
        address = f"rtsp://me@127.0.0.1:{listener.getsockname()[1]}/a"
        status, out, messages = cli("run", address, "-o", "out", "--end", 5)
    assert (status, "1 person" in out, messages.count("Reconnected")) == (0, True, 1)


def test_a_live_playlist_survives_an_outage_without_repeats_and_ends_with_its_end_tag():
    segments = {f"/{number}.ts": part(number, first_stamp=number) for number in range(3)}
    listed = [f"#EXTINF:1,\n{name[1:]}\n" for name in segments]
    # Opening takes two requests for the playlist. Each later one is a reload.
    script = iter([listed[:2]] * 2 + [None] * 3 + [listed] * 2)

    def respond(request):
        if request.path in segments:
            request.send_whole(segments[request.path])
        elif lines := next(script, [*listed, "#EXT-X-ENDLIST\n"]):
            request.send_whole("".join(["#EXTM3U\n#EXT-X-TARGETDURATION:1\n", *lines]).encode())
        else:
            unavailable(request)

    with http_server(respond) as server:
        lazy_frames = list(open_video(f"{server.url}/a.m3u8").lazy_frames())
    assert (lazy_frames[-1].number, lazy_frames[-1].pts_seconds - lazy_frames[0].pts_seconds) == (
        29,
        pytest.approx(2.9, abs=0.6),
    )
