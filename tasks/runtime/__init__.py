"""What the stages run on: Dask, guarded processes, progress bars and the study's lock."""
