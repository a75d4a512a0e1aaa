"""Survey a slide: its frame, where its tissue and its flaws are, and how it is stained."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wsi_engine.common.errors import SlideError
from wsi_engine.imaging import hues, lumina, quality, runs, tissue
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.exposure import Exposure, is_stained, measure_exposure, sample_squares, standardize
from wsi_engine.imaging.frames import LabelBox, OutlineBox, ScanBox
from wsi_engine.imaging.morphology import close_disk, dilate_disk
from wsi_engine.imaging.quality import Quality
from wsi_engine.imaging.runs import Runs
from wsi_engine.imaging.stains import Stain, stain_of
from wsi_engine.results.store import OUTLINE_BLOCK, OUTLINE_SHRINK
from wsi_engine.slides.find import fingerprint
from wsi_engine.slides.handles import SlideVersion
from wsi_engine.slides.view import Frame, View

LARGEST_SCAN_MM2 = 10_000  # a 2 × 3 inch whole-mount slide has 3,900
EXPOSURE_PATCHES, EXPOSURE_PATCH_SIZE = (32, 96, 256), 128  # more are read until enough hold tissue
LEAST_STAINED_PIXELS = 25_000  # about six patches of tissue
STAIN_PATCHES, STAIN_PATCH_SIZE = 128, 256
DARKEST_BLUE = 30  # both stains let blue through; the black of a fluorescence scan has none
CLEAR_GREEN = 220  # fat cells are brighter
WIDEST_MARK_UM = 1500  # a mark with tissue this close on both sides is taken to hide tissue
NEAR_CELL, MARK_RIM_CELLS = 16, 3  # pixels, and cells: the rim of a stroke can pass for stain
LEAST_CLEAR_SHARE = 0.05
NOT_HE = "Only brightfield H&E can be measured: take it out of the folder."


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
    flaws: dict[Quality, Runs]  # marks lie on the section, and are cut out of `tissue`

    def flaw_mm2(self, kind: Quality) -> float:
        return runs.area(self.flaws[kind]) * self.slide.frame.coarser(OUTLINE_SHRINK).pixel_mm2


class BlockOverview(NamedTuple):
    stained: Runs
    unscanned: Runs
    flaws: dict[Quality, Runs]
    he_pixels: int
    black_pixels: int  # of `unscanned`
    clear_pixels: int
    hue_sums: np.ndarray  # over a sample of the stained pixels


def tissue_bounds(tissue: Runs, box: LabelBox) -> LabelBox:
    """Return the smallest box around the tissue in a box. It is empty on glass."""
    return runs.bounds(runs.crop(tissue, box.cells(OUTLINE_SHRINK))).times(OUTLINE_SHRINK).clip(box)


def open_slide(path: Path, model_mpp: float, fallback_mpp: float | None) -> SlideInfo:
    """Open a slide, choose the frame of its analysis, and measure its exposure. Pixel sizes are in µm."""
    version = SlideVersion.of(path)
    frame = Frame.near(model_mpp, version.open().pixel_size(fallback_mpp))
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


def scanned_blocks(slide: SlideInfo) -> list[OutlineBox]:
    """Return the blocks of the overview that hold scanned pixels."""
    regions = [region.cells(OUTLINE_SHRINK) for region in slide.regions]
    blocks = slide.extent.cells(OUTLINE_SHRINK).blocks(OUTLINE_BLOCK)
    return [block for block in blocks if any(map(block.overlaps, regions))]


def _measure_exposure(view: View) -> Exposure:
    """Measure glass and stain on patches spread evenly over the scanned regions."""
    ends = np.cumsum([math.prod(region.shape) for region in view.regions])
    patches: dict[tuple[int, Box], np.ndarray] = {}
    for count in EXPOSURE_PATCHES:
        for x, y, share in np.arange(1, count + 1)[:, None] * np.sqrt([2, 3, 7]) % 1:
            index = int(np.searchsorted(ends, share * ends[-1], side="right"))
            extent = Box.of_shape(view.regions[index].shape)
            box = Box(0, 0, 1, 1).shift(int(x * extent.width), int(y * extent.height)).align(EXPOSURE_PATCH_SIZE)
            if (index, box) not in patches:
                squares = sample_squares(view.read_region(index, box.clip(extent)))
                patches[index, box] = squares[~quality.is_dark(squares, Exposure()).all(axis=1)]  # marker and fill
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
    stained = tissue.stained_mask(rgba, slide.exposure.density) & scanned
    runs.fill(stained, marks, False, left=0, top=0, scale=1)
    clear = (green > CLEAR_GREEN) & scanned
    fat = quality.fat_runs(clear)
    blurred = runs.enlarge(runs.find_runs(quality.blurred_cells(green, stained)), quality.BLUR_CELL)
    flaws = {Quality.MARK: marks, Quality.FAT: fat, Quality.BLUR: blurred}
    sample = rgba[inner.slices][::4, ::4][stained[inner.slices][::4, ::4]]
    return BlockOverview(
        stained=runs.find_runs(stained[inner.slices], block.left, block.top),
        unscanned=runs.find_runs(~scanned[inner.slices], block.left, block.top),
        flaws={kind: runs.shift(runs.crop(found, inner), haloed.left, haloed.top) for kind, found in flaws.items()},
        he_pixels=16 * int((sample[:, 2] > DARKEST_BLUE).sum()),
        black_pixels=runs.area(runs.crop(black, inner)),
        clear_pixels=16 * int(clear[inner.slices][::4, ::4].sum()),
        hue_sums=hues.hue_sums(sample),
    )


def join_overviews(slide: SlideInfo, overviews: list[BlockOverview]) -> Survey:
    """Outline the section and measure its stain. Raise SlideError if the slide is not usable H&E."""
    extent, coarse = slide.extent.cells(OUTLINE_SHRINK), slide.frame.coarser(OUTLINE_SHRINK)
    flaws = {kind: runs.unite([overview.flaws[kind] for overview in overviews]) for kind in overviews[0].flaws}
    marks = flaws[Quality.MARK]
    stained = runs.unite([flaws[Quality.FAT], *(overview.stained for overview in overviews)])
    unscanned = runs.unite([overview.unscanned for overview in overviews])
    near_marks = _near(marks, extent, coarse.mpp[0], bridged_um=0, reach=MARK_RIM_CELLS)
    section = runs.subtract(
        tissue.section_mask(runs.subtract(stained, unscanned), unscanned, extent, coarse.pixel_mm2, near_marks), marks
    )
    flaws = {kind: runs.intersect(found, section) for kind, found in flaws.items()}
    if len(marks):  # those that cross the section or line it, without those on bare glass
        flaws[Quality.MARK] = runs.intersect(marks, _near(section, extent, coarse.mpp[0], WIDEST_MARK_UM, reach=1))
    _require_usable(slide, overviews, section, flaws)
    patches = _spread_patches(section)
    with slide.version.view(slide.frame) as view:  # at full resolution, because a coarse level has less contrast
        stain = stain_of((_read_section(view, section, patch) for patch in patches), slide.exposure.glass)
        overview = View(view.slide, coarse)
        thresholds = lumina.find_thresholds(overview.read(patch.cells(OUTLINE_SHRINK)) for patch in patches)
    return Survey(slide, tissue=section, stain=stain, thresholds=thresholds, flaws=flaws)


def _read_section(view: View, section: Runs, box: LabelBox) -> np.ndarray:
    """Read RGBA that is transparent beside the section. A model's white is that of the lumens, as in its training."""
    rgba = view.read(box)
    inside = runs.to_mask(section, box.cells(OUTLINE_SHRINK))
    rgba[..., 3] *= inside.repeat(OUTLINE_SHRINK, axis=0).repeat(OUTLINE_SHRINK, axis=1)
    return rgba


