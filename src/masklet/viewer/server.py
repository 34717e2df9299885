"""The viewer's server. It listens on loopback, and serves nothing to a request without its token."""

import json
import logging
import secrets
import socket
import threading
import webbrowser
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from masklet.errors import MaskletError, describe_error, file_errors_explained
from masklet.results.editor import find_results
from masklet.store import Store
from masklet.utils.files import PathLike
from masklet.viewer.footage import relocate_videos
from masklet.viewer.session import ViewerSession

log = logging.getLogger(__name__)

_HOSTS = "127.0.0.1", "localhost"
_MAX_BODY_BYTES = 10_000
_PAGE = Path(__file__).with_name("page")
# Not from `mimetypes`, which obeys the Windows registry, where .js may be text/plain.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' blob:; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",  # the address holds the token
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",  # footage stays out of the browser's cache on disk
}


@file_errors_explained()
def view(results: PathLike, *, port: int = 0, browser: bool = True, video: PathLike | None = None) -> None:
    """Serve a local page on which to look at results and correct them, until Ctrl-C.

    The page's address is printed to standard output. It holds a token that is new at each start, and the
    server listens on 127.0.0.1 alone.

    Args:
        results: A result's folder, or an output folder with the results of several videos.
        port: The port to listen on. By default, any that is free.
        browser: Whether to open the page in a web browser.
        video: Where the video, or a folder of the videos, has moved to. The results remember it.

    Raises:
        MaskletError: If there is no result, the only one is unfinished or damaged, `video` is not the
            footage that was tracked, or the port cannot be used.
    """
    stores = find_results(Path(results))
    if video is not None:
        relocate_videos(stores, Path(video))
    sessions = {name: ViewerSession(path) for name, path in stores.items()}
    if len(sessions) == 1:  # an unfinished or damaged result is refused here, and not on the page
        next(iter(sessions.values())).table()
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError):
        raise MaskletError(f"cannot listen on port {port}: choose another, or leave `port` out") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each small answer waits 40 ms
    token = secrets.token_urlsafe(24)
    config = uvicorn.Config(
        application(stores, sessions, token), log_config=None, log_level="error", lifespan="off", ws="none"
    )
    with listener, suppress(KeyboardInterrupt), ExitStack() as stack:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/{token}/"
        print(address, flush=True)
        log.info("Corrections are saved as you make them. Ctrl-C stops the server.")
        if browser:
            redirect = stack.enter_context(_redirect_file(address))
            threading.Thread(target=webbrowser.open, args=[redirect.as_uri()], daemon=True).start()
        uvicorn.Server(config).run([listener])
    for session in sessions.values():
        session.close()


@contextmanager
def _redirect_file(address: str) -> Iterator[Path]:
    """Write a page that leads to `address`, in a temporary folder that only this user can read.

    The browser is started on this file, because other users can see the browser's command line.
    """
    with TemporaryDirectory(prefix="masklet-") as folder:
        path = Path(folder, "open.html")
        page = f'<!doctype html><meta http-equiv="refresh" content="0; url={address}">'
        path.write_text(f'{page}<a href="{address}">Open masklet</a>', encoding="utf-8")
        yield path


def application(stores: Mapping[str, Path], shown: Mapping[str, ViewerSession], token: str) -> Starlette:
    """Build the web application, under `/token/`. A request names a video by its index in the list."""
    sessions = list(shown.values())

    def answer(request: Request, read: Callable[..., Any], *arguments: Any) -> Response:
        """Call a method of the session that the request names, and send its result as JPEG or JSON."""
        video_index, *path_arguments = request.path_params.values()
        if video_index >= len(sessions):
            raise MaskletError("there is no such video")
        value = read(sessions[video_index], *path_arguments, *arguments)
        return Response(value, media_type="image/jpeg") if isinstance(value, bytes) else _json(value)

    def route(path: str, read: Callable[..., Any]) -> Route:
        return Route(f"/api/{{video_index:int}}/{path}", lambda request: answer(request, read))

    async def correct(request: Request) -> Response:
        if request.headers.get("content-type") != "application/json":  # which no other site's form can send
            raise MaskletError("a correction is sent as JSON")
        if int(request.headers.get("content-length", _MAX_BODY_BYTES)) >= _MAX_BODY_BYTES:
            raise MaskletError("that is too long for a correction")
        try:
            body = dict(await request.json())
        except (TypeError, ValueError):
            raise MaskletError("a correction is a JSON object") from None
        return await run_in_threadpool(answer, request, ViewerSession.correct, body)

    def refuse(_: Request, error: Exception) -> Response:
        return PlainTextResponse(describe_error(error).encode(errors="replace"), 400)

    routes = [
        Route("/api/names", lambda _: _json(list(stores))),
        Route("/api/videos", lambda _: _json([_video_overview(*each) for each in stores.items()])),
        route("video", ViewerSession.video),
        route("table", ViewerSession.table),
        route("review-items", ViewerSession.review_items),
        route("masks/{start:int}/{stop:int}", ViewerSession.masks),
        route("frame/{index:int}", ViewerSession.frame),
        route("thumbnail/{id:int}", ViewerSession.thumbnail),
        Route("/api/{video_index:int}/corrections", correct, methods=["POST"]),
        _file_route("/", _PAGE / "index.html"),
        *(_file_route(f"/{file.name}", file) for file in _PAGE.iterdir() if file.suffix in _MEDIA_TYPES),
    ]
    handlers = {MaskletError: refuse, OSError: refuse}
    return Starlette(
        routes=[Mount(f"/{token}", routes=routes)],
        middleware=[Middleware(_AccessControl, token)],
        exception_handlers=handlers,
    )


def _file_route(path: str, file: Path) -> Route:
    return Route(path, lambda _: Response(file.read_bytes(), media_type=_MEDIA_TYPES[file.suffix]))


def _json(value: Any) -> Response:
    """Return a JSON response in ASCII, since a file's name need not be valid Unicode."""
    return Response(json.dumps(value, separators=(",", ":")), media_type="application/json")


def _video_overview(name: str, path: Path) -> dict[str, Any]:
    """Return a result's entry in the list of videos, or the reason why it cannot be read."""
    try:
        store = Store.open(path)
        track_table = store.track_table()
    except MaskletError as error:
        return {"name": name, "problem": str(error)}
    labels = Counter(track.label for track in track_table.tracks.values()).most_common()
    return {
        "name": name,
        "frames": store.num_frames,
        "labels": labels,
        "corrections": len(track_table.corrections),
    }


class _AccessControl:
    """Middleware that refuses a request unless its path starts with the token and it is from our own page.

    Another site may make a browser send us requests, or point a name of its own at this machine.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = PlainTextResponse("Open the whole address that masklet view printed.", 403)
        app = self._app if self._is_allowed(scope) else refusal
        await app(scope, receive, send_with_headers)

    def _is_allowed(self, scope: Scope) -> bool:
        token, _, path = scope["path"].removeprefix("/").partition("/")
        if not secrets.compare_digest(token.encode(errors="replace"), self._token.encode()):
            return False
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        own_origin = f"http://{host}"
        if host.partition(":")[0] not in _HOSTS or headers.get("origin", own_origin) != own_origin:
            return False
        # A link from elsewhere, such as the redirect file, may lead to the page itself and nothing else.
        return not path or headers.get("sec-fetch-site", "none") in ("none", "same-origin")
