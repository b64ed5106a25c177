"""HPCToolkit's flat PROFILE XML: values by load module, file, procedure and line."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import cast

from timeloom.formats.base.errors import DamagedError
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.hpctoolkit.metrics import unit_of
from timeloom.formats.foreign.reading.figures import BAD_FIGURES, figure, is_fraction, scale_for, whole
from timeloom.formats.foreign.reading.notices import INCOMPLETE, INCOMPLETE_NOTE, ROUNDED
from timeloom.formats.foreign.reading.regions import region_named
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.foreign.reading.xml_stream import Element, elements, has_root
from timeloom.formats.model import NONE, UNKNOWN, Basis, Location, Metric, Region, RegionKind

_ROOT = "PROFILE"
_SCOPES = ("LM", "F", "P", "S")
# The header of our own exports says this of each metric.
_BASIS = re.compile(r"Metric (\w+) is (exact|sampled|estimated)\.")


def recognises(source: Source) -> bool:
    return has_root(source, _ROOT)


@dataclass(frozen=True)
class _Scope:
    module: str = ""
    file: str = ""
    procedure: Region | None = None
    line: int = 0

    def entered(self, element: Element) -> "_Scope":
        name = element.get("n")
        if element.tag == "LM":
            return _Scope(name)
        if element.tag == "F":
            return replace(self, file=name)
        if element.tag == "S":
            return replace(self, line=whole(element.get("b")))
        name = name or UNKNOWN.name
        ours = name.startswith("[") and name.endswith("]") and not self.module
        kind = RegionKind.ARTIFICIAL if ours else RegionKind.NATIVE
        region = region_named(name, self.module, self.file, whole(element.get("b")), kind)
        return replace(self, procedure=replace(region, symbol=element.get("ln") or region.symbol), line=0)


@dataclass
class _Column:
    name: str
    units: str
    period: int
    values: dict[tuple[int, int], Decimal] = field(default_factory=lambda: defaultdict(Decimal))


def _add(builder: Builder, thread: int, column: _Column, basis: Basis) -> None:
    unit, factor = unit_of(column.name, column.units)
    figures = [value * factor for value in column.values.values()]
    scale = 1 if unit == "ns" else scale_for(figures)
    name, copies = column.name, 1
    while any(known.name == name for known in builder.metrics):
        copies += 1
        name = f"{column.name} {copies}"
    metric = builder.metric(Metric(name, unit, basis, "functions", scale))
    builder.note(ROUNDED, sum(is_fraction(value * scale) for value in figures))
    if not figures:
        return
    values = [round(value * scale) for value in figures]
    regions, locations = zip(*column.values, strict=True)
    counts = [value / max(1, column.period) for value in column.values.values()]
    samples = list(map(int, counts)) if column.period > 1 and not any(map(is_fraction, counts)) else None
    builder.add_function_totals(thread, metric, regions, values, samples=samples)
    if any(location != NONE for location in locations):
        builder.add_place_totals(thread, metric, regions, locations, values, samples)


def read(source: Source, builder: Builder) -> None:
    builder.drop_timeline()
    columns: dict[str, _Column] = {}
    bases: dict[str, str] = {}
    procedures: dict[Region, Region] = {}
    scopes = [_Scope()]
    for opening, element in elements(source, builder, _ROOT):
        tag, scope = element.tag, scopes[-1]
        if not opening:
            if tag in _SCOPES:
                scopes.pop()
            elif tag == "PROFILEHDR":
                bases = dict(_BASIS.findall(element.text))
                builder.note(INCOMPLETE, INCOMPLETE_NOTE in element.text)
        elif tag in _SCOPES:
            scopes.append(scope.entered(element))
        elif tag == "M":
            column, value = columns.get(element.get("n")), figure(element.get("v"))
            if column is None or value is None:
                builder.note(BAD_FIGURES)
                continue
            region = scope.procedure or replace(UNKNOWN, module=scope.module, file=scope.file)
            if not bases:  # hpcprof opens a procedure again for each stretch of its lines.
                region = procedures.setdefault(replace(region, line=0), region)
            location = builder.location(Location(0, scope.file, scope.line)) if scope.line else NONE
            column.values[builder.region(region), location] += value
        elif tag == "METRIC":
            key = element.get("shortName")
            name = element.get("displayName") or element.get("nativeName") or key
            columns.setdefault(key, _Column(name, element.get("units"), whole(element.get("period"), 1)))
        elif tag == "TARGET" and element.get("name"):
            builder.run.command = [element.get("name")]
    if not columns:
        raise DamagedError(f"{source.path} defines no METRIC. Write it again with the tool that made it.")
    thread = builder.thread("", 0, 0)
    for key, column in columns.items():
        _add(builder, thread, column, cast(Basis, bases.get(key, "sampled")))
