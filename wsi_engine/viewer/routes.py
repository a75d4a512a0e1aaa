"""What the viewer answers to each path below its secret."""

import mimetypes
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import orjson
from xstatic.pkg import leaflet

from wsi_engine.study.folder import OUTPUTS
from wsi_engine.viewer.desk import Desk
from wsi_engine.viewer.slide import Edit
from wsi_engine.viewer.spot_checks import Answer, Scope, SpotChecks
from wsi_engine.viewer.teacher import Teacher
from wsi_engine.viewer.tiles import LAYERS

PAGE = Path(__file__).with_name("page")
SAVED_WAIT_SECONDS = 20
SLIDE = r"slides/(\w{1,32})"
KINDS = {".js": "text/javascript", ".css": "text/css", ".html": "text/html; charset=utf-8"}  # Windows may say otherwise


class Content(NamedTuple):
    body: bytes
    kind: str

    @classmethod
    def of_file(cls, path: Path) -> "Content":
        return cls(path.read_bytes(), KINDS.get(path.suffix) or mimetypes.guess_type(path.name)[0] or "text/plain")

    @classmethod
    def of_json(cls, value: object) -> "Content":
        return cls(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY, default=tuple), "application/json")


class Routes:
    def __init__(self, desk: Desk) -> None:
        checks, teacher, tables = SpotChecks(desk), Teacher(desk), "|".join(map(re.escape, OUTPUTS))

        def tile(key: str, layer: str, *place: str) -> Content:
            level, column, row = map(int, place)
            return Content(
                desk.opened(key).tile(layer, level, column, row), "image/jpeg" if layer == "scan" else "image/png"
            )

        self.reading: dict[str, Callable[..., object]] = {
            "": lambda: Content.of_file(PAGE / "index.html"),
            r"(leaflet\.(?:js|css))": lambda name: Content.of_file(Path(leaflet.BASE_DIR, name)),
            r"([a-z-]+\.(?:js|css))": lambda name: Content.of_file(PAGE / name),
            rf"results/({tables}|reports/case-[\w-]+\.html)": lambda name: Content.of_file(desk.folder.path / name),
            "study": desk.study,
            SLIDE: desk.slide,
            rf"{SLIDE}/misses": desk.misses,
            rf"{SLIDE}/outlines/([\w-]+)": lambda key, place: desk.opened(key).shown_outline(place),
            rf"{SLIDE}/(scan|{'|'.join(LAYERS)})/(\d|1[0-2])/(\d{{1,5}})/(\d{{1,5}})": tile,
            "saved": lambda: {"isSaved": desk.writer.wait(SAVED_WAIT_SECONDS), "error": desk.writer.error},
            "teaching": lambda: teacher.state,
        }
        self.writing: dict[str, Callable[..., object]] = {
            SLIDE: lambda key, body: desk.edit(key, Edit.model_validate_json(body)),
            "spot-checks": lambda body: checks.begin(Scope.model_validate_json(body)),
            r"spot-checks/(\w{16})": lambda name, body: checks.answer(name, Answer.model_validate_json(body)),
            "teaching": lambda _: teacher.begin(),
            "teaching/accept": lambda _: teacher.accept(),
        }

    def answer(self, path: str, body: bytes | None) -> Content | None:
        """Answer a GET, or a POST with its `body`. Return None for an unknown path."""
        for pattern, respond in (self.reading if body is None else self.writing).items():
            if match := re.fullmatch(pattern, path):
                result = respond(*match.groups(), *[] if body is None else [body])
                return result if isinstance(result, Content) else Content.of_json(result)
        return None
