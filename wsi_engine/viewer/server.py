"""A deep-zoom viewer for a results folder. It serves nothing but pictures of those results and their slides."""

import io
import re
import secrets
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from xstatic.pkg import leaflet

from wsi_engine.common.errors import InputError, LostFileError, SlideError
from wsi_engine.reports.pages import render
from wsi_engine.study.folder import ResultsFolder
from wsi_engine.viewer.tiles import LAYERS, SlideTiles

LOOPBACK = "127.0.0.1"
ASSETS = {
    "/leaflet.js": (Path(leaflet.BASE_DIR, "leaflet.js"), "text/javascript"),
    "/leaflet.css": (Path(leaflet.BASE_DIR, "leaflet.css"), "text/css"),
    "/viewer.js": (Path(__file__).with_name("viewer.js"), "text/javascript"),
}
TILE_PATH = re.compile(rf"/tiles/(\d{{1,6}})/({'|'.join(LAYERS)})/(0|-\d|-1[0-2])/(\d{{1,5}})/(\d{{1,5}})")


class ViewerServer(ThreadingHTTPServer):
    """Other accounts can reach loopback too, so it answers only below a secret path."""

    secret = ""

    @property
    def address(self) -> str:
        return f"http://{LOOPBACK}:{self.server_port}/{self.secret}/"


def viewer_server(folder: str | Path, port: int = 0) -> ViewerServer:
    """Make a server on loopback that is ready for `serve_forever`. Port 0 takes a free one."""
    results = ResultsFolder(folder).read()
    slides = [SlideTiles(results.folder, slide) for slide in results.slides if slide.measures and slide.counts]
    if not slides:
        raise InputError(f"{folder} holds no measured slide. Name the folder that a run was given as --out.")
    page = render("viewer.html", cases=results.cases, slides=[slide.record for slide in slides])
    try:
        server = ViewerServer((LOOPBACK, port), partial(_Handler, page.encode(), slides))
    except (OSError, OverflowError) as error:
        raise InputError(f"Port {port} cannot be used ({error}). Give another --port, or none.") from error
    server.secret = secrets.token_urlsafe(16)
    return server


class _Handler(BaseHTTPRequestHandler):
    server: ViewerServer

    def __init__(self, page: bytes, slides: list[SlideTiles], *arguments: Any) -> None:
        self.page, self.slides = page, slides
        super().__init__(*arguments)

    def do_GET(self) -> None:
        secret = self.path.removeprefix("/").partition("/")[0]
        path = self.path.removeprefix(f"/{secret}")
        tile, about = TILE_PATH.fullmatch(path), re.fullmatch(r"/slides/(\d{1,6})", path)
        try:
            # Another site could point its own name at loopback, and then read the slides through the browser.
            is_own_host = self.headers.get("Host", "").partition(":")[0] in (LOOPBACK, "localhost")
            if not is_own_host or not secrets.compare_digest(secret.encode(), self.server.secret.encode()):
                self.send_error(HTTPStatus.FORBIDDEN, explain="Open the whole address that wsi-engine printed")
            elif path == "/":
                self._send(self.page, "text/html; charset=utf-8")
            elif path in ASSETS:
                self._send(ASSETS[path][0].read_bytes(), ASSETS[path][1])
            elif about:
                self._send(self.slides[int(about[1])].about(), "application/json")
            elif tile:
                zoom, column, row = map(int, tile.groups()[2:])
                self._send_picture(self.slides[int(tile[1])].tile(tile[2], -zoom, column, row))
            else:
                self.send_error(HTTPStatus.NOT_FOUND)
        except (IndexError, SlideError, LostFileError):
            self.send_error(HTTPStatus.NOT_FOUND)
        except ConnectionError:
            pass  # the browser has moved on

    def _send_picture(self, picture: np.ndarray) -> None:
        buffer, kind = io.BytesIO(), "png" if picture.shape[2] == 4 else "jpeg"
        Image.fromarray(picture).save(buffer, kind, quality=85, compress_level=1)
        self._send(buffer.getvalue(), f"image/{kind}")

    def _send(self, content: bytes, kind: str) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("Cross-Origin-Resource-Policy", "same-origin")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_: Any) -> None:
        """Log nothing."""
