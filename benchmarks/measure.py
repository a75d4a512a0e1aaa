"""Timing a command, and OpenSlide's bare read of a slide."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import openslide
import psutil

from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.pixels import magenta
from wsi_engine.slides.slide import Slide

TILE = 1200


class Cost(NamedTuple):
    seconds: float
    gigabytes: float  # the peak of all processes' resident memory together
    largest_mb: int  # that of the largest process


def command_cost(*arguments, program=(sys.executable, "-m", "wsi_engine")):
    start, peak, largest = time.perf_counter(), 0, 0
    process = psutil.Popen(
        [*program, *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess, subprocess.TimeoutExpired, psutil.TimeoutExpired):
            sizes = [each.memory_info().rss for each in [process, *process.children(recursive=True)]]
            peak, largest = max(peak, sum(sizes)), max(largest, *sizes)
            process.wait(0.25)
    if process.returncode:
        raise SystemExit(f"{program[-1]} {' '.join(map(str, arguments))} failed.")
    return Cost(time.perf_counter() - start, peak / 1e9, largest // 2**20)


def bare_read_seconds(path):
    """Two threads reading the tissue tiles at level 0, and nothing else."""
    bounds, handle = Slide(path).bounds, openslide.OpenSlide(path)
    level = handle.get_best_level_for_downsample(17)
    side = round(TILE / handle.level_downsamples[level])
    tiles = [tile.shift(*bounds[:2]).clip(bounds) for tile in Box.of_shape(bounds.shape).blocks(TILE)]
    tiles = [
        tile
        for tile in tiles
        if (magenta(np.asarray(handle.read_region(tile[:2], level, (side, side)))) > 10).mean() > 0.1
    ]
    start = time.perf_counter()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda tile: handle.read_region(tile[:2], 0, (tile.width, tile.height)).size, tiles))
    return time.perf_counter() - start
