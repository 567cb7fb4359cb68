"""Spreads a search over a Dask cluster. Each task runs ortstress's own supervised workers."""
