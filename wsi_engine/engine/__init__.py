"""Running the stages on dask: the cluster, checkpoints, task graphs and the stream of slides."""
