"""The Zarr store: the only code that knows the format."""
