"""The ranks that a job lacks."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from timeloom.formats.base.names import some


def gaps_among(present: Iterable[int], size: int) -> list[range]:
    edges = [-1, *sorted({rank for rank in present if 0 <= rank < size}), size]
    return [range(low + 1, high) for low, high in pairwise(edges) if high > low + 1]


def which_ranks(gaps: Sequence[range], size: int, at_least: bool) -> str:
    """As in `ranks 1, 4-7 of 8`."""
    spans = some([str(gap[0]) if gap[0] == gap[-1] else f"{gap[0]}-{gap[-1]}" for gap in gaps])
    return f"rank{'s' if gaps[1:] or gaps[0][1:] else ''} {spans} of {'at least ' * at_least}{size:,}"
