"""The text that `perf script` prints: a line for each sample, and below it the call chain, leaf first."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from timeloom.formats.base.errors import DamagedError
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.perf_script import lines as grammar
from timeloom.formats.foreign.perf_script.lines import Frame, Heading
from timeloom.formats.foreign.perf_script.samples import SampleTable
from timeloom.formats.foreign.reading.limits import check_depth
from timeloom.formats.foreign.reading.notices import CUT_SHORT, HEADING_LINES, SKIPPED_LINES, UNENDED
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.model import Notice

LOST = Notice("samples-lost", "Samples that perf lost to a full buffer: at least {count}.", missing=True)
UNCLOSED = Notice(
    "last_stack_unclosed", "No blank line ends the last sample, so its outer frames may be missing."
)

_RECORD = re.compile(r"(?<!\S)PERF_RECORD_[A-Z]")
_LOST = re.compile(r"PERF_RECORD_LOST\w*:? lost:? ?([0-9]{1,15})")
_FORK = re.compile(r"PERF_RECORD_FORK\(([0-9]{1,9}):[0-9]+\):\(([1-9][0-9]{0,8}):")
_FACT = re.compile(r"# (hostname|os release|cpudesc|cmdline) *: (.*)")
_CHAIN_LINE = re.compile(r"\t(?=[ 0-9a-f]{16}(?: |$)) *[0-9a-f]+(?: |$)")
_PERF_EVENT = re.compile(r"\w+:\w+|.*(clock|cycles|instructions|faults|misses|branches)\b.*")


def _is_sample(heading: Heading | None, following: str) -> bool:
    """Logs have times and colons too, so it takes a frame, or a task and an event that perf would name."""
    if heading is None:
        return False
    frame = grammar.own_frame(heading.rest) or grammar.frame_of(following)
    if _CHAIN_LINE.match(following) or (frame and (frame.module or "").startswith(("/", "["))):
        return True
    if heading.time is None:
        return bool(grammar.own_frame(heading.rest))
    named = heading.task.tid is not None and _PERF_EVENT.fullmatch(heading.event)
    return bool(named or grammar.own_frame(heading.rest))


def _first_sample(lines: list[str]) -> Heading | None:
    """The first with a time or an event. It shows which fields were printed."""
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        if ":" in line and not line.startswith(("\t", "#")) and not _RECORD.search(line):
            heading = grammar.timed_heading(line)
            if heading is None and not _is_chain_frame(line):
                heading = grammar.event_heading(line)
            if _is_sample(heading, following):
                return heading
    return None


def _is_chain_frame(line: str) -> bool:
    """An address and then a symbol, where a sample's line would have a command and then a number."""
    frame = grammar.frame_of(line)
    if not frame or frame.module is None or grammar.timed_heading(line):
        return False
    return not re.match(r"-?[0-9]+[ /]|\[[0-9]+\] |\S+: {2}", frame.symbol)


def _fits(heading: Heading, model: Heading) -> bool:
    """Whether a line with no time is a sample like the first, and not a message that has a colon."""
    if model.time is None:
        return heading.task.tid is not None or model.task.tid is None
    return heading.task.tid is not None and heading.event == model.event


def _is_ftrace(lines: list[str]) -> bool:
    return any(line.startswith("# tracer:") for line in lines[:20])


def recognises(source: Source) -> bool:
    lines = source.first_lines[:3000]
    if _is_ftrace(lines):
        return False
    if _first_sample(lines):
        return True
    lines = [line for line in lines if line.strip() and not line.startswith("#")]
    frames = sum(
        bool(
            _CHAIN_LINE.match(line)
            or ((f := grammar.own_frame(grammar.bare_heading(line).rest)) and f.symbol)
        )
        for line in lines
    )
    return frames > 0 and frames >= len(lines) / 3


@dataclass(slots=True)
class _Sample:
    heading: Heading
    own: Frame | None
    chain: list[Frame] = field(default_factory=list)
    source: tuple[str, int] = ("", 0)  # Of the leaf.
    ended: bool = False  # Whether something that follows a whole chain was seen.


