"""Reading a results folder from Python."""

import uuid
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import shapely

from wsi_engine.common.errors import InputError
from wsi_engine.imaging.boxes import Box
from wsi_engine.results.chunks import ChunkedImage
from wsi_engine.results.objects import read_polygons
from wsi_engine.results.records import SlideRecord
from wsi_engine.results.store import MapName, SlideStore
from wsi_engine.study.cases import Study
from wsi_engine.study.folder import ResultsFolder
from wsi_engine.study.rows import CaseRow, FocusRow, SlideRow, StudySlide
from wsi_engine.vectors.geojson import CLASSES, DRAWN_PATTERNS, TUMOR

if TYPE_CHECKING:
    import dask.array


class SlideMap(NamedTuple):
    """One level of one of a slide's maps.

    Attributes
    ----------
    array : dask.array.Array
        Bytes of shape (height, width), read only when computed. Probabilities have a last axis for stroma, benign
        epithelium and cancer, which add up to 255 on tissue.
    mpp : tuple of float
        The µm a pixel, in x and y.
    """

    array: "dask.array.Array"
    mpp: tuple[float, float]

    @property
    def extent_um(self) -> tuple[float, float, float, float]:
        """Left, right, bottom and top, as matplotlib's ``imshow`` takes them. Outlines in µm fit over it."""
        height, width = self.array.shape[:2]
        return 0, width * self.mpp[0], height * self.mpp[1], 0


class Results:
    """All that a results folder holds. ``pandas.DataFrame`` takes each list of rows as it is.

    Attributes
    ----------
    folder : pathlib.Path
    slides : list of SlideRow
        The rows of slides.csv.
    cases : list of CaseRow
        The rows of cases.csv.
    foci : list of FocusRow
        The rows of foci.csv.
    failed : tuple of SlideRow
        The failed slides; from `run`, only those of that run, and those that its cases lack.
    """

    def __init__(
        self, study: Study, failures: Mapping[str, SlideRecord] | None = None, keys: Collection[str] | None = None
    ) -> None:
        self._records = study.slides
        self.folder: Path = study.folder
        self.slides: list[SlideRow] = [SlideRow.of(record) for record in study.slides]
        self.cases: list[CaseRow] = study.cases
        failed = []
        for row, record in zip(self.slides, study.slides, strict=True):
            if failures and record.key in failures and row.status != "failed":  # it keeps an earlier result
                failed.append(replace(row, status="failed", message=failures[record.key].public_message))
            elif row.status == "failed" and (keys is None or record.key in keys or not record.source):
                failed.append(row)
        self.failed: tuple[SlideRow, ...] = tuple(failed)

    def __repr__(self) -> str:
        return f"<Results in {self.folder}: {len(self.cases)} cases, {len(self.slides)} slides>"

    @cached_property
    def foci(self) -> list[FocusRow]:
        return [focus for record in self._records for focus in FocusRow.all_of(record)]

    def map(self, slide: SlideRow | FocusRow | str, name: MapName = "labels", level: int = 0) -> SlideMap:
        """Open one of a slide's maps.

        Parameters
        ----------
        slide : SlideRow, FocusRow or str
            A row, the slide's file name, or ``CASE/NAME`` where names repeat.
        name : {"labels", "probabilities", "patterns", "tissue", "lumina", "quality"}
        level : int
            Each level is four times coarser than the one before, and -1 is the coarsest.

        Returns
        -------
        SlideMap
            Computing its array raises an error if a stored chunk has been lost.
        """
        import dask.array

        store = SlideStore.open(self.folder / self._measured(slide).zarr)
        if name not in store.geometry.maps:
            raise InputError(f"There is no map '{name}'. Choose from {', '.join(store.geometry.maps)}.")
        levels = store.pyramid(name).levels
        if not -len(levels) <= level < len(levels):
            raise InputError(f"There is no level {level}. This map has 0 to {len(levels) - 1}.")
        image = levels[level]
        array = dask.array.map_blocks(
            partial(_read_chunk, image),
            chunks=dask.array.core.normalize_chunks(image.chunk, image.shape),
            meta=np.empty((0,) * len(image.shape), image.dtype),
            name=f"{name}-{uuid.uuid4().hex}",
        )
        return SlideMap(array, store.geometry.placement(name, level % len(levels))[0])

    def outlines(
        self, slide: SlideRow | FocusRow | str, name: str = TUMOR.name, unit: Literal["pixels", "um"] = "pixels"
    ) -> list[shapely.Polygon]:
        """Read the polygons of one class. A reviewed slide gives the reviewer's tissue and tumor.

        Parameters
        ----------
        slide : SlideRow, FocusRow or str
            As for `map`.
        name : {"Tumor", "Tissue", "Pattern 3", "Pattern 4 or 5", "Cancer gland", "Benign gland", "Calculus", "Lumen"}
            Lumina are there only after ``export_lumina``.
        unit : {"pixels", "um"}
            The scanner's full-resolution pixels, or µm. Both count from the corner of the slide's bounds.

        Returns
        -------
        list of shapely.Polygon
            Largest first, so tumors come in the order of `foci`.
        """
        if name not in CLASSES or unit not in ("pixels", "um"):
            raise InputError(f"There are no '{name}' in '{unit}'. Choose from {', '.join(CLASSES)}; in pixels or um.")
        record = self._measured(slide)
        is_reviewed = record.reviewed and (name in DRAWN_PATTERNS or not CLASSES[name].is_detection)
        names = [name, *([DRAWN_PATTERNS[name].name] if name in DRAWN_PATTERNS else [])]
        found = read_polygons(self.folder / (record.reviewed if is_reviewed else record.geojson), names)
        polygons = np.concatenate(list(found.values()))
        scale = np.array(record.slide_mpp if unit == "um" else (1, 1))
        return sorted(shapely.transform(polygons, lambda points: points * scale), key=lambda polygon: -polygon.area)

    def _measured(self, slide: SlideRow | FocusRow | str) -> StudySlide:
        name = slide if isinstance(slide, str) else f"{slide.case}/{slide.slide}"
        found = [record for record in self._records if name in (record.slide, f"{record.case}/{record.slide}")]
        if isinstance(slide, SlideRow):  # a manifest can put two slides of one name in a case
            found = [record for record in found if record.zarr == slide.zarr]
        found = [record for record in found if record.counts] or found
        if len(found) != 1:
            raise InputError(f"{len(found)} slides in {self.folder} are named {name}. Give a row of `slides`.")
        if not found[0].measures:
            raise InputError(f"{name} was not measured. {found[0].message}")
        return found[0]


def _read_chunk(image: ChunkedImage, block_info: dict[None, Any]) -> np.ndarray:
    (top, bottom), (left, right), *_ = block_info[None]["array-location"]
    return image.read(Box(left, top, right, bottom))


def open_results(folder: str | Path) -> Results:
    """Read a results folder, without running or writing anything.

    Parameters
    ----------
    folder : path
        What `run` was given as ``out``.

    Returns
    -------
    Results

    Examples
    --------
    >>> results = wsi_engine.open_results("results/")
    >>> pandas.DataFrame(results.cases).plot.bar("case", "tumor_percent")
    """
    return Results(ResultsFolder(folder).require_study().read())
