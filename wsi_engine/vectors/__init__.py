"""Polygons and the files that hold them."""
