"""Stage execution: shards on Dask, device selection, resuming and row reuse."""
