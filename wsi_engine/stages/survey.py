"""Survey a slide: its frame, where its tissue and its flaws are, and how it is stained."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wsi_engine.common.errors import SlideError
from wsi_engine.imaging import hues, lumina, quality, runs, tissue
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.exposure import Exposure, is_stained, measure_exposure, sample_squares, standardize
from wsi_engine.imaging.frames import LabelBox, OutlineBox, RegionBox, ScanBox
from wsi_engine.imaging.morphology import close_disk, dilate_disk
from wsi_engine.imaging.quality import Quality
from wsi_engine.imaging.runs import Runs
from wsi_engine.imaging.stains import Stain, stain_of
from wsi_engine.models import checks
from wsi_engine.models.checks import Likeness
from wsi_engine.results.store import OUTLINE_BLOCK, OUTLINE_SHRINK
from wsi_engine.slides.find import fingerprint
from wsi_engine.slides.handles import SlideVersion
from wsi_engine.slides.view import Frame, View
from wsi_engine.stages.usable import Census, require_usable

LARGEST_SCAN_MM2 = 10_000  # a 2 × 3 inch whole-mount slide has 3,900
EXPOSURE_PATCHES, EXPOSURE_PATCH_SIZE = (32, 96, 256), 128  # more are read until enough hold tissue
LEAST_STAINED_PIXELS = 25_000  # about six patches of tissue
STAIN_PATCHES, STAIN_PATCH_SIZE = 128, 256
DARKEST_BLUE = 30  # both stains let blue through; the black of a fluorescence scan has none
CLEAR_GREEN = 220  # glass is brighter
WIDEST_MARK_UM = 1500  # a mark with tissue this close on both sides is taken to hide tissue
NEAR_CELL, MARK_RIM_CELLS = 16, 3  # pixels, and cells: the rim of a stroke can pass for stain


class SlideInfo(NamedTuple):
    """What opening a slide tells."""

    version: SlideVersion
    fingerprint: str
    frame: Frame
    extent: LabelBox
    regions: list[LabelBox]
    scanned: list[ScanBox]  # the same regions
    exposure: Exposure  # from a few patches, to find the section with; `Survey.stain` has that of the section
    glass_corner: tuple[int, int]  # in the pixels of a ScanBox


class Survey(NamedTuple):
    """Its masks are in the pixels of an OutlineBox."""

    slide: SlideInfo
    tissue: Runs
    stain: Stain
    thresholds: lumina.Thresholds
    flaws: dict[Quality, Runs]  # marks and fat are not part of `tissue`
    likeness: Likeness

    def flaw_mm2(self, kind: Quality) -> float:
        return runs.area(self.flaws[kind]) * self.slide.frame.coarser(OUTLINE_SHRINK).pixel_mm2


class BlockOverview(NamedTuple):
    stained: Runs
    unscanned: Runs
    flaws: dict[Quality, Runs]
    census: Census


def tissue_bounds(tissue: Runs, box: LabelBox) -> LabelBox:
    """Return the smallest box around the tissue in a box. It is empty on glass."""
    return runs.bounds(runs.crop(tissue, box.cells(OUTLINE_SHRINK))).times(OUTLINE_SHRINK).clip(box)


def open_slide(path: Path, model_mpp: float, fallback_mpp: float | None) -> SlideInfo:
    """Open a slide, choose the frame of its analysis, and measure its exposure. Pixel sizes are in µm."""
    version = SlideVersion.of(path)
    frame = _choose_frame(version, model_mpp, fallback_mpp)
    with version.view(frame) as view:
        area = math.prod(view.extent.shape) * frame.pixel_mm2
        if area > LARGEST_SCAN_MM2:
            raise SlideError(
                f"{path} would cover {area:,.0f} mm², and the limit is {LARGEST_SCAN_MM2:,}. Check its pixel size."
            )
        return SlideInfo(
            version=version,
            fingerprint=fingerprint(path),
            frame=frame,
            extent=view.extent,
            regions=view.regions,
            scanned=[region.box for region in view.slide.regions],
            exposure=_measure_exposure(view),
            glass_corner=(-view.slide.bounds.left, -view.slide.bounds.top),
        )


def _choose_frame(version: SlideVersion, mpp: float, given_mpp: float | None) -> Frame:
    """Go by the file's own pixel size, unless the tissue doubts it and agrees with the given one."""

    def likeness(frame: Frame) -> Likeness:
        with version.view(frame) as view:
            boxes = (box.shift(*view.regions[index][:2]) for index, box in _scattered_patches(view))
            return _judge_likeness(View(view.slide, frame.coarser(OUTLINE_SHRINK)), boxes, _measure_exposure(view))

    own = Frame.near(mpp, version.open().pixel_size(given_mpp))
    if given_mpp is None or math.isclose(given_mpp, max(own.slide_mpp), rel_tol=0.2) or not likeness(own).doubts_size:
        return own
    given = Frame.near(mpp, (given_mpp, given_mpp))
    return own if likeness(given).doubts_size else given


