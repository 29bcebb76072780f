"""Pure array functions, with no dependency on files, PyTorch or Dask."""
