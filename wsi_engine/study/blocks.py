"""A case's blocks, ranked for choosing tissue."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from wsi_engine.study.rows import StudySlide


class Block(NamedTuple):
    name: str
    tumor_mm2: float  # on one section
    tumor_percent: float
    richest: StudySlide  # its level with the most tumor


def rank_blocks(slides: Sequence[StudySlide]) -> list[Block]:
    """Return the blocks that hold tumor, most first. A slide without a block's name stands for its own."""
    levels = defaultdict(list)
    for slide in slides:
        if slide.counts and slide.measures:
            levels[slide.block.casefold() or (slide.key, slide.slide)].append((slide, slide.measures))
    blocks = []
    for own in levels.values():
        if tumor := sum(slide.weight * measures.tumor_mm2 for slide, measures in own):
            tissue = sum(slide.weight * measures.tissue_mm2 for slide, measures in own)
            richest, _ = max(own, key=lambda level: level[1].tumor_mm2 / level[0].sections)
            blocks.append(Block(richest.block or richest.slide, tumor, 100 * tumor / tissue, richest))
    return sorted(blocks, key=lambda block: -block.tumor_mm2)
