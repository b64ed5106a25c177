"""The Python API. Its names are published by `timeloom` itself."""
