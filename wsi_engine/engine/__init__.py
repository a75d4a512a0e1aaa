"""The dask graph of a slide, and the cluster that runs it."""
