"""Scripted HTTP, HTTPS and RTSP servers on loopback."""

import http.client
import ssl
import struct
import subprocess
import threading
from base64 import b64encode
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        with suppress(OSError):  # the client may leave at any time
            self.server.respond(self)

    def send(self, body=b"", status=200, **headers):
        """Without a `content_length`, the body ends when the connection closes."""
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def send_whole(self, body):
        self.send(body, content_length=len(body))

    def log_message(self, *_):
        pass


@contextmanager
def http_server(respond, certificate=None):
    """`respond` is called with each request's `Handler`. With a certificate, the server speaks HTTPS."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            server.socket = tls_context(certificate).wrap_socket(server.socket, server_side=True)
        server.respond, server.requests, server.over = respond, [], threading.Event()
        server.url = f"{'https' if certificate else 'http'}://localhost:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server
        finally:
            server.over.set()
            server.shutdown()


def serve_rtsp(listener, login, mpegts):
    """Play one MPEG-TS clip to one client that gives the `login`, interleaved over TCP, and hang up."""
    description = "v=0\r\ns=camera\r\nm=video 0 RTP/AVP 33\r\na=control:video\r\n"
    with listener.accept()[0] as peer, peer.makefile("rb") as requests:
        while request := requests.readline():
            method, headers = request.split()[0], http.client.parse_headers(requests)
            allowed = headers["Authorization"] == f"Basic {b64encode(login.encode()).decode()}"
            body = description if allowed and method == b"DESCRIBE" else ""
            lines = [
                "RTSP/1.0 200 OK" if allowed else "RTSP/1.0 401 Unauthorized",
                f"CSeq: {headers['CSeq']}",
                'WWW-Authenticate: Basic realm="camera"',
                "Session: 1",
                "Transport: RTP/AVP/TCP;unicast;interleaved=0-1",
                f"Content-Length: {len(body)}",
            ]
            peer.sendall("\r\n".join([*lines, "", body]).encode())
            if allowed and method == b"PLAY":
                break
        for number, start in enumerate(range(0, len(mpegts), 188)):
            packet = struct.pack("!BBHII", 0x80, 33, number, 0, 1) + mpegts[start : start + 188]
            peer.sendall(struct.pack("!cBH", b"$", 0, len(packet)) + packet)


def tls_context(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    return context


def make_certificate(path, host="localhost"):
    """Write a self-signed certificate, with its key beside it."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2".split()  # noqa: SIM905
    command += ["-subj", f"/CN={path.stem}", "-addext", f"subjectAltName=DNS:{host}"]
    subprocess.run(
        [*command, "-out", path, "-keyout", path.with_suffix(".key")], check=True, capture_output=True
    )
    return path
