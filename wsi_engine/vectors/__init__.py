"""Polygons from masks, and GeoJSON."""
