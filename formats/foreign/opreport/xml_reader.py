"""OProfile's `opreport --xml`."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from timeloom.formats.base.text import decoded
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.opreport.totals import TIMER, Event, Totals, define, function, told_apart
from timeloom.formats.foreign.reading.figures import BAD_FIGURES, whole
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.foreign.reading.xml_stream import Element, elements, has_root
from timeloom.formats.model import NONE, Location, Notice

UNNAMED = Notice(
    "unnamed_symbols", "Symbols with samples but no name are shown by their number: {count}.", missing=True
)
SUBTOTALS = Notice(
    "opreport_subtotals",
    "Samples that the subtotals count but no listed symbol has were left out: {count}.",
    missing=True,
)

_ROOT = "profile"
_SCOPES = ("process", "thread", "binary", "module", "symbol", "callers", "callees")


def recognises(source: Source) -> bool:
    return has_root(source, _ROOT) and "schemaversion" in decoded(source.head)


@dataclass(frozen=True, slots=True)
class _Symbol:
    """One id can occur in several binaries and threads."""

    id: str
    image: str
    binary: str
    thread: tuple[int, int]


@dataclass(frozen=True, slots=True)
class _Scope:
    thread: tuple[int, int] = (0, 0)
    name: str = ""  # Of the process.
    binary: str = ""
    image: str = ""
    symbol: _Symbol | None = None
    side: str = ""  # "callers" or "callees", within those of `symbol`.
    other: _Symbol | None = None  # The caller or the callee.


@dataclass
class _Report:
    """Names come last in the file, so everything waits here. Counts are kept by the name of their class."""

    builder: Builder
    setups: dict[str, Event] = field(default_factory=dict)
    classes: dict[str, Element] = field(default_factory=dict)
    names: dict[str, Element] = field(default_factory=dict)
    threads: dict[tuple[int, int], str] = field(default_factory=dict)
    samples: Counter[tuple[_Symbol, str]] = field(default_factory=Counter)
    arcs: dict[tuple[_Symbol, _Symbol, str], int] = field(default_factory=dict)
    details: dict[tuple[str, str], list[tuple[Element, int]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    # By thread and binary, what their subtotals say; and what those of their modules say.
    subtotals: dict[tuple[tuple[int, int], str], Counter[str]] = field(
        default_factory=lambda: defaultdict(Counter)
    )
    modules: Counter[tuple[_Symbol, str]] = field(default_factory=Counter)

    def entered(self, scope: _Scope, element: Element) -> _Scope:
        tag, name = element.tag, element.get("name")
        if tag == "process":
            pid = whole(element.get("pid"))
            return _Scope((pid, pid), name, name, name)
        if tag == "thread":
            thread = scope.thread[0], whole(element.get("tid"))
            self.threads[thread] = scope.name.rpartition("/")[2]
            return replace(scope, thread=thread)
        if tag == "binary":
            return replace(scope, binary=name, image=name)
        if tag == "module":
            return replace(scope, image=name)
        if tag != "symbol":
            return replace(scope, side=tag, image=scope.binary)
        symbol = _Symbol(element.get("idref"), scope.image, scope.binary, scope.thread)
        if not scope.side:
            return replace(scope, symbol=symbol)
        return replace(scope, other=None if element.get("self") == "true" else symbol)

    def count(self, scope: _Scope, element: Element) -> None:
        count, kind, owner = whole(element.text, NONE), element.get("class"), element.parent
        if count == NONE:
            self.builder.note(BAD_FIGURES)
        elif owner and owner.tag == "detaildata" and owner.parent:
            self.details[owner.parent.get("id"), kind].append((owner, count))
        elif scope.side:
            if scope.symbol and scope.other and element.inside == "symbol":
                ends = (scope.other, scope.symbol) if scope.side == "callers" else (scope.symbol, scope.other)
                self.arcs[*ends, kind] = count
        elif element.inside == "symbol" and scope.symbol:
            self.samples[scope.symbol, kind] += count
        elif element.inside in ("binary", "thread"):
            self.subtotals[scope.thread, scope.binary][kind] += count
        elif element.inside == "module":
            self.modules[_Symbol("", scope.image, scope.binary, scope.thread), kind] += count

    def events(self) -> dict[str, Event]:
        """By the name of the class. CPUs are summed."""
        first = next(iter(self.setups.values()), TIMER)
        events = {} if self.classes else {"": first}
        for name, element in self.classes.items():
            event = self.setups.get(element.get("event"), first)
            events[name] = replace(event, mask=element.get("mask", event.mask))
        events = dict(zip(events, told_apart(list(events.values())), strict=True))
        if len(set(events.values())) == 1:
            events[""] = next(iter(events.values()))
        return events

    def region(self, symbol: _Symbol) -> int:
        if not symbol.id:
            return function(self.builder, symbol.image, symbol.image)
        if not (data := self.names.get(symbol.id)):
            return function(self.builder, f"[symbol {symbol.id}]", symbol.image)
        return function(
            self.builder, data.get("name"), symbol.image, data.get("file"), whole(data.get("line"))
        )

    def location(self, symbol: _Symbol, detail: Element) -> int:
        data = self.names.get(symbol.id)
        start, offset = (
            _hexadecimal(data.get("startingaddr") if data else ""),
            _hexadecimal(detail.get("vmaoffset")),
        )
        address = offset if offset >= start else start + offset  # Some versions write the whole address.
        file = detail.get("file") or (data.get("file") if data else "")
        return self.builder.location(Location(address % 2**64, file, whole(detail.get("line"))))


def _hexadecimal(text: str) -> int:
    return int(text, 16) if re.fullmatch(r"(0x)?[0-9a-fA-F]{1,16}", text) else 0


def _parsed(source: Source, builder: Builder) -> _Report:
    report, scopes = _Report(builder), [_Scope()]
    for opening, element in elements(source, builder, _ROOT):
        tag = element.tag
        if not opening:
            if tag in _SCOPES:
                scopes.pop()
            elif tag == "count":
                report.count(scopes[-1], element)
        elif tag in _SCOPES:
            scopes.append(report.entered(scopes[-1], element))
        elif tag == "symboldata":
            report.names[element.get("id")] = element
        elif tag == "class":
            report.classes[element.get("name")] = element
        elif tag == "eventsetup":
            period = max(1, whole(element.get("setupcount")))
            event = Event(element.get("eventname") or "samples", period, element.get("unitmask"))
            report.setups[element.get("id")] = event
        elif tag == _ROOT:
            builder.run.system = f"{element.get('cputype')} {element.get('processor')}".strip()
    return report


def _by_image(report: _Report) -> Counter[tuple[_Symbol, str]]:
    """A report without symbols has only subtotals. A binary's own samples are those that no module has."""
    rest = {key: counts.copy() for key, counts in report.subtotals.items()}
    for (module, kind), count in report.modules.items():
        rest.get((module.thread, module.binary), Counter())[kind] -= count
    samples = report.modules.copy()
    for (thread, binary), counts in rest.items():
        for kind, count in (+counts).items():
            samples[_Symbol("", binary, binary, thread), kind] += count
    return samples


