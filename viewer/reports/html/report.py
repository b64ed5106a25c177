"""One run as one page. Every section limits its rows and clips its names, so the page's size is bounded."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from timeloom.analysis.diff.changes import Diff
from timeloom.analysis.findings import Finding, Name, by_importance, clipped
from timeloom.formats.base.text import shell_words
from timeloom.formats.base.units import format_time, format_value
from timeloom.formats.profiles.profile import Profile, Ranked, ranked
from timeloom.formats.profiles.rules import Rules
from timeloom.formats.query.packages import import_names
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.viewer.reports.html import parallel, profiles
from timeloom.viewer.reports.html.blocks import LEVEL, Note, Section
from timeloom.viewer.reports.html.changes import changes
from timeloom.viewer.reports.html.context import context
from timeloom.viewer.reports.html.critical import worth_fixing
from timeloom.viewer.reports.html.custom import UserTemplate
from timeloom.viewer.reports.html.latencies import latencies
from timeloom.viewer.reports.html.memory import memory
from timeloom.viewer.reports.html.page import render
from timeloom.viewer.reports.html.paths import call_paths
from timeloom.viewer.reports.html.quality import quality
from timeloom.viewer.reports.html.timeline import timeline


@dataclass(frozen=True)
class Options:
    title: str
    selection: Selection = field(default_factory=Selection)
    rules: Rules | None = None
    template: UserTemplate | None = None
    diff: Diff | None = None
    base: str = ""  # What the base of `diff` is called.
    runs: int = 1  # Of which the trace is the median.
    home: str = ""  # The address of the index of a suite that it is part of.
    gains: bool = False  # Whether to follow a parallel run's critical path, which can take seconds.


def _selections(trace: Trace, chosen: Selection) -> list[Selection]:
    """Logged time sees only logged functions, so by default samples go beside it."""
    metric = chosen.chosen_metric(trace)
    names = [metric.name]
    if chosen.metric is None and metric.form == "calls":
        names += [each.name for each in trace.metrics if each.basis == "sampled"][:1]
    return [replace(chosen, metric=name) for name in names if any(m.name == name for m in trace.metrics)]


def _tiles(trace: Trace, flats: list[Profile], diff: Diff | None) -> list[tuple[str, str]]:
    tiles = [("Duration", format_time(trace.duration))] if trace.duration else []
    for flat in flats:
        tiles.append((f"{clipped(flat.metric, 32)} ({flat.basis})", format_value(flat.total, flat.unit)))
    if diff and diff.total.relative is not None:
        doubt = {True: "", False: " (within noise)", None: " (noise unknown)"}[diff.total.significant]
        tiles.append(
            (f"Against the base{doubt if diff.total.change else ''}", f"{diff.total.relative:+,.1%}")
        )
    if len(trace.threads) > 1 or trace.has_timeline:
        tiles += [("Processes", f"{len(trace.processes):,}")] * (len(trace.processes) > 1)
        tiles.append(("Threads", f"{sum(not thread.lane for thread in trace.threads):,}"))
    counts = ("Events", trace.events), ("Samples", trace.samples)
    return tiles + [(name, f"{count:,}") for name, count in counts if count and trace.has_timeline]


def _origin(trace: Trace, runs: int) -> list[str]:
    run, started = trace.run, ""
    if run.started:
        with suppress(OverflowError, ValueError):
            started = datetime.fromtimestamp(run.started / 1e9, UTC).strftime("%Y-%m-%d %H:%M UTC")
    file = clipped(trace.path.name) + f", the median of {runs:,} runs" * (runs > 1)
    return list(filter(None, [file, *map(clipped, (run.imported, run.host, started))]))


def _sections(
    trace: Trace, chosen: Selection, flats: list[tuple[Selection, Ranked]], gains: bool
) -> list[Section]:
    costly = [selection for selection, _ in flats]
    overview, tails = timeline(trace), latencies(trace)
    concurrency = [*parallel.waiting(trace), *(parallel.uneven(trace, chosen.metric) if flats else ())]
    critical = list(worth_fixing(trace)) if gains else []
    if chosen.renaming is not None or chosen.folds:
        for section in (*critical, overview, tails, *concurrency):
            if not section.absent:
                section.blocks.append(Note("Functions appear here as recorded, whatever the rules say."))
    return [
        *critical,
        *parallel.time_by_kind(trace),
        overview,
        profiles.flat(trace, flats),
        *call_paths(trace, costly),
        *([] if chosen.components is None else [profiles.grouped(trace, costly, "component")]),
        *([profiles.grouped(trace, costly, "package")] if any(import_names(trace)) else []),
        profiles.grouped(trace, costly, "module"),
        memory(trace, chosen),
        tails,
        *concurrency,
    ]


def report(trace: Trace, options: Options) -> tuple[str, list[Finding]]:
    """The page, and its main findings."""
    chosen, title = options.selection, clipped(options.title, 200)
    if options.rules:
        chosen = options.rules.apply(trace, chosen)
    flats = [(each, ranked(trace, each, top=profiles.MOST_ROWS)) for each in _selections(trace, chosen)]
    warnings = [*chosen.warnings, *(warning for _, flat in flats for warning in flat.profile.warnings)]
    flats = [(selection, flat) for selection, flat in flats if flat.lines]
    sections = [changes(options.diff, options.base, warnings)] if options.diff else []
    sections += [*_sections(trace, chosen, flats, options.gains), quality(trace, warnings)]
    findings = by_importance([finding for section in sections for finding in section.findings])
    if options.template:
        sections[-1:-1] = options.template.sections(context(trace, chosen, title, findings, options.diff))
    page = render(
        "report.html",
        title=title,
        home=options.home,
        command=clipped(shell_words(trace.run.command), 400),
        origin=[part for part in _origin(trace, options.runs) if part != title],
        tiles=_tiles(trace, [flat.profile for _, flat in flats], options.diff),
        findings=findings,
        sections=sections,
        level=LEVEL,
        is_name=lambda part: isinstance(part, Name),
    )
    return page, findings
