"""What is the same in two builds: functions and modules by their stable names, and the shared metrics."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.fortran import scoped_name
from timeloom.formats.model import Metric
from timeloom.formats.query.selection import Renaming, Selection
from timeloom.formats.query.trace import Trace

_CLONES = r"(?:\.(?:cold|part|isra|constprop|lto_priv|localalias|llvm|__uniq|specialized)(?:\.\d+)*)+"
_UNSTABLE = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=.)'\d+$", ""),  # Callgrind's depth of recursion.
        (rf" \[clone {_CLONES}\]| \({_CLONES}\)", ""),
        (rf"(?<=.){_CLONES}$", ""),
        (r"::h[0-9a-f]{16}$", ""),  # Rust's hash.
        (r"(\._omp_fn\.\d+| \[OpenMP .*\])$", " [OpenMP]"),
        (r"(^|\+| at )0x[0-9a-fA-F]+\b", r"\g<1>0x…"),
        (r"(\.(?i:[ch](?:c|h|pp|xx)?|cu|f\d*|py|pyx|[cm]?js|ts|go|rs|rb|java|jl))(?::\d+)+\b", r"\1"),
    )
]
_VERSION = re.compile(r"(?:-[0-9][0-9.]*)?\.so(?:\.\d+)*$")


@lru_cache(maxsize=1 << 16)
def stable_name(name: str) -> str:
    """A function's name without what a rebuild changes: clone suffixes, addresses and line numbers."""
    for pattern, replacement in _UNSTABLE:
        name = pattern.sub(replacement, name)
    return scoped_name(name) or name


def stable_module(name: str) -> str:
    """A library's name without its version."""
    return _VERSION.sub(".so", name)


def matched(
    trace: Trace, selection: Selection, name_of: Callable[[str], str] = stable_name
) -> tuple[Selection, dict[int, str]]:
    """The selection in which functions of one stable name share a row, and that name by the row's region.

    The regions keep their own names, because one that is renamed no longer folds into its caller.
    """
    regions, firsts = selection.regions(trace), dict[str, int]()
    rows = [firsts.setdefault(name_of(region.name), index) for index, region in enumerate(regions)]
    if len(firsts) < len(regions):
        selection = replace(selection, renaming=Renaming(regions, np.array(rows, np.int64)))
    return selection, {index: name for name, index in firsts.items()}


def shared_metrics(runs: Sequence[Trace]) -> dict[str, Metric]:
    """Those that every run has in one unit, in the first run's order."""
    shared = set.intersection(*({(m.name, m.unit) for m in run.metrics} for run in runs))
    return {m.name: m for m in runs[0].metrics if (m.name, m.unit) in shared}


def _listing(runs: Sequence[Trace]) -> str:
    metrics = ", ".join(f"{metric.name} ({metric.unit})" for metric in shared_metrics(runs).values())
    return f"{runs[0].path} has {metrics or 'none'}"


def comparable_metric(base: Sequence[Trace], new: Sequence[Trace], wanted: str | None = None) -> Metric:
    """`wanted`, or else the default of either side, or else the first that all runs have."""
    shared = shared_metrics([*new, *base])
    defaults = [metric.name for metric in (new[0].default_metric, base[0].default_metric) if metric]
    for name in [*defaults, *shared] if wanted is None else [wanted]:
        if name in shared:
            return shared[name]
    problem = "have no metric in common" if wanted is None else f"do not both have the metric {wanted!r}"
    remedy = "Choose one that both have" if shared else "Measure both in the same way"
    raise TimeloomError(f"the two sides {problem}: {_listing(base)}; {_listing(new)}. {remedy}.")
