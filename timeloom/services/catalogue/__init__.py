"""The catalogue of runs."""
