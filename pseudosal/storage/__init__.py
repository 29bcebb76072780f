"""Zarr stores and their schema, and reading and writing of images and other files."""
