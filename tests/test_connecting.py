"""Opening a stream: its scheme, its timeout and its TLS certificates."""

import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from masklet import MaskletError
from masklet.video import connecting, live, open_video
from tests.footage import encode
from tests.scenes import walk
from tests.servers import http_server, make_certificate, tls_context

pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def certificates(folder, monkeypatch):
    """The first is trusted. The second is not, and the third is trusted but for another host."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not on the PATH")
    good, unknown_name_error = make_certificate(folder / "good.pem"), make_certificate(folder / "unknown.pem")
    misnamed = make_certificate(folder / "misnamed.pem", "camera.invalid")
    (folder / "trusted.pem").write_text(good.read_text() + misnamed.read_text())
    monkeypatch.setenv("SSL_CERT_FILE", str(folder / "trusted.pem"))
    encode("a.ts", walk("red", range(20, 52, 4)))
    return good, unknown_name_error, misnamed


def files(request):
    """Serves the working folder, and redirects /to/ADDRESS."""
    if request.path.startswith("/to/"):
        request.send(status=302, location=request.path.removeprefix("/to/"), content_length=0)
    else:
        request.send_whole(Path(request.path[1:]).read_bytes())


def playlist(name, *lines):
    Path(name).write_text("\n".join(["#EXTM3U", "#EXT-X-TARGETDURATION:1", *lines, "#EXT-X-ENDLIST", ""]))


@pytest.mark.parametrize("scheme", connecting.SCHEMES)
def test_every_scheme_is_in_ffmpeg_and_gives_up_on_silence(scheme, monkeypatch):
    monkeypatch.setattr(live, "TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        video = open_video(f"{scheme}://127.0.0.1:{silent.getsockname()[1]}/a")
        with pytest.raises(MaskletError, match=r"cannot open .*(timed out|Input/output|Invalid data)"):
            video.count()


def test_a_scheme_that_ffmpeg_lacks_is_refused(cli):
    status, _, messages = cli("run", "srt://127.0.0.1:9", "-o", "out")
    assert (status, "must start with one of" in messages, "srt" in messages) == (1, True, False)


def test_https_is_verified_also_after_a_redirect(certificates):
    good, *bad = certificates
    with http_server(files) as plain, http_server(files, good) as trusted:
        routes = "", f"{plain.url}/to/", f"{trusted.url}/to/"
        assert [open_video(f"{route}{trusted.url}/a.ts").count() for route in routes] == [8, 8, 8]
        for certificate in bad:
            with http_server(files, certificate) as impostor:
                for route in routes:
                    with pytest.raises(MaskletError, match="cannot open"):
                        open_video(f"{route}{impostor.url}/a.ts").count()
                assert impostor.requests == []


@pytest.mark.parametrize("scheme", ["rtsps", "rtmps"])
def test_rtsps_and_rtmps_speak_only_to_a_trusted_server(certificates, scheme):
    def hears_anything(listener, certificate):
        try:
            with tls_context(certificate).wrap_socket(listener.accept()[0], server_side=True) as peer:
                return bool(peer.recv(1))
        except OSError:
            return False

    for certificate, trusted in zip(certificates, (True, False, False), strict=True):
        with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
            listener.settimeout(30)
            heard = pool.submit(hears_anything, listener, certificate)
            with pytest.raises(MaskletError, match="cannot open"):
                open_video(f"{scheme}://localhost:{listener.getsockname()[1]}/a/b").count()
            assert heard.result() == trusted


def test_a_playlist_is_read_over_plain_http_and_nothing_of_it_over_tls(certificates):
    good, unknown_name_error, _ = certificates
    with (
        http_server(files) as plain,
        http_server(files, good) as trusted,
        http_server(files, unknown_name_error) as impostor,
    ):
        playlist("plain.m3u8", "#EXTINF:0.8,", "a.ts")
        playlist("segment.m3u8", "#EXTINF:0.8,", f"{impostor.url}/a.ts")
        playlist("redirect.m3u8", "#EXTINF:0.8,", f"{plain.url}/to/{impostor.url}/a.ts")
        playlist("key.m3u8", f'#EXT-X-KEY:METHOD=AES-128,URI="{impostor.url}/a.ts"', "#EXTINF:0.8,", "a.ts")
        playlist("nested.m3u8", "#EXT-X-STREAM-INF:BANDWIDTH=1000", f"{impostor.url}/plain.m3u8")
        assert open_video(f"{plain.url}/plain.m3u8").count() == 8
        for route in (plain.url, trusted.url, f"{plain.url}/to/{trusted.url}"):
            for name in ("segment", "redirect", "key", "nested"):
                with pytest.raises(MaskletError, match="must be plain http"):
                    open_video(f"{route}/{name}.m3u8").count()
        playlist("mixed.m3u8", "#EXTINF:0.8,", "a.ts", *["#EXTINF:0.8,", f"{impostor.url}/a.ts"] * 2)
        with pytest.raises(MaskletError, match=r"gave 0\.8 of its 2\.4 s"):
            open_video(f"{plain.url}/mixed.m3u8").count()
        assert impostor.requests == []
