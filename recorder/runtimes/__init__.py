"""Collecting the names that runtimes give to the code that they generate."""
