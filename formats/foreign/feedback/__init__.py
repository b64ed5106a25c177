"""Profiles from which a compiler or a binary optimiser makes a faster program."""
