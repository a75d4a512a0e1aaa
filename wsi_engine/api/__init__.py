"""The Python functions beside `run` and `report`. Users import them from `wsi_engine`."""
