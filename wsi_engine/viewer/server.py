"""The viewer's server. It reads and writes patients' results, so it answers only its own page."""

import logging
import secrets
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from wsi_engine.common.errors import ConflictError, InputError, WsiEngineError
from wsi_engine.study.folder import ResultsFolder
from wsi_engine.viewer.desk import Desk
from wsi_engine.viewer.routes import Content, Routes

LOOPBACK = "127.0.0.1"
LARGEST_REQUEST_BYTES = 2**21
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self' data: 'unsafe-inline'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

log = logging.getLogger(__name__)


class ViewerServer(ThreadingHTTPServer):
    """Other accounts can reach loopback too, so it answers only below a secret path."""

    request_queue_size = 64

    def __init__(self, port: int, desk: Desk) -> None:
        self.desk, self.routes, self.secret = desk, Routes(desk), secrets.token_urlsafe(16)
        super().__init__((LOOPBACK, port), _Handler)

    @property
    def address(self) -> str:
        return f"http://{LOOPBACK}:{self.server_port}/{self.secret}/"

    def server_close(self) -> None:
        super().server_close()
        self.desk.writer.wait()


def viewer_server(folder: str | Path, port: int = 0) -> ViewerServer:
    """Make a server on loopback that is ready for `serve_forever`. Port 0 takes a free one."""
    desk = Desk(ResultsFolder(folder).require_study())
    try:
        server = ViewerServer(port, desk)
    except (OSError, OverflowError) as error:
        raise InputError(f"Port {port} cannot be used ({error}). Give another --port, or none.") from error
    if desk.writer.was_interrupted:
        desk.writer.request()
    return server


class _Handler(BaseHTTPRequestHandler):
    server: ViewerServer
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def handle(self) -> None:
        with suppress(ConnectionError):  # the browser has moved on
            super().handle()

    def do_GET(self) -> None:
        secret, _, path = self.path.removeprefix("/").partition("?")[0].partition("/")
        host, length = self.headers.get("Host", ""), self.headers.get("Content-Length", "0")
        # Another site could point its own name at loopback, and then read the slides through the browser.
        is_own = host.partition(":")[0] in (LOOPBACK, "localhost")
        is_own &= self.headers.get("Origin", f"http://{host}") == f"http://{host}"
        if not is_own or not secrets.compare_digest(secret.encode(), self.server.secret.encode()):
            self._refuse(HTTPStatus.FORBIDDEN, "Open the whole address that wsi-engine printed when it last started.")
        elif not (length.isdecimal() and len(length) < 9 and int(length) <= LARGEST_REQUEST_BYTES):
            self._refuse(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "That change is too large. Draw a shorter lasso.")
        else:
            body = self.rfile.read(int(length))
            self._answer(path, body if self.command == "POST" else None)

    do_POST = do_GET

    def _answer(self, path: str, body: bytes | None) -> None:
        try:
            content = self.server.routes.answer(path, body)
        except ConflictError as error:
            return self._refuse(HTTPStatus.CONFLICT, str(error))
        except ValidationError as error:
            return self._refuse(HTTPStatus.BAD_REQUEST, f"That request is not usable ({error.errors()[0]['msg']}).")
        except FileNotFoundError as error:
            return self._refuse(HTTPStatus.NOT_FOUND, f"{Path(error.filename or '').name} is missing. Run again.")
        except (WsiEngineError, OSError) as error:
            return self._refuse(HTTPStatus.NOT_FOUND if body is None else HTTPStatus.BAD_REQUEST, str(error))
        except Exception as error:
            log.exception("The viewer met a fault. Please report it.")
            return self._refuse(HTTPStatus.INTERNAL_SERVER_ERROR, f"wsi-engine met a fault ({type(error).__name__}).")
        return self._send(HTTPStatus.OK, content) if content else self._refuse(HTTPStatus.NOT_FOUND, "No such page.")

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        self._send(status, Content(message.encode(), "text/plain; charset=utf-8"), Connection="close")

    def _send(self, status: HTTPStatus, content: Content, **headers: str) -> None:
        self.send_response(status)
        for name, value in (HEADERS | headers | {"Content-Type": content.kind}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(content.body)))
        self.end_headers()
        self.wfile.write(content.body)

    def log_message(self, *_: Any) -> None:
        """Log nothing."""
