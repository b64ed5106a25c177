"""What HPCToolkit's names of metrics mean."""

import re
from dataclasses import dataclass

from timeloom.formats.foreign.reading.figures import UNITS

_STATISTIC = re.compile(r":(Sum|Mean|StdDev|CfVar|Min|Max|%CfVar|Sources?|NumSrc)(-?accum2?)?$")
_THREAD = re.compile(r"\.?\[([0-9]{1,9}),([0-9]{1,9})\]$")


def unit_of(name: str, declared: str = "") -> tuple[str, int]:
    """A unit is declared, or else stands in the name: `CPUTIME (usec)`."""
    if declared and declared.lower() not in ("events", "samples"):
        return UNITS.get(declared.lower(), (declared, 1))
    for word in re.findall(r"\((\w+)\)", name):
        if word.lower() in UNITS:
            return UNITS[word.lower()]
    return ("bytes", 1) if re.search(r"\bBytes\b", name) else ("count", 1)


@dataclass(frozen=True)
class Column:
    """One `Metric` or `MetricDB` of an experiment, such as `cycles:Sum (E)` or `cycles.[3,0] (I)`."""

    name: str
    inclusive: bool
    additive: bool  # A mean or an extreme over threads is not.
    thread: tuple[int, int] | None  # Rank and thread; None for the sum of all.

    @staticmethod
    def named(name: str, kind: str) -> "Column":
        inclusive = kind == "inclusive" or name.endswith("(I)")
        name = name.removesuffix("(I)").removesuffix("(E)").rstrip()
        if statistic := _STATISTIC.search(name):
            name = name[: statistic.start()]
        if thread := _THREAD.search(name):
            name = name[: thread.start()]
        additive = not statistic or statistic[0] == ":Sum"
        return Column(name, inclusive, additive, (int(thread[1]), int(thread[2])) if thread else None)