def _require_usable(
    slide: SlideInfo, overviews: list[BlockOverview], section: Runs, flaws: dict[Quality, Runs]
) -> None:
    """Raise SlideError if a slide is not H&E, or if most of its section is hidden or blurred."""
    he, black, clear = np.sum([(each.he_pixels, each.black_pixels, each.clear_pixels) for each in overviews], axis=0)
    hue_sums = np.sum([each.hue_sums for each in overviews], axis=0)
    foreign = sum(runs.area(each.flaws[Quality.MARK]) for each in overviews)
    scanned = sum(math.prod(region.shape) for region in slide.regions) / OUTLINE_SHRINK**2
    if clear <= LEAST_CLEAR_SHARE * (scanned - black):  # the black is no fill around glass, but a dark field
        foreign += black
    path = slide.version.path
    if foreign > max(5 * he, 0.02 * scanned) or runs.area(flaws[Quality.MARK]) > runs.area(section):
        raise SlideError(f"{path} is mostly dark, gray or of another color than H&E. {NOT_HE}")
    if len(section) and hues.lacks_eosin(hue_sums):
        raise SlideError(f"{path} has no eosin, like an immunostain. {NOT_HE}")
    if len(section) and hues.has_swapped_channels(hue_sums):
        raise SlideError(f"{path} has red and blue exchanged, or is not H&E. Convert it again, as RGB, or take it out.")
    if 2 * runs.area(flaws[Quality.BLUR]) > runs.area(section):
        raise SlideError(f"{path} is mostly out of focus. Check its pixel size, or scan it again.")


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
    """Choose squares that are spread evenly over the tissue."""
    if not len(section):
        return []
    ends = np.cumsum(runs.lengths(section))
    spots = ((np.arange(1, STAIN_PATCHES + 1) * (math.sqrt(5) - 1) / 2) % 1 * ends[-1]).astype(np.int64)
    holders = np.searchsorted(ends, spots, side="right")
    points = np.column_stack([section[holders, 2] - (ends[holders] - spots), section[holders, 0]])
    cells = np.unique(points * OUTLINE_SHRINK // STAIN_PATCH_SIZE, axis=0).tolist()
    return [Box(x, y, x + 1, y + 1).times(STAIN_PATCH_SIZE) for x, y in cells]