class _Parser:
    def __init__(self, source: Source, builder: Builder) -> None:
        self.facts: dict[str, str] = {}
        self.parents: dict[int, int] = {}
        self.read_together = False
        self.open: _Sample | None = None
        self._source, self._builder = source, builder
        self._model = _first_sample(source.first_lines)
        self._begun = False

    def samples(self, lines: Iterable[str]) -> Iterator[_Sample]:
        """All that something follows. The last may be left in `open`."""
        frame_of = lru_cache(maxsize=1 << 16)(grammar.frame_of)
        for line in lines:
            sample = self.open
            if line[:1] == "\t" and (frame := frame_of(line)):
                self._chain(frame)
            elif not (line := line.rstrip()):
                self.open = None
                if sample:
                    yield sample
            elif not self._is_remark(line) and (heading := self._heading(line)):
                self.open, self._begun = _Sample(heading, grammar.own_frame(heading.rest)), True
                if sample:
                    yield sample

    def _skip(self) -> None:
        self._builder.note(SKIPPED_LINES if self._begun else HEADING_LINES)

    def _chain(self, frame: Frame) -> None:
        if self.open is None:
            if self._model:  # Its sample's line is lost.
                self._builder.note(SKIPPED_LINES)
                return
            self.open, self._begun = _Sample(grammar.bare_heading(""), None), True
        self.open.chain.append(frame)
        check_depth(self._source, len(self.open.chain))

    def _is_remark(self, line: str) -> bool:
        if line == "#" or line.startswith("# "):
            if fact := _FACT.match(line):
                self.facts.setdefault(fact[1], fact[2])
            self.read_together |= line.startswith("# event") and "|READ" in line
            return True
        if "PERF_RECORD_" in line and _RECORD.search(line):
            self._builder.note(LOST, int(lost[1]) if (lost := _LOST.search(line)) else 0)
            if (fork := _FORK.search(line)) and fork[1] != fork[2]:
                self.parents[int(fork[1])] = int(fork[2])
            return True
        return False

    def _heading(self, line: str) -> Heading | None:
        """A line that begins no sample is given to the open one, or counted as skipped."""
        sample, model = self.open, self._model
        if model and (heading := grammar.timed_heading(line)):
            if heading.event or not model.event:
                return heading
            self._skip()
            return None
        if sample and (source := grammar.source_of(line)):
            if len(sample.chain) <= 1:
                sample.source = source
            return None
        if grammar.is_detail(line):
            if sample:
                sample.ended = True
            return None
        if model is None:
            return grammar.bare_heading(line)
        if not _is_chain_frame(line) and (heading := grammar.event_heading(line)) and _fits(heading, model):
            return heading
        if (frame := grammar.frame_of(line)) and (frame.module is not None or (sample and line[0] == " ")):
            self._chain(frame)
        else:
            self._skip()
        return None


def _describe_run(builder: Builder, facts: dict[str, str]) -> None:
    release = f"Linux {facts['os release']}" if "os release" in facts else ""
    builder.run.host = facts.get("hostname", "")
    builder.run.system = ", ".join(filter(None, (release, facts.get("cpudesc"))))
    builder.run.command = facts.get("cmdline", "").split()


def read(source: Source, builder: Builder) -> None:
    parser, table = _Parser(source, builder), SampleTable(builder)
    outermost: dict[str, Frame | None] = {}  # Of each event's latest sample. The last should be like it.
    for sample in parser.samples(source.lines()):
        frames = sample.chain or ([sample.own] if sample.own else [])
        outermost[sample.heading.event] = frames[-1] if frames else None
        table.add(sample.heading, frames, sample.source)
    cut = False
    if last := parser.open:
        frames = last.chain or ([last.own] if last.own else [])
        usual = outermost.get(last.heading.event)
        cut = usual is not None and (not frames or (usual.module is not None and frames[-1].module is None))
        builder.note(CUT_SHORT if cut else UNCLOSED, cut or (bool(last.chain) and not last.ended))
        table.add(last.heading, frames[:-1] if cut else frames, last.source, truncated=cut)
    builder.note(UNENDED, source.unended and not cut)
    if not len(table):
        raise DamagedError(f"{source.path} has no whole sample in it. Run `perf script` again.")
    _describe_run(builder, parser.facts)
    if not (parser.read_together or table.read_together):
        builder.run.sampled_apart = True
    table.finish(parser.parents)
