"""Correcting a slide step by step. Each step is saved at once, as the review that QuPath's corrections also make."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wsi_engine.common.errors import ConflictError, InputError
from wsi_engine.results.objects import parse_polygons
from wsi_engine.results.records import Focus, Review, place_of
from wsi_engine.study.reviews import KINDS, ReviewedSlide
from wsi_engine.vectors import editing
from wsi_engine.vectors.geojson import encode_features
from wsi_engine.vectors.outlines import Polygons

Tool = Literal["add", "remove", "pattern 3", "pattern 4 or 5", "leave out"]
MOST_UNDOS = 200


class Outlines(NamedTuple):
    """A Verdict as polygons, in the pixels of a ScanBox."""

    tissue: Polygons
    tumor: Polygons
    stroma: Polygons
    low: Polygons
    high: Polygons

    def painted(self, tool: Tool, area: BaseGeometry) -> "Outlines":
        def without(*names: str) -> dict[str, Polygons]:
            return {name: editing.cut(getattr(self, name), area) for name in names}

        def with_part(name: str, of: Polygons) -> dict[str, Polygons]:
            return {name: editing.add(getattr(self, name), editing.part_within(of, area))}

        match tool:
            case "add":
                changes = with_part("tumor", of=self.tissue) | without("stroma")
            case "remove":
                changes = without("tumor", "low", "high")
            case "pattern 3":
                changes = with_part("low", of=self.tumor) | without("high")
            case "pattern 4 or 5":
                changes = with_part("high", of=self.tumor) | without("low")
            case "leave out":
                changes = without(*self._fields)
        return self._replace(**changes)

    def without_focus(self, focus: shapely.Polygon) -> "Outlines":
        others = self.tumor[[each is not focus for each in self.tumor]]
        return self._replace(tumor=others, low=editing.cut(self.low, focus), high=editing.cut(self.high, focus))


class _State(NamedTuple):
    outlines: Outlines
    checked: Sequence[str]  # the places of the foci that were accepted, and of the suggestions that were answered
    is_review: bool


class Editor:
    """One slide's outlines in memory. `revision` is that of the stored review which they are, or None without one."""

    def __init__(self, slide: ReviewedSlide) -> None:
        self.slide, (review, content) = slide, slide.stored()
        is_review = review is not None and review.fingerprint == slide.record.fingerprint
        found = parse_polygons(content if is_review else slide.geojson.read_bytes(), [kind.name for kind in KINDS])
        self.revision, self.files = review.revision if review else None, review.files if review else []
        self.is_blocked = not is_review and (review is not None or not slide.is_as_written(slide.geojson))
        self.state = _State(Outlines(*found.values()), review.checked if review else [], is_review)
        self.earlier: list[_State] = []
        self._encoded: dict[int, tuple[shapely.Polygon, bytes, Focus]] = {}  # by the identity of the polygon
        self._describe(self.state.outlines)

    @property
    def outlines(self) -> Outlines:
        return self.state.outlines

    def focus_at(self, place: str) -> shapely.Polygon | None:
        return next((each for each in self.outlines.tumor if place_of(each.bounds) == place), None)

    def apply(self, outlines: Outlines, checked: Sequence[str] = ()) -> None:
        if self.is_blocked:
            raise InputError(
                f"{self.slide.geojson.name} was edited, or has a review of another scan. Give it to "
                "`wsi-engine report --corrections`, or move that review away."
            )
        before = self.state
        self._save(_State(outlines, [*before.checked, *checked], True))
        self.earlier = [*self.earlier[-MOST_UNDOS:], before]

    def undo(self) -> None:
        if not self.earlier:
            raise ConflictError("There is nothing to undo on this slide.")
        self._save(self.earlier[-1])
        self.earlier.pop()

    def _save(self, state: _State) -> None:
        """Store the outlines and the figures that follow from them alone. `ReviewedSlide.refresh` adds the others."""
        features, foci = self._describe(state.outlines)
        review: Review | None = None
        if state.is_review:
            review = self.slide.outlined(state.outlines.tissue, foci, regions=self.slide.regions, files=self.files)
            review.checked = list(state.checked)
        self.revision = self.slide.replace(features, review, expected=self.revision)
        self.state = state

    def _describe(self, outlines: Outlines) -> tuple[list[bytes], list[Focus]]:
        """Return the features and the foci. Only new polygons are worked on."""
        mpp, known = self.slide.record.slide_mpp, {}
        assert mpp
        for polygons, kind in zip(outlines, KINDS, strict=True):
            for polygon in polygons:
                if not (entry := self._encoded.get(id(polygon))):
                    alone = np.array([polygon])
                    entry = polygon, encode_features(alone, kind, mpp[0] * mpp[1]), Focus.of_polygons(alone, mpp)[0]
                known[id(polygon)] = entry
        self._encoded = known
        return [entry[1] for entry in known.values()], [known[id(each)][2] for each in outlines.tumor]
