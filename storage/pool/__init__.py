"""The stored pool: blocks of values in Zarr, and its cells as they were written."""
