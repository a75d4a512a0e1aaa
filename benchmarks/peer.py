"""HistomicsTK's color threshold count on two workers. It runs in an environment of its own; see docs/speed.md."""

import sys

from distributed import Client
from histomicstk.segmentation import positive_pixel_count

if __name__ == "__main__":
    private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, **private):
        purple = positive_pixel_count.Parameters(0.8, 0.2, 0.05, 0.95, 0.65, 0.35, 0.05)
        print(positive_pixel_count.count_slide(sys.argv[1], purple, tile_grouping=32))
