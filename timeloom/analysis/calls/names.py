"""Which logged functions a name or a pattern means."""

import difflib
import re

import numpy as np

from timeloom.analysis.advice import how_to_log_calls
from timeloom.formats.base.arrays import Flags
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.names import plain_name, short_name
from timeloom.formats.filters import load_filter
from timeloom.formats.model import Region, RegionKind
from timeloom.formats.query.trace import Trace

_WILD = re.compile(r"[*?\[]")


def spellings(region: Region) -> tuple[tuple[str, ...], ...]:
    """What a user may type for a region, from the most exact on."""
    plain = plain_name(region.name)
    return (
        (region.name, region.symbol),
        (plain, short_name(region.name)),
        (plain.replace("::", ".").split(".")[-1],),
    )


def _fitting(trace: Trace, pattern: str) -> Flags:
    """As for `--include`. What stands for no code, such as [suspended], fits no pattern."""
    rules = load_filter(include=[pattern])
    return np.array([r.kind != RegionKind.ARTIFICIAL and rules.insists_on(r) for r in trace.regions])


def regions_named(trace: Trace, name: str) -> tuple[str, Flags]:
    """The logged regions that `name` means, and their full name, or the pattern if they have several.

    A function's own name comes first, so `operator*` is a pattern only where no function is called that.
    """
    logged = [trace.regions[index] for index in np.flatnonzero(trace.logged).tolist()]
    spelled = [spellings(region) for region in logged]
    for level in range(3):
        found = sorted(
            {r.name for r, words in zip(logged, spelled, strict=True) if name and name in words[level]}
        )
        if len(found) == 1:
            return found[0], np.array([region.name == found[0] for region in trace.regions])
        if found:
            raise TimeloomError(f"{name!r} could mean several functions. Name one: {'; '.join(found[:8])}.")
    sampled = bool(name) and any(name in words for region in trace.regions for words in spellings(region))
    if _WILD.search(name) and not sampled:
        fitting = _fitting(trace, name)
        if names := {trace.regions[index].name for index in np.flatnonzero(fitting & trace.logged).tolist()}:
            return name if len(names) > 1 else names.pop(), fitting & trace.logged
        sampled = bool(fitting.any())
    if sampled:
        raise TimeloomError(
            f"{trace.path} logs no calls of {name!r}, and samples cannot tell one call from the next. "
            + how_to_log_calls(trace)
        )
    near = difflib.get_close_matches(name, {words[1][0] for words in spelled})
    remedy = f"Did you mean {' or '.join(near)}?" if near else "`timeloom profile` lists its functions."
    raise TimeloomError(f"{trace.path} has no function {name!r}. {remedy}")
