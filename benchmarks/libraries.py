"""What the project's own chunk I/O and contour tracer gain over zarr's and contourpy's, as shares of a whole run.

python -m benchmarks.libraries SLIDE

Every call is made both ways, on one thread, and timed in processor seconds. Code that gains under 5% should go.
"""

import argparse
import functools
import tempfile
import time
from collections import Counter

import contourpy
import numpy as np
import shapely
import zarr
from distributed import Client

import wsi_engine
from wsi_engine.imaging.boxes import Box
from wsi_engine.results.chunks import ChunkedImage
from wsi_engine.vectors import outlines
from wsi_engine.vectors.simplify import needed_points

LOOPBACK = {"host": "127.0.0.1", "protocol": "tcp"}
seconds = Counter()


def timed(name, function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    seconds[name] += time.process_time() - start
    return result


def both_ways(name, own, library):
    def call(*arguments):
        timed(f"{name}, library", library, *arguments)
        return timed(name, own, *arguments)

    return call


def twin(image):
    """The same array under zarr's care. Making it is not timed."""
    if image.files.path not in twins:
        start, group = time.process_time(), zarr.open_group(tempfile.mkdtemp(dir=scratch), zarr_format=2)
        image.declare(group, "twin", "yxc"[: len(image.shape)])
        twins[image.files.path] = group["twin"]
        seconds["chunks, library"] -= time.process_time() - start
        seconds["set-up"] += time.process_time() - start
    return twins[image.files.path]


def zarr_read(image, box=None):
    box = box or image.extent
    values, inside = np.zeros((*box.shape, *image.shape[2:]), image.dtype), box.clip(image.extent)
    if not inside.is_empty:
        part = twin(image)[:, *inside.slices].transpose(1, 2, 0) if image.channels_first else twin(image)[inside.slices]
        values[inside.relative_to(box).slices] = part
    return values


def zarr_write(image, box, values):
    inside = box.clip(image.extent)
    part = values[inside.relative_to(box).slices]
    if image.channels_first:
        twin(image)[:, *inside.slices] = part.transpose(2, 0, 1)
    else:
        twin(image)[inside.slices] = part


@functools.lru_cache(maxsize=1)
def pixel_grid(shape):
    return np.indices(shape, float)[::-1]


def contourpy_trace(mask, _):
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if len(rows):
        used = Box(columns[0], rows[0], columns[-1] + 1, rows[-1] + 1).grow(1).clip(Box.of_shape(mask.shape))
        generator = contourpy.contour_generator(
            *pixel_grid(used.shape), mask[used.slices], fill_type="ChunkCombinedOffsetOffset"
        )
        points, rings, shells = (np.asarray(chunks[0]) for chunks in generator.filled(0.5, 2))
        kept = needed_points(points, rings, used.width, used.height)
        offsets = np.append(0, np.cumsum(kept))[rings], shells.astype(np.int64)
        shapely.from_ragged_array(shapely.GeometryType.POLYGON, points[kept], offsets)


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("slide")
options, twins = parser.parse_args(), {}

ChunkedImage.read = both_ways("chunks", ChunkedImage.read, zarr_read)
ChunkedImage.write = both_ways("chunks", ChunkedImage.write, zarr_write)
outlines.trace = both_ways("tracer", outlines.trace, contourpy_trace)
with (
    tempfile.TemporaryDirectory() as scratch,
    Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None, **LOOPBACK) as client,
):
    for index, model in enumerate(("fast", "texture", "fast", "network")):  # the first loads the kernels
        seconds.clear()
        timed("run", functools.partial(wsi_engine.run, model=model, client=client), options.slide, f"{scratch}/{index}")
        whole = seconds["run"] - seconds["chunks, library"] - seconds["tracer, library"] - seconds["set-up"]
        gains = (f"{name} {(seconds[f'{name}, library'] - seconds[name]) / whole:.1%}" for name in ("chunks", "tracer"))
        if index:
            print(f"{model}, {whole:.1f} s; the libraries would add:", *gains)
