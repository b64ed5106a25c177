"""The statistics of Python's pstats module."""
