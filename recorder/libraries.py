"""Where the compiled parts of the package are."""

from timeloom.formats.base.libraries import compiled, library

__all__ = ["compiled", "library"]
