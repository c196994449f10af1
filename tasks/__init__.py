"""The stages of a study, as plain functions; on Dask where they touch the pool."""
