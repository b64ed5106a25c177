"""How a region is shown: its short name and its colour."""

import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from timeloom.formats.base.arrays import Flags
from timeloom.formats.base.names import short_name
from timeloom.formats.model import Region, RegionKind

COLOURS = 12  # The style sheet defines --region-0 and so on, and a grey one after them.
FIRST_KIND = 25  # From there on it has one for each TimeKind.


@lru_cache(maxsize=1 << 16)
def label(region: Region) -> tuple[str, int]:
    """The colour follows from the name alone, so a function keeps it in every trace."""
    if region.kind == RegionKind.ARTIFICIAL:
        return region.name, COLOURS
    return short_name(region.name), zlib.crc32(region.name.encode(errors="replace")) % COLOURS


def holding(regions: Sequence[Region], indices: Iterable[int], text: str) -> Flags:
    """Whether each has a text in its name, in full or as it is shown, whatever the case."""
    text = text.casefold()
    whole = "…" not in text and "(" not in text and "::" not in text  # Then its short name has no more.
    found = (
        text in region.name.casefold() or (not whole and text in label(region)[0].casefold())
        for region in map(regions.__getitem__, indices)
    )
    return np.fromiter(found, np.bool_)