def read(source: Source, builder: Builder) -> None:
    builder.drop_timeline()
    report = _parsed(source, builder)
    events, samples = report.events(), report.samples or _by_image(report)
    for event in events.values():
        define(builder, event)
    builder.note(UNNAMED, len({symbol.id for symbol, _ in report.samples} - report.names.keys()))
    builder.note(SUBTOTALS, max(0, sum(c.total() for c in report.subtotals.values()) - samples.total()))
    totals: dict[tuple[tuple[int, int], Event], Totals] = defaultdict(Totals)
    uses = Counter((symbol.id, kind) for symbol, kind in samples)
    for (symbol, kind), count in samples.items():
        if kind not in events:
            builder.note(BAD_FIGURES)
            continue
        # The details of a symbol that several threads ran do not say whose they are.
        details = report.details.get((symbol.id, kind), []) if uses[symbol.id, kind] == 1 else []
        shares = [(report.location(symbol, detail), share) for detail, share in details]
        totals[symbol.thread, events[kind]].add(builder, report.region(symbol), count, shares)
    for (caller, callee, kind), count in report.arcs.items():
        if kind in events:
            key = report.region(caller), report.region(callee), (caller, callee, kind)
            totals[caller.thread, events[kind]].arcs[key] = count
    for (ids, event), part in totals.items():
        thread = builder.thread("", *ids)
        builder.threads[thread].name = report.threads.get(ids, "")
        part.write(builder, thread, event)
