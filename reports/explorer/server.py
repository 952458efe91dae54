"""Serve the explorer on the loopback interface."""

import asyncio
import secrets
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from bokeh.application import Application
from bokeh.application.handlers import FunctionHandler
from bokeh.resources import Resources
from bokeh.server.server import BaseServer
from bokeh.server.tornado import BokehTornado
from bokeh.server.views.static_handler import StaticHandler
from bokeh.settings import settings
from tornado.httpserver import HTTPServer
from tornado.ioloop import IOLoop
from tornado.netutil import bind_sockets
from tornado.web import OutputTransform, RequestHandler

from momentumscan.reports.explorer.background import WorkerPool
from momentumscan.reports.explorer.lessons import iterate_warm_up_tasks
from momentumscan.reports.explorer.page import build_page
from momentumscan.reports.explorer.results import Results

HOST = "127.0.0.1"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
}


class Explorer(NamedTuple):
    url: str
    warm_up: Future[None]  # completes when the lessons' programs are compiled


@contextmanager
def serve_explorer(results: Results, port: int = 0, warm_up: bool = True) -> Iterator[Explorer]:
    """Serve from another thread, on a free port if `port` is 0.

    The URL contains a random key, because other local users can also connect to the port.
    """
    try:
        (socket,) = bind_sockets(port, HOST)
    except OSError as error:
        raise ValueError(f"cannot listen on port {port} ({error.strerror}): choose another with --port") from None
    port, key, pool = socket.getsockname()[1], secrets.token_hex(12), WorkerPool()
    started: Future[Any] = Future()

    async def serve_until_stopped() -> None:
        stop = asyncio.Event()
        application = _ExplorerApplication(Application(FunctionHandler(partial(build_page, results, pool))), port, key)
        http = HTTPServer(application)
        http.add_socket(socket)
        server = BaseServer(IOLoop.current(), application, http)
        server.start()
        started.set_result(partial(asyncio.get_running_loop().call_soon_threadsafe, stop.set))
        await stop.wait()
        server.stop()

    def run_event_loop() -> None:
        try:
            asyncio.run(serve_until_stopped())
        except Exception as error:
            started.set_exception(error)

    thread = threading.Thread(target=run_event_loop, name="explorer", daemon=True)
    thread.start()
    stop = started.result()
    try:
        yield Explorer(f"http://{HOST}:{port}/{key}/", pool.run_when_idle(iterate_warm_up_tasks() if warm_up else ()))
    finally:
        pool.shut_down()
        stop()
        thread.join()


class _ExplorerApplication(BokehTornado):  # type: ignore[misc]
    """Serves only same-origin requests that carry the key, regardless of Bokeh's environment variables."""

    def __init__(self, application: Any, port: int, key: str) -> None:
        self._hosts = [f"{host}:{port}" for host in (HOST, "localhost")]
        settings.allowed_ws_origin = []
        super().__init__({"/": application}, prefix=key, extra_websocket_origins=self._hosts)
        self.add_transform(_SecurityHeaders)

    def find_handler(self, request: Any, **options: Any) -> Any:
        origin = request.headers.get("Origin")
        is_same_origin = request.host in self._hosts and origin in (None, f"http://{request.host}")
        if is_same_origin and secrets.compare_digest(request.path[: len(self.prefix)].encode(), self.prefix.encode()):
            return super().find_handler(request, **options)
        return self.get_handler_delegate(request, _ForbiddenHandler)

    def log_request(self, handler: Any) -> None:
        if not isinstance(handler, _ForbiddenHandler):  # expected from a page of an earlier server on this port
            super().log_request(handler)

    def new_connection(self, protocol: Any, socket: Any, *args: Any) -> Any:
        socket.set_nodelay(True)  # a response is many small frames, which TCP would delay by 40 ms
        return super().new_connection(protocol, socket, *args)

    def resources(self, absolute_url: Any = None) -> Any:
        versioned, bundles = StaticHandler.append_version, ["bokeh", "bokeh-widgets"]
        return Resources("server", root_url=f"{self.prefix}/", path_versioner=versioned, components=bundles)


class _ForbiddenHandler(RequestHandler):  # type: ignore[misc]
    def prepare(self) -> None:
        self.set_status(403)
        self.set_header("Content-Type", "text/plain")
        self.finish(
            "Open the whole address that `momentumscan explore` printed. "
            "To return to an address from an earlier time, pass it to that command with --open.\n"
        )


class _SecurityHeaders(OutputTransform):  # type: ignore[misc]
    def transform_first_chunk(self, status: int, headers: Any, chunk: bytes, finishing: bool) -> tuple[int, Any, bytes]:
        headers.update(_HEADERS)
        return status, headers, chunk
