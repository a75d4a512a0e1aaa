"""The science of one slide, block by block. Nothing here knows of dask."""
