"""An estimate as tables for people, as JSON for scripts, and as a filter file."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from timeloom.analysis.forecast.density import SIZE_DOUBT
from timeloom.analysis.forecast.estimate import Estimate
from timeloom.analysis.forecast.forecast import Forecast
from timeloom.analysis.forecast.visits import TYPES
from timeloom.formats.base.arrays import Flags
from timeloom.formats.base.names import printable, short_name
from timeloom.formats.base.text import shell_words
from timeloom.formats.base.units import counted, format_size, format_time
from timeloom.formats.filters import Filter, escaped
from timeloom.formats.model import Region, RegionKind
from timeloom.viewer.reports.columns import UNKNOWN, Column, aligned, figures, shares
from timeloom.viewer.reports.request import THROTTLED, left_out

_DEFAULT_ROWS = 20


def _totals(forecast: Forecast) -> dict[str, Any]:
    keys = "events file_bytes otf2_bytes added_time temporary_bytes process_bytes process_otf2_bytes"
    return {key: getattr(forecast, key) for key in keys.split()} | {"added_time_range": forecast.added_range}


def _range(estimate: Estimate, key: str) -> list[int] | None:
    if not estimate.bounds:
        return None
    values = [getattr(forecast, key) for forecast in (estimate.final, *estimate.bounds)]
    doubt = SIZE_DOUBT * (key == "file_bytes")
    return [round(min(values) * (1 - doubt)), round(max(values) * (1 + doubt))]


def json_lines(estimate: Estimate, top: int | None) -> Iterator[str]:
    forecaster, final = estimate.forecaster, estimate.final
    visits, factor = forecaster.visits, forecaster.scale.length * forecaster.width
    rows = [
        {
            "name": visits.regions[region].name,
            "symbol": visits.regions[region].symbol or None,
            "type": visits.types[region],
            "calls": int(final.calls[region]),
            "exclusive": round(visits.exclusive[region] * factor) if visits.timed else None,
            "file_bytes": round(final.region_bytes[region]),
            "otf2_bytes": int(final.region_otf2_bytes[region]),
            "filtered": bool(final.dropped[region]),
            "throttled": bool(final.throttled[region]),
        }
        for region in estimate.order[: top or None]
    ]
    facts = _totals(final) | {
        "basis": "estimated",
        "compression": "measured" if estimate.measured else "modelled",
        "duration": round(forecaster.duration) if visits.timed else None,
        "events_range": _range(estimate, "events"),
        "file_bytes_range": _range(estimate, "file_bytes"),
        "everything": _totals(estimate.everything),
        "without_proposal": _totals(estimate.recorded),
        "added_time_rebuilt": estimate.rebuilt and estimate.rebuilt.added_time,
        "duration_rebuilt": estimate.rebuilt and round(estimate.rebuilt.duration),
        "targets_met": estimate.targets_met,
        "compiler_flags": estimate.hooks.flags if estimate.hooks else [],
    }
    yield json.dumps(facts | {"warnings": estimate.warnings, "rows": rows})


def _headline(estimate: Estimate) -> Iterator[str]:
    ways = {"everything logged": estimate.everything, "as record would": estimate.recorded}
    if estimate.filtered and estimate.proposed:
        ways["with the proposal"] = estimate.filtered
    if estimate.rebuilt:
        ways["and rebuilt"] = estimate.rebuilt
    titles = ["events", "file size", "temporary disk space", "largest process", "added time"]
    titles += ["  at least", "  at most", "slowdown"]
    columns = [Column("", [*titles, "Score-P's OTF2"], left=True)]
    for title, way in ways.items():
        sizes = map(format_size, (way.file_bytes, way.temporary_bytes, way.process_bytes))
        slowdown = f"{way.added_time / way.duration:,.1%}" if way.duration else UNKNOWN
        times = map(format_time, (way.added_time, *way.added_range))
        cells = [f"{way.events:,}", *sizes, *times, slowdown, format_size(way.otf2_bytes)]
        columns.append(Column(title, cells))
    return aligned(columns)


def _score(estimate: Estimate, rows: Sequence[tuple[str, str, Flags | list[int]]]) -> Iterator[str]:
    """Each row has its type, its name, and the regions that it sums."""
    forecaster, final = estimate.forecaster, estimate.final
    exclusive = forecaster.visits.exclusive * forecaster.scale.length * forecaster.width

    def sums(values: Any) -> list[int]:
        return [round(values[regions].sum()) for _, _, regions in rows]

    calls, times = sums(final.calls), sums(exclusive)
    marks = ["+" if final.dropped[r].all() else "*" if final.dropped[r].any() else "-" for _, _, r in rows]
    each = [format_time(time / count) if count else UNKNOWN for time, count in zip(times, calls, strict=True)]
    columns = [
        Column("flt", marks),
        Column("type", [row[0] for row in rows]),
        Column("bytes", figures(sums(estimate.everything.region_bytes), "bytes")),
        Column("recorded", figures(sums(final.region_bytes), "bytes")),
        Column("visits", figures(calls)),
        Column("time", figures(times, "ns")),
        Column("share", shares(times, round(exclusive.sum()))),
        Column("time/visit", each),
        Column("region", [row[1] for row in rows], left=True),
    ]
    if not forecaster.visits.timed:
        del columns[5:8]
    return aligned(columns[not final.dropped.any() :])


def _advice(estimate: Estimate, filter_file: Path | None) -> Iterator[str]:
    path, count = shell_words([filter_file or "FILE"]), counted(len(estimate.proposed), "function")
    if estimate.filtered or estimate.hooks:
        yield ""
    if estimate.proposed and filter_file:
        yield f"The proposal leaves out {count}. To record with it:"
        yield f"  timeloom record --filter {path} -- ..."
    elif estimate.proposed:
        yield f"The proposal leaves out {count}. Save it with --write-filter FILE."
    elif estimate.filtered:
        yield f"No function {'needs' if estimate.targets_met else 'is worth'} leaving out."
    if hooks := estimate.hooks:
        yield "To remove the hooks of what is left out too, rebuild with gcc:"
        yield f"  timeloom instrument --filter {path} COMPILER ..."
        if hooks.flags:
            yield from ("or add this flag:", f"  {shell_words(hooks.flags)}")
            if hooks.unreachable:
                yield f"Either misses {counted(len(hooks.unreachable), 'function')} named like kept ones."


def table(estimate: Estimate, top: int | None, filter_file: Path | None = None) -> Iterator[str]:
    """`filter_file` holds the filter that the forecast is for."""
    forecaster, final = estimate.forecaster, estimate.final
    visits, scale = forecaster.visits, forecaster.scale
    scaled = f", at size {estimate.at:,.15g}" if estimate.at else ""
    scaled += f", {scale.length:g} times as long" * (scale.length != 1)
    scaled += f", on {counted(scale.ranks, 'rank')}" if scale.ranks else ""
    lasts = f", about {format_time(forecaster.duration)} unrecorded" if forecaster.duration else ""
    yield printable(
        f"Estimate for {estimate.subject}{scaled}: {counted(int(final.calls.sum()), 'call')}{lasts}"
    )
    yield ""
    yield from _headline(estimate)
    if (events := _range(estimate, "events")) and (size := _range(estimate, "file_bytes")):
        way = "With the proposal" if estimate.proposed else "As recorded"
        yield (
            f"{way}, these runs allow {events[0]:,} to {events[1]:,} events, and a file of "
            f"{format_size(size[0])} to {format_size(size[1])}."
        )
    yield ""
    called, types = visits.calls > 0, np.array(visits.types)
    groups = [(name, name, called & (types == name)) for name in TYPES if (called & (types == name)).any()]
    groups.sort(key=lambda group: -visits.calls[group[2]].sum())
    dropped = [("FLT", "FLT", called & final.dropped)] if (called & final.dropped).any() else []
    yield from _score(estimate, [("ALL", "ALL", called), *groups, *dropped])
    yield ""
    order = estimate.order
    shown = order[: _DEFAULT_ROWS if top is None else top or None]
    names = [short_name(visits.regions[r].name) + THROTTLED * bool(final.throttled[r]) for r in shown]
    yield from _score(estimate, [(visits.types[r], name, [r]) for r, name in zip(shown, names, strict=True)])
    yield from left_out(len(shown), len(order))
    if final.throttled[shown].any():
        yield f"{THROTTLED.strip()} would be throttled: logged at first, then only counted."
    yield from map(printable, _advice(estimate, filter_file))


def _exclusion(region: Region) -> str:
    if region.kind == RegionKind.NATIVE and region.symbol not in ("", region.name):
        # Tools spell a C++ name in several ways, but they all agree on the linker's.
        return f"  EXCLUDE {escaped(region.name)} MANGLED {escaped(region.symbol)}"
    return f"  EXCLUDE {escaped(region.name)}"


def filter_lines(estimate: Estimate, rules: Filter) -> Iterator[str]:
    """The user's own rules and the proposal, as one file in Score-P's syntax."""
    yield f"# {printable(f'Proposed by timeloom estimate for {estimate.subject}')}"
    words = {True: "EXCLUDE", False: "INCLUDE"}
    if files := [rule for rule in rules.rules if rule.subject == "file"]:
        yield "SCOREP_FILE_NAMES_BEGIN"
        yield from (f"  {words[rule.excludes]} {rule.pattern}" for rule in files)
        yield "SCOREP_FILE_NAMES_END"
    yield "SCOREP_REGION_NAMES_BEGIN"
    for rule in rules.rules:
        if rule.subject in ("name", "symbol"):
            yield f"  {words[rule.excludes]} {'MANGLED ' * (rule.subject == 'symbol')}{rule.pattern}"
    # Score-P has nothing like a quick pattern, so those are spelled out as the functions that they matched.
    quick = Filter([rule for rule in rules.rules if rule.subject == "quick"])
    regions = [estimate.visits.regions[region] for region in estimate.order]
    lines = [f"  INCLUDE {escaped(region.name)}" for region in regions if quick.insists_on(region)]
    lines += map(_exclusion, [*filter(quick.excludes, regions), *estimate.proposed])
    if estimate.hooks and estimate.hooks.idle:
        lines.append("  # These did not run. Their names hold those above, and gcc matches substrings.")
        lines += map(_exclusion, estimate.hooks.idle)
    yield from dict.fromkeys(lines)
    yield "SCOREP_REGION_NAMES_END"
