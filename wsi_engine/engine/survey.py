"""The overview of a slide: its frame, where its tissue is, and how it is stained."""

import math
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from distributed import Client

from wsi_engine.errors import SlideError
from wsi_engine.imaging import lumina, runs, tissue
from wsi_engine.imaging.boxes import Box, read_mirrored
from wsi_engine.imaging.stains import Stain, measure_stain, sample_colors
from wsi_engine.results.store import OUTLINE_BLOCK, OUTLINE_SHRINK
from wsi_engine.slides.find import fingerprint
from wsi_engine.slides.handles import SlideVersion
from wsi_engine.slides.view import Frame, View

LARGEST_SCAN_MM2 = 10_000  # a 2 × 3 inch whole-mount slide has 3,900
GLASS_PATCHES, GLASS_PATCH_SIZE = 25, 64
STAIN_PATCHES, STAIN_PATCH_SIZE = 128, 256
GLASS_GRAY = 170  # glass is brighter than this
DARKEST_BLUE = 30  # both stains let blue through; the black of a fluorescence scan has none
NOT_HE = "Only brightfield H&E can be measured: take it out of the folder."


class Opened(NamedTuple):
    version: SlideVersion
    fingerprint: str
    frame: Frame
    extent: Box
    regions: list[Box]
    glass: tissue.Glass
    origins: dict[str, tuple[int, int]]


class Survey(NamedTuple):
    slide: Opened
    tissue: np.ndarray  # runs, OUTLINE_SHRINK times coarser than the frame
    stain: Stain
    thresholds: lumina.Thresholds

    def tissue_bounds(self, box: Box) -> Box:
        """The smallest box around the tissue in a box of the frame. It is empty on glass."""
        return runs.bounds(runs.crop(self.tissue, box.cells(OUTLINE_SHRINK))).times(OUTLINE_SHRINK).clip(box)

    def tiles(self, size: int) -> int:
        """How many tiles hold tissue."""
        return int(runs.coarsen(self.tissue, size // OUTLINE_SHRINK, self.slide.extent.cells(size)).sum())


class BlockOverview(NamedTuple):
    stained: np.ndarray
    unscanned: np.ndarray
    he_pixels: int
    foreign_pixels: int  # neither glass nor H&E


def survey_slide(client: Client, path: Path, model_mpp: float, fallback_mpp: float | None) -> Survey:
    slide: Opened = client.submit(open_slide, path, model_mpp, fallback_mpp, pure=False).result()
    coarse_regions = [region.cells(OUTLINE_SHRINK) for region in slide.regions]
    blocks = list(slide.extent.cells(OUTLINE_SHRINK).blocks(OUTLINE_BLOCK))
    scanned = [block for block in blocks if any(map(block.overlaps, coarse_regions))]
    overviews = client.map(overview_block, scanned, slide=slide, pure=False)
    return client.submit(join_overviews, slide, overviews, pure=False).result()


def open_slide(path: Path, model_mpp: float, fallback_mpp: float | None) -> Opened:
    version = SlideVersion.of(path)
    frame = Frame.near(model_mpp, version.open().pixel_size(fallback_mpp))
    with version.view(frame) as view:
        area = math.prod(view.extent.shape) * frame.pixel_mm2
        if area > LARGEST_SCAN_MM2:
            raise SlideError(
                f"{path} would cover {area:,.0f} mm², and the limit is {LARGEST_SCAN_MM2:,}. Check its pixel size."
            )
        glass = _measure_glass(View(view.slide, frame.coarser(OUTLINE_SHRINK)))
        return Opened(version, fingerprint(path), frame, view.extent, view.regions, glass, view.slide.origins)


def _measure_glass(view: View) -> tissue.Glass:
    """From patches on an even grid over each region."""
    side, squares = math.isqrt(GLASS_PATCHES), []
    for index, region in enumerate(view.regions):
        extent = Box.of_shape(region.shape)
        xs, ys = (np.linspace(0, size - 1, side).astype(int) // GLASS_PATCH_SIZE for size in region.shape[::-1])
        for x, y in sorted({(int(x), int(y)) for x in xs for y in ys}):
            patch = Box(x, y, x + 1, y + 1).times(GLASS_PATCH_SIZE)
            rgba = read_mirrored(partial(view.read_region, index), extent, patch)
            squares.append(rgba.reshape(GLASS_PATCH_SIZE // 8, 8, -1, 8, 4).swapaxes(1, 2).reshape(-1, 64, 4))
    return tissue.measure_glass(np.concatenate(squares))


def overview_block(block: Box, slide: Opened) -> BlockOverview:
    block = block.clip(slide.extent.cells(OUTLINE_SHRINK))
    haloed = block.grow(tissue.REACH)
    with slide.version.view(slide.frame.coarser(OUTLINE_SHRINK)) as view:
        rgba = view.read(haloed)
    inner = block.relative_to(haloed).slices
    scanned = rgba[inner][..., 3] > 127
    stained = tissue.stained_mask(rgba, slide.glass)[inner] & scanned
    _, green, blue, _ = rgba[inner][::4, ::4].transpose(2, 0, 1)
    is_he = stained[::4, ::4] & (blue > DARKEST_BLUE)
    return BlockOverview(
        runs.find_runs(stained, block.left, block.top),
        runs.find_runs(~scanned, block.left, block.top),
        16 * int(is_he.sum()),
        16 * int(((green < GLASS_GRAY) & ~is_he).sum()),
    )


def join_overviews(slide: Opened, overviews: list[BlockOverview]) -> Survey:
    stained = runs.unite([overview.stained for overview in overviews])
    extent, coarse = slide.extent.cells(OUTLINE_SHRINK), slide.frame.coarser(OUTLINE_SHRINK)
    foreign = sum(overview.foreign_pixels for overview in overviews)
    scanned = sum(math.prod(region.shape) for region in slide.regions) / OUTLINE_SHRINK**2
    if foreign > max(sum(overview.he_pixels for overview in overviews), 0.02 * scanned):
        raise SlideError(f"{slide.version.path} is mostly dark, gray or of another color than H&E. {NOT_HE}")
    unscanned = runs.unite([overview.unscanned for overview in overviews])
    section = tissue.section_mask(stained, unscanned, extent, coarse.pixel_mm2)
    patches = _spread_patches(section)
    with slide.version.view(slide.frame) as view:  # at full resolution, because a coarse level has less contrast
        colors = [sample_colors(view.read(patch)) for patch in patches]
        overview = View(view.slide, coarse)
        thresholds = lumina.find_thresholds(overview.read(patch.cells(OUTLINE_SHRINK)) for patch in patches)
    return Survey(slide, section, measure_stain(np.concatenate([np.empty((0, 4), np.uint8), *colors])), thresholds)


def _spread_patches(section: np.ndarray) -> list[Box]:
    """Squares of the frame, spread evenly over the tissue."""
    if not len(section):
        return []
    ends = np.cumsum(runs.lengths(section))
    spots = ((np.arange(1, STAIN_PATCHES + 1) * (math.sqrt(5) - 1) / 2) % 1 * ends[-1]).astype(np.int64)
    holders = np.searchsorted(ends, spots, side="right")
    points = np.column_stack([section[holders, 2] - (ends[holders] - spots), section[holders, 0]])
    cells = np.unique(points * OUTLINE_SHRINK // STAIN_PATCH_SIZE, axis=0).tolist()
    return [Box(x, y, x + 1, y + 1).times(STAIN_PATCH_SIZE) for x, y in cells]
