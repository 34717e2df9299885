"""Open a camera or a stream's address, with its password, timeouts and TLS verification."""

import errno
import os
import ssl
from urllib.parse import quote, urlsplit

import av
from av.container import InputContainer

from masklet.errors import MaskletError
from masklet.video import decoding

SCHEMES = ("http", "https", "rtmp", "rtmps", "rtp", "rtsp", "rtsps", "tcp", "udp")
PASSWORD_VARIABLE = "MASKLET_STREAM_PASSWORD"
_PLACEHOLDER = "{password}"

# FFmpeg's protocols. "file" is not among them, so that a playlist on a server can't read our files.
_PLAIN_PROTOCOLS = "crypto,http,httpproxy,rtmp,rtp,srtp,tcp,udp"
_TLS_PROTOCOLS = "https,rtmps,tls"
# These demuxers open further addresses, and don't pass `tls_verify` on to them.
_PLAYLIST_FORMATS = {"concat", "dash", "hls", "imf"}
_PLAYLIST_RULE = "an HLS or DASH playlist and all that it names must be plain http"
_WHY_NO_TLS = "since FFmpeg does not verify the certificates of segments"


class StreamGoneError(MaskletError):
    """An HTTP server answered that it has no such stream."""


def origin(address: str) -> str:
    """Check an address, and return its scheme, host and port. Any other part may hold a password."""
    try:
        parts = urlsplit(address)
        port = f":{parts.port}" if parts.port else ""
    except ValueError:
        parts = None
    # An "@" after the host is the sign of a password with an unescaped "/", "?" or "#".
    if (
        not parts
        or not parts.hostname
        or (":" in parts.netloc and "@" in (parts.path or parts.query) + parts.fragment)
    ):
        raise MaskletError(
            f"that address is malformed; if it holds a password, put that in {PASSWORD_VARIABLE}"
        )
    if parts.scheme not in SCHEMES or not address.startswith(parts.scheme):
        raise MaskletError(f"an address must start with one of {', '.join(SCHEMES)}")
    return f"{parts.scheme}://{parts.hostname}{port}"


def with_password(address: str) -> str:
    """Put the environment's password in place of `{password}`, or else after a user name that has none."""
    password = quote(os.fsencode(os.environ.get(PASSWORD_VARIABLE, "")), safe="")
    if _PLACEHOLDER in address:
        if not password:
            raise MaskletError(f"the address has {_PLACEHOLDER} in it, but {PASSWORD_VARIABLE} is not set")
        return address.replace(_PLACEHOLDER, password)
    parts = urlsplit(address)
    if password and parts.username and parts.password is None:
        user, _, host = parts.netloc.rpartition("@")
        return address.replace(parts.netloc, f"{user}:{password}@{host}", 1)
    return address


def connect(address: str, camera_format: str | None, name: str, timeout_seconds: float) -> InputContainer:
    """Open an address, or a camera with the demuxer `camera_format`. Errors call it `name`."""
    try:
        if camera_format:
            # Few cameras offer AVFoundation's default of 29.97.
            options = {"framerate": "30"} if camera_format == "avfoundation" else {}
            return _open(address, options, camera_format)
        return _open_address(address, timeout_seconds)
    except (av.HTTPNotFoundError, av.HTTPOtherClientError) as error:
        failure: MaskletError = StreamGoneError(f"cannot open {name}: {error.strerror}")
    except av.FFmpegError as error:
        failure = MaskletError(f"cannot open {name}: {error.strerror}")
    raise failure  # outside the handlers, because FFmpeg's error holds the address


def _open_address(address: str, timeout_seconds: float) -> InputContainer:
    """Open an address so that every TLS connection is verified. A playlist is allowed no TLS at all."""
    # The timeouts are FFmpeg's own. PyAV's take the GIL every 0.1 s, which can crash a program
    # that exits while a thread still waits for a stalled stream.
    microseconds = str(round(timeout_seconds * 1e6))
    parts = urlsplit(address)
    options = {"rw_timeout": microseconds, "rtsp_flags": "prefer_tcp"}
    if parts.scheme in ("rtsp", "rtsps", "udp"):  # to RTMP, this option means "listen"
        options["timeout"] = microseconds
    elif parts.scheme == "rtp":
        address += f"{'&' if parts.query else '?'}timeout={microseconds}"

    verified = {
        "protocol_whitelist": f"{_PLAIN_PROTOCOLS},{_TLS_PROTOCOLS}",
        "format_whitelist": ",".join(av.formats_available - _PLAYLIST_FORMATS),
        "tls_verify": "1",
    }
    if certificates := ssl.get_default_verify_paths().cafile:
        verified["ca_file"] = certificates
    try:
        return _open(address, options | verified)
    except av.FFmpegError as error:
        is_playlist = error.errno == errno.EINVAL  # what a format off the whitelist gives
        if not (is_playlist and parts.scheme in ("http", "https")):
            raise
    # A playlist that has not grown in this many reloads counts as broken off. With persistent connections,
    # FFmpeg 9.1 aborts the process when a segment can't be opened.
    plain = {"protocol_whitelist": _PLAIN_PROTOCOLS, "m3u8_hold_counters": "10", "http_persistent": "0"}
    try:
        return _open(address, options | plain)
    except av.FFmpegError as error:
        cause = "it is refused" if error.errno == errno.EINVAL else error.strerror
        raise av.FFmpegError(0, f"{cause}; {_PLAYLIST_RULE}, {_WHY_NO_TLS}") from None


def _open(address: str, options: dict[str, str], format: str | None = None) -> InputContainer:
    return av.open(
        address,
        format=format,
        options=dict(decoding.SIZE_LIMIT_OPTIONS),
        container_options={"analyzeduration": "500000", **options},
    )
