"""One measured slide while it is looked at and corrected."""

import threading
from functools import cached_property
from typing import Any, Literal

import numpy as np
import shapely
from pydantic import BaseModel, ConfigDict, Field

from wsi_engine.common.errors import ConflictError, InputError, SlideError
from wsi_engine.imaging import runs
from wsi_engine.results.objects import read_polygons
from wsi_engine.results.records import Focus
from wsi_engine.results.store import OUTLINE_SHRINK
from wsi_engine.settings import TumorRule
from wsi_engine.slides.handles import SlideVersion
from wsi_engine.study.edits import Editor, Tool
from wsi_engine.study.folder import ResultsFolder
from wsi_engine.study.reviews import CHANGED_ELSEWHERE, ReviewedSlide
from wsi_engine.study.rows import StudySlide
from wsi_engine.vectors.editing import as_polygons
from wsi_engine.vectors.geojson import TUMOR
from wsi_engine.vectors.raster import Rings
from wsi_engine.viewer import tiles
from wsi_engine.viewer.misses import Miss, find_misses

MISS = "miss-"  # before the place of a suggestion
MOST_LASSO_POINTS = 20_000
SHOWN_DETAIL = 1500  # a shown outline is simplified to its size over this


class Edit(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    version: str  # of the slide as the page showed it
    action: Tool | Literal["accept", "reject", "undo"]
    place: str = ""  # of the focus or the suggestion
    lasso: list[tuple[float, float]] = Field(default=[], max_length=MOST_LASSO_POINTS)


def version_of(slide: StudySlide, revision: str | None) -> str:
    return f"{slide.request}-{revision}"


class ShownSlide:
    """It holds for one result of the slide. Its editor follows the stored review."""

    def __init__(self, folder: ResultsFolder, record: StudySlide) -> None:
        self.record, self.files = record, ReviewedSlide(folder, record)
        self.scan = SlideVersion.if_still(record.path, record.fingerprint)
        self._lock = threading.RLock()
        self._editor: Editor | None = None
        self._rings: dict[str, tuple[np.ndarray, Rings]] = {}

    def editor(self, *, is_checked: bool = True) -> Editor:
        """Return the editor, read again if `is_checked` and somebody else has changed the review."""
        with self._lock:
            if self._editor is None or (is_checked and self._editor.revision != self.files.stored_revision()):
                self._editor = Editor(self.files)
            return self._editor

    def follow(self, revision: str | None) -> None:
        """Read the review again if the editor does not have this revision of it."""
        if self._editor and self._editor.revision != revision:
            self.editor()

    @cached_property
    def about(self) -> dict[str, Any]:
        geometry = self.files.store.geometry
        scale = geometry.frame.coarser(OUTLINE_SHRINK).downsample * 2
        calculi = [np.multiply(runs.bounds(each.runs), scale).tolist() for each in self.files.store.read_calculi()]
        size = np.max([box[2:] for box in geometry.scanned], axis=0).tolist()
        return {"size": size, "mpp": geometry.frame.slide_mpp[0], "calculi": calculi, "hasScan": bool(self.scan)}

    @cached_property
    def misses(self) -> dict[str, tuple[Miss, Focus]]:
        assert self.record.slide_mpp
        rule = TumorRule.model_validate({name: self.record.settings_used[name] for name in TumorRule.model_fields})
        found = find_misses(self.files.store, rule, read_polygons(self.files.geojson, [TUMOR.name])[TUMOR.name])
        foci = Focus.of_polygons(np.array([miss.outline for miss in found], object), self.record.slide_mpp)
        return {MISS + focus.place: (miss, focus) for miss, focus in zip(found, foci, strict=True)}

    def tile(self, layer: str, level: int, column: int, row: int) -> bytes:
        box, store = tiles.tile_box(layer, column, row), self.files.store
        if layer != "scan":
            is_reviewed = layer == "classes" and self.editor(is_checked=False).state.is_review
            return tiles.overlay_tile(store, self._rings_of, layer, level, box, is_reviewed=is_reviewed)
        if self.scan is None:
            raise SlideError(f"{self.record.slide} is gone or has changed.")
        return tiles.scan_tile(self.scan, store.geometry.frame.slide_mpp, level, box)

    def _rings_of(self, name: str) -> Rings:
        with self._lock:
            polygons = getattr(self.editor(is_checked=False).outlines, name)
            if name not in self._rings or self._rings[name][0] is not polygons:
                self._rings[name] = polygons, Rings.of(polygons)
            return self._rings[name][1]

    def _outline_at(self, place: str) -> shapely.Polygon:
        if place.startswith(MISS):
            outline = self.misses[place][0].outline if place in self.misses else None
        else:
            outline = self.editor(is_checked=False).focus_at(place)
        if outline is None:
            raise ConflictError(CHANGED_ELSEWHERE)
        return outline

    def shown_outline(self, place: str) -> list[list[float]]:
        shell = self._outline_at(place).exterior
        detail = np.ptp(np.reshape(shell.bounds, (2, 2)), axis=0).max() / SHOWN_DETAIL
        return shapely.get_coordinates(shell.simplify(detail, preserve_topology=False)).tolist()

    def edit(self, edit: Edit) -> None:
        with self._lock:
            editor = self.editor()
            if edit.version != version_of(self.record, editor.revision):
                raise ConflictError(CHANGED_ELSEWHERE)
            outlines = editor.outlines
            if edit.action == "undo":
                editor.undo()
            elif edit.action == "accept" or edit.action == "reject":
                outline, is_miss, checked = self._outline_at(edit.place), edit.place.startswith(MISS), [edit.place]
                if is_miss and edit.action == "accept":
                    outlines = outlines.painted("add", outline)
                    checked.append(edit.place.removeprefix(MISS))
                elif edit.action == "reject" and not is_miss:
                    outlines = outlines.without_focus(outline)
                editor.apply(outlines, checked)
            else:
                editor.apply(outlines.painted(edit.action, _lasso(edit.lasso)))


def _lasso(points: list[tuple[float, float]]) -> shapely.MultiPolygon:
    ring = shapely.Polygon(np.clip(points, -(2**24), 2**24)) if len(points) > 2 else shapely.Polygon()
    area = shapely.MultiPolygon(list(as_polygons(shapely.make_valid(ring, method="structure", keep_collapsed=False))))
    if not area.area:
        raise InputError("The lasso encloses nothing. Draw a loop around the area.")
    return area
