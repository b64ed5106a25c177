"""The format of valgrind's callgrind and cachegrind, which many other profilers write too."""

import re
from collections import defaultdict
from dataclasses import replace

from timeloom.formats.base.errors import DamagedError
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.callgrind.graph import Figures, Graph, cost_of
from timeloom.formats.foreign.callgrind.lines import MOST_EVENTS, Parser
from timeloom.formats.foreign.reading.notices import CUT_SHORT, INCOMPLETE, INCOMPLETE_NOTE, NEGATIVE, UNENDED
from timeloom.formats.foreign.reading.regions import FIXED_BY_NAME, region_named
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.foreign.writing.metric_notes import noted_metric
from timeloom.formats.model import NONE, Location, Metric, Notice

ROOT = "[root]"  # In an export, the caller of the functions that have none.

IN_CYCLES = Notice(
    "call_cycles",
    "Functions in cycles of calls, whose inclusive cost the file does not determine: {count}.",
)

_EVENTS = re.compile(r"\s*events:\s*\S")
_SURE_SIGN = re.compile(r"\s*(# callgrind format|creator:|positions:|summary:|(fn|fl|ob)=)")
_SAMPLERS, _SAMPLES = ("rbspy", "stackprof"), ("hits", "samples")  # Creators, and events.
_UNIT = re.compile(r"(?:^|\((?:\w+ )?)(ns|nanoseconds|bytes)\)?$", re.IGNORECASE)


def recognises(source: Source) -> bool:
    lines = source.first_lines
    return any(map(_EVENTS.match, lines)) and any(map(_SURE_SIGN.match, lines))


def _is_sampled(parser: Parser) -> bool:
    """For calls that they did not count, most samplers write their samples, and pprof writes 0."""
    if parser.by_callgrind or parser.by_timeloom:
        return False
    calls = [count for graph in parser.graphs.values() for count in graph.calls.values()]
    named = parser.header.get("creator", "").lower().startswith(_SAMPLERS)
    return named or any(event.lower() in _SAMPLES for event in parser.events) or set(calls) == {0}


def _metrics(parser: Parser, sampled: bool) -> list[Metric]:
    metrics = []
    for name in parser.events:
        found = _UNIT.search(parser.long_names.get(name, "")) or _UNIT.search(name)
        unit = "count" if not found else "bytes" if found[1].lower() == "bytes" else "ns"
        metrics.append(Metric(name, unit, "sampled" if sampled else "exact", "functions"))
    noted = list(metrics)
    for comment in parser.comments:
        if note := noted_metric(comment, len(metrics)):
            metric, event, _ = note
            noted[event] = replace(metric, form="functions") if metric.has_stacks else metric
    return noted if len({metric.name for metric in noted}) == len(noted) else metrics


def _is_level(word: str) -> bool:
    return word.isascii() and word.isdigit()


def _regions(parser: Parser, builder: Builder) -> tuple[dict[int, int], set[int]]:
    """Each node's region, and the nodes that are deeper levels of a recursion.

    Callgrind appends a level and callers to a name, as in `walk'2'main`. A name can hold an apostrophe of its
    own, so these are taken off only where they name functions of the file.
    """
    names = {name for _, _, name in parser.nodes}
    heads = {name.partition("'")[0] for name in names}
    homes = defaultdict(list)
    for (module, file, name), node in parser.nodes.items():
        if node in parser.defined:
            homes[name].append((module, file))
    regions, inner = {}, set()
    for (module, file, name), node in parser.nodes.items():
        if node not in parser.defined and len(homes[name]) == 1 and not parser.by_callgrind:
            module, file = homes[name][0]  # Some writers do not say where a callee is.
        head, *context = name.split("'")
        outer, _, level = name.rpartition("'")
        if context and parser.by_callgrind and all(_is_level(word) or word in heads for word in context):
            name = head
            if _is_level(context[0]):
                inner.add(node)
        elif outer and _is_level(level) and outer in names:
            name = outer
            inner.add(node)
        module, file = ("" if text == "???" else text for text in (module, file))
        if parser.by_timeloom and name == ROOT and not (module or file):
            regions[node] = NONE
        elif node in parser.noted:
            regions[node] = builder.region(parser.noted[node])
        elif name in FIXED_BY_NAME and not (module or file):
            regions[node] = builder.region(FIXED_BY_NAME[name])
        else:
            regions[node] = builder.region(region_named(name or "???", module, file))
    return regions, inner


def _add_places(builder: Builder, thread: int, graph: Graph, regions: dict[int, int]) -> None:
    places = []
    for (node, address, file, line), costs in graph.own.items():
        if regions[node] != NONE:
            location = Location(address, "" if file == "???" else file, line)
            places.append((regions[node], builder.location(location) if address or line else NONE, costs))
    for event in range(len(builder.metrics)):
        rows = [(region, at, cost) for region, at, costs in places if (cost := cost_of(costs, event))]
        builder.note(NEGATIVE, sum(cost < 0 for *_, cost in rows))
        if rows:
            builder.add_place_totals(thread, event, *zip(*rows, strict=True))


def _add_figures(builder: Builder, thread: int, event: int, figures: Figures) -> None:
    if functions := {key: row for key, row in figures.functions(event).items() if max(row) > 0 or row[0]}:
        builder.add_function_totals(thread, event, list(functions), *zip(*functions.values(), strict=True))
    builder.note(NEGATIVE, sum(inclusive < NONE and own >= 0 for own, _, inclusive in functions.values()))
    if arcs := figures.arcs(event):
        callers, callees = zip(*arcs, strict=True)
        calls, inclusive = zip(*arcs.values(), strict=True)
        builder.add_arcs(thread, event, callers, callees, calls, inclusive=inclusive)


def read(source: Source, builder: Builder) -> None:
    parser = Parser()
    for line in source.lines():
        parser.feed(line)
    parser.finish()
    if not parser.events:
        raise DamagedError(
            f"{source.path} has no `events:` line that names 1 to {MOST_EVENTS:,} events. Write it again."
        )
    builder.drop_timeline()
    builder.run.command = parser.header.get("cmd", "").split()
    settings = parser.descriptions | {"creator": parser.header.get("creator", "")}
    builder.run.settings |= {key: text for key, text in settings.items() if text}
    for notice, count in parser.notices.items():
        builder.note(notice, count)
    builder.note(UNENDED, source.unended and CUT_SHORT not in parser.notices)
    builder.note(INCOMPLETE, INCOMPLETE_NOTE in parser.comments)
    sampled = _is_sampled(parser)
    for metric in _metrics(parser, sampled):
        builder.metric(metric)

    regions, inner = _regions(parser, builder)
    # Callgrind gives a level to every call that recurs, or to none. An export does, or states the figures.
    levelled = parser.by_timeloom or (parser.by_callgrind and bool(inner))
    tangled: set[int] = set()
    for (pid, tid), graph in parser.graphs.items():
        thread = builder.thread("", pid, tid)
        if sampled:
            graph.calls.update(dict.fromkeys(graph.calls, NONE))
        figures = Figures(graph, regions, inner, levelled)
        _add_places(builder, thread, graph, regions)
        for event in parser.events.values():
            _add_figures(builder, thread, event, figures)
        tangled |= figures.tangled
    builder.note(IN_CYCLES, len(tangled))
