"""The frames that coordinates are counted in. A box's annotation says which one it has.

All have x to the right and y down. docs/design.md draws them.
"""

from typing import TypeAlias

from wsi_engine.imaging.boxes import Box

ScanBox: TypeAlias = Box  # the scanner's full-resolution pixels, from the corner of the slide's bounds
LabelBox: TypeAlias = Box  # pixels of the model's size, 0.5 µm for the bundled ones, from the same corner
RegionBox: TypeAlias = Box  # those pixels, from the corner of one scanned region or image
OutlineBox: TypeAlias = Box  # pixels of the tissue mask and the outlines, four times coarser than a LabelBox
CellBox: TypeAlias = Box  # cells of one of a model's descriptor grids, from the corner of a region
LatticeBox: TypeAlias = Box  # points that have probabilities; point (i, j) lies on pixel (i, j) × the lattice step
