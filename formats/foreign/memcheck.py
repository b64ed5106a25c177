"""The leak records in the XML of valgrind's memcheck."""

import re
from dataclasses import dataclass, field

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.reading.figures import BAD_FIGURES, whole
from timeloom.formats.foreign.reading.regions import region_named
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.foreign.reading.stacks import StackTotals
from timeloom.formats.foreign.reading.xml_stream import Element, elements, has_root
from timeloom.formats.model import NONE, UNKNOWN, UNKNOWN_INDEX, Location, Metric, Notice

OTHER_ERRORS = Notice("memcheck_errors", "Errors that are not leaks have no place in a profile: {count}.")
SUPERSEDED = Notice(
    "memcheck_repeats",
    "Records of earlier leak checks were left out, as the last check covers them: {count}.",
)
NOT_AT_EXIT = Notice(
    "memcheck_running",
    "The leaks are those of a check made while the program ran. The file has none from its exit.",
    missing=True,
)
SHALLOW = Notice(
    "memcheck_depth",
    "Stacks that reach valgrind's --num-callers may lack their outer frames: {count}.",
    missing=True,
)

_ROOT = "valgrindoutput"
_DEFINITE, _INDIRECT = "Leak_DefinitelyLost", "Leak_IndirectlyLost"
_KINDS = {
    _DEFINITE: "definitely lost",
    _INDIRECT: "indirectly lost",
    "Leak_PossiblyLost": "possibly lost",
    "Leak_StillReachable": "still reachable",
}
_PLACE = re.compile(r"in loss record ([0-9,]+) of ([0-9,]+)")
_INDIRECT_PART = re.compile(r"direct, ([0-9,]+) (?:\([-+0-9,]+\) )?indirect")
_DEFAULT_CALLERS = 12


def recognises(source: Source) -> bool:
    return has_root(source, _ROOT)


def _number(text: str, default: int = 0) -> int:
    return whole(text.replace(",", ""), default)


@dataclass(slots=True)
class _Error:
    kind: str = ""
    bytes: int = NONE
    blocks: int = 0
    indirect: int = 0  # The part of `bytes` in blocks that only these blocks point to.
    place: tuple[int, int] | None = None  # Which loss record it is, and of how many.
    stack: list[int] = field(default_factory=list)  # Leaf first.
    location: int = NONE
    stack_ended: bool = False

    def follows(self, other: "_Error") -> bool:
        """Whether it can be a later record of the same leak check."""
        if not (self.place and other.place):
            return True
        return self.place[0] > other.place[0] and self.place[1] == other.place[1]


class _Log:
    """Every leak check lists all blocks again, so only the last one is kept."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.leaks: list[_Error] = []
        self.pid, self.callers = 0, _DEFAULT_CALLERS
        self.finished = self.leaks_at_exit = False
        self._error = _Error()
        self._frame: dict[str, str] = {}

    def close(self, element: Element) -> None:
        tag, inside, text, error = element.tag, element.inside, element.text, self._error
        if inside == "frame":
            self._frame[tag] = text
        elif tag == "frame":
            if not error.stack_ended:
                self._add_frame(self._frame, error)
            self._frame = {}
        elif tag == "stack":
            error.stack_ended = True
        elif tag == "kind" and inside == "error":
            error.kind = text
        elif tag == "leakedbytes":
            error.bytes = _number(text, NONE)
        elif tag == "leakedblocks":
            error.blocks = _number(text)
        elif (inside, tag) in (("xwhat", "text"), ("error", "what")):
            if place := _PLACE.search(text):
                error.place = _number(place[1]), _number(place[2])
            if part := _INDIRECT_PART.search(text):
                error.indirect = _number(part[1])
        elif tag == "error":
            self._add_error(error)
        elif inside == "argv":
            self.builder.run.command.append(text)
        elif inside == "vargv" and text.startswith("--num-callers="):
            self.callers = whole(text.partition("=")[2], _DEFAULT_CALLERS)
        elif (inside, tag) == (_ROOT, "pid"):
            self.pid = whole(text)
        elif (inside, tag) == ("status", "state"):
            self.finished = text == "FINISHED"

    def begin_error(self) -> None:
        self._error = _Error()

    def _add_frame(self, frame: dict[str, str], error: _Error) -> None:
        name, file = frame.get("fn") or frame.get("ip") or UNKNOWN.name, frame.get("file", "")
        if file and frame.get("dir") and not file.startswith("/"):
            file = f"{frame['dir']}/{file}"
        region = region_named(name, frame.get("obj", ""), file)
        if not error.stack and (line := whole(frame.get("line", ""))):
            error.location = self.builder.location(Location(0, file, line))
        error.stack.append(self.builder.region(region))

    def _add_error(self, error: _Error) -> None:
        if not error.kind.startswith("Leak_"):
            self.builder.note(OTHER_ERRORS)
        elif error.bytes < error.indirect:
            self.builder.note(BAD_FIGURES)
        else:
            if self.leaks and (self.finished != self.leaks_at_exit or not error.follows(self.leaks[-1])):
                self.supersede()
            self.leaks.append(error)
            self.leaks_at_exit = self.finished

    def supersede(self) -> None:
        self.builder.note(SUPERSEDED, len(self.leaks))
        self.leaks = []


def _costs(leaks: list[_Error]) -> dict[tuple[str, str], list[tuple[_Error, int]]]:
    """By metric and unit. Indirect bytes count once: in their own records if any, else with their owner."""
    listed = any(leak.kind == _INDIRECT for leak in leaks)
    kinds: dict[str, list[tuple[_Error, int]]] = {kind: [] for kind in _KINDS}
    for leak in leaks:
        kinds.get(leak.kind, []).append((leak, leak.bytes - leak.indirect))
        if leak.indirect and not listed:
            kinds[_INDIRECT].append((leak, leak.indirect))
    return {
        ("leaked bytes", "bytes"): [(leak, leak.bytes - leak.indirect * listed) for leak in leaks],
        ("leaked blocks", "count"): [(leak, leak.blocks) for leak in leaks],
        **{(_KINDS[kind], "bytes"): rows for kind, rows in kinds.items() if rows},
    }


def read(source: Source, builder: Builder) -> None:
    builder.drop_timeline()
    log, complete = _Log(builder), False
    for opening, element in elements(source, builder, _ROOT):
        if opening:
            if element.tag == "error":
                log.begin_error()
        elif element.tag in ("protocoltool", "tool") and element.text != "memcheck":
            raise TimeloomError(
                f"{source.path} is not from memcheck but from valgrind's {element.text[:40]!r}, and lists no "
                "leaks. Run `valgrind --tool=memcheck --xml=yes --xml-file=FILE PROGRAM`."
            )
        else:
            log.close(element)
            complete = element.parent is None
    if log.leaks and not log.leaks_at_exit:
        # A block that is definitely lost is never freed, so a check at exit would have listed it again.
        if complete and log.finished and all(leak.kind != _DEFINITE for leak in log.leaks):
            log.supersede()
        else:
            builder.note(NOT_AT_EXIT)
    builder.note(SHALLOW, sum(len(leak.stack) >= log.callers for leak in log.leaks))
    thread = builder.thread("", log.pid, log.pid)  # A record's <tid> is the thread that ran the check.
    totals = StackTotals(builder)
    for (name, unit), rows in _costs(log.leaks).items():
        metric = builder.metric(Metric(name, unit, "exact", "weights"))
        for leak, value in rows:
            totals.add(thread, metric, leak.stack[::-1] or [UNKNOWN_INDEX], 1, value, leak.location)
    totals.flush()