def _judge_likeness(overview: View, places: Iterable[LabelBox], exposure: Exposure) -> Likeness:
    windows = (place.cells(OUTLINE_SHRINK).center() for place in places)
    squares = (Box(0, 0, 0, 0).shift(*window[:2]).grow(checks.WINDOW // 2) for window in windows)
    return checks.judge_likeness(standardize(overview.read(square), exposure) for square in squares)


def scanned_blocks(slide: SlideInfo) -> list[OutlineBox]:
    """Return the blocks of the overview that hold scanned pixels."""
    regions = [region.cells(OUTLINE_SHRINK) for region in slide.regions]
    blocks = slide.extent.cells(OUTLINE_SHRINK).blocks(OUTLINE_BLOCK)
    return [block for block in blocks if any(map(block.overlaps, regions))]


def _scattered_patches(view: View) -> Iterator[tuple[int, RegionBox]]:
    """Yield regions and squares in them. However many are taken, they are spread evenly over the scan."""
    ends = np.cumsum([math.prod(region.shape) for region in view.regions])
    for x, y, share in np.arange(1, EXPOSURE_PATCHES[-1] + 1)[:, None] * np.sqrt([2, 3, 7]) % 1:
        index = int(np.searchsorted(ends, share * ends[-1], side="right"))
        extent = Box.of_shape(view.regions[index].shape)
        corner = Box(0, 0, 1, 1).shift(int(x * extent.width), int(y * extent.height))
        yield index, corner.align(EXPOSURE_PATCH_SIZE).clip(extent)


def _measure_exposure(view: View) -> Exposure:
    patches: dict[tuple[int, Box], np.ndarray] = {}
    for count in EXPOSURE_PATCHES:
        for place in islice(_scattered_patches(view), count):
            if place not in patches:
                squares = sample_squares(view.read_region(*place))
                patches[place] = squares[~quality.is_dark(squares, Exposure()).all(axis=1)]  # marker and fill
        exposure = measure_exposure(patches.values())
        stained = sum(is_stained(squares, exposure.glass).sum() for squares in patches.values())
        if stained >= LEAST_STAINED_PIXELS:
            break
    return exposure


def overview_block(slide: SlideInfo, block: OutlineBox) -> BlockOverview:
    """Find the stained pixels and the flaws of one block."""
    block = block.clip(slide.extent.cells(OUTLINE_SHRINK))
    haloed = block.grow(quality.REACH)
    with slide.version.view(slide.frame.coarser(OUTLINE_SHRINK)) as view:
        scan = view.read(haloed)
    rgba, (marker, black) = standardize(scan, slide.exposure), quality.dark_runs(scan, slide.exposure)
    inner, green = block.relative_to(haloed), np.ascontiguousarray(rgba[..., 1])
    marks, scanned = runs.subtract(runs.unite([quality.mark_runs(rgba), marker]), black), rgba[..., 3] > 127
    runs.fill(scanned, black, False, left=0, top=0, scale=1)
    unmarked = scanned.copy()
    runs.fill(unmarked, marks, False, left=0, top=0, scale=1)
    stained = tissue.stained_mask(rgba, slide.exposure.density) & unmarked
    fat = runs.find_runs(checks.find_fat(green) & unmarked)
    blurred = runs.enlarge(runs.find_runs(quality.blurred_cells(green, stained)), quality.BLUR_CELL)
    flaws = {Quality.MARK: marks, Quality.FAT: fat, Quality.BLUR: blurred}
    sample, has_stain, is_scanned = (each[inner.slices][::4, ::4] for each in (rgba, stained, scanned))
    return BlockOverview(
        stained=runs.find_runs(stained[inner.slices], block.left, block.top),
        unscanned=runs.find_runs(~scanned[inner.slices], block.left, block.top),
        flaws={kind: runs.shift(runs.crop(found, inner), haloed.left, haloed.top) for kind, found in flaws.items()},
        census=Census(
            stained=16 * int((has_stain & (sample[..., 2] > DARKEST_BLUE)).sum()),
            marked=runs.area(runs.crop(marks, inner)),
            black=runs.area(runs.crop(black, inner)),
            clear=16 * int((is_scanned & (sample[..., 1] > CLEAR_GREEN)).sum()),
            hue_sums=hues.hue_sums(rgba[inner.slices], stained[inner.slices], unmarked[inner.slices]),
        ),
    )


def join_overviews(slide: SlideInfo, overviews: list[BlockOverview]) -> Survey:
    """Outline the section and measure its stain. Raise SlideError if the slide is not usable H&E."""
    section, flaws = _outline_section(slide, overviews)
    patches = _spread_patches(section)
    with slide.version.view(slide.frame) as view:
        overview = View(view.slide, slide.frame.coarser(OUTLINE_SHRINK))
        likeness = _judge_likeness(overview, patches, slide.exposure)
        require_usable(
            slide.version.path,
            Census._make(map(sum, zip(*(each.census for each in overviews), strict=True))),
            likeness,
            mpp=max(slide.frame.slide_mpp),
            scanned=sum(math.prod(region.shape) for region in slide.regions) / OUTLINE_SHRINK**2,
            section=runs.area(section),
            hidden=runs.area(flaws[Quality.MARK]),
            blurred=runs.area(flaws[Quality.BLUR]),
        )
        patches.sort()  # the stain is read at full resolution, because a coarse level has less contrast
        stain = stain_of((_read_section(view, section, patch) for patch in patches), slide.exposure.glass)
        thresholds = lumina.find_thresholds(overview.read(patch.cells(OUTLINE_SHRINK)) for patch in patches)
    return Survey(slide, tissue=section, stain=stain, thresholds=thresholds, flaws=flaws, likeness=likeness)


def _outline_section(slide: SlideInfo, overviews: list[BlockOverview]) -> tuple[Runs, dict[Quality, Runs]]:
    """Return the section, and the flaws that concern it."""
    extent, coarse = slide.extent.cells(OUTLINE_SHRINK), slide.frame.coarser(OUTLINE_SHRINK)
    marks, blur, fat = (runs.unite([each.flaws[kind] for each in overviews]) for kind in Quality if kind)
    fat = runs.drop_small(fat, tissue.SMALLEST_FAT_MM2 / coarse.pixel_mm2)
    stained = runs.subtract(runs.unite([overview.stained for overview in overviews]), fat)
    unscanned = runs.unite([overview.unscanned for overview in overviews])
    near_marks = _near(marks, extent, coarse.mpp[0], bridged_um=0, reach=MARK_RIM_CELLS)
    section = runs.subtract(tissue.section_mask(stained, unscanned, extent, coarse.pixel_mm2, near_marks, fat), marks)
    if len(marks):  # those that cross the section or line it, without those on bare glass
        marks = runs.intersect(marks, _near(section, extent, coarse.mpp[0], WIDEST_MARK_UM, reach=1))
    blur, fat = runs.intersect(blur, section), runs.subtract(fat, section)
    return section, {Quality.MARK: marks, Quality.BLUR: blur, Quality.FAT: fat}


def _read_section(view: View, section: Runs, box: LabelBox) -> np.ndarray:
    """Read RGBA that is transparent beside the section. A model's white is that of the lumens, as in its training."""
    rgba = view.read(box)
    inside = runs.to_mask(section, box.cells(OUTLINE_SHRINK))
    rgba[..., 3] *= inside.repeat(OUTLINE_SHRINK, axis=0).repeat(OUTLINE_SHRINK, axis=1)
    return rgba


def _near(mask: Runs, extent: OutlineBox, mpp: float, bridged_um: float, reach: int) -> Runs:
    """Return the surroundings of a mask: its gaps up to `bridged_um`, and `reach` cells beyond."""
    if not len(mask):
        return mask
    radius = bridged_um / 2 / mpp / NEAR_CELL
    cells = extent.cells(NEAR_CELL).grow(math.ceil(2 * radius))
    coarse = runs.to_mask(runs.coarsen(mask, NEAR_CELL), cells)
    near = dilate_disk(close_disk(coarse, radius) if radius else coarse, reach)
    return runs.enlarge(runs.find_runs(near, cells.left, cells.top), NEAR_CELL)


def _spread_patches(section: Runs) -> list[LabelBox]:
    """Choose squares. However many of the first are taken, they are spread evenly over the tissue."""
    if not len(section):
        return []
    ends = np.cumsum(runs.lengths(section))
    spots = ((np.arange(1, STAIN_PATCHES + 1) * (math.sqrt(5) - 1) / 2) % 1 * ends[-1]).astype(np.int64)
    holders = np.searchsorted(ends, spots, side="right")
    points = np.column_stack([section[holders, 2] - (ends[holders] - spots), section[holders, 0]])
    cells = dict.fromkeys(map(tuple, (points * OUTLINE_SHRINK // STAIN_PATCH_SIZE).tolist()))
    return [Box(x, y, x + 1, y + 1).times(STAIN_PATCH_SIZE) for x, y in cells]
