"""The Python frames in a spool's call chains, as recorder/native/sampler/python_chains.h writes them."""

import os
import re
import struct
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.base.c_enums import enums
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import UNKNOWN, Location, Notice, Region, RegionKind, Site
from timeloom.formats.perf.abi import Record
from timeloom.formats.perf.records import Records, damaged
from timeloom.formats.symbols.module import Frames

_C = enums("sampler/python_chains.h")
_Outcome = enums("sampler/remote.h").enum("python_outcome", "PYTHON_")
_HEAD = struct.Struct("=IIII")  # id, first line, and the sizes of the line table and the texts
_ENTRY = re.compile(rb"[\x80-\xff][\x00-\x7f]*")
_ONE_LINE, _NO_COLUMNS, _LONG = 10, 13, 14  # The forms of an entry.
_SHARE_WORTH_SAYING, _LEAST_WORTH_SAYING = 0.05, 30

FEW_UNREAD = Notice(
    "python-stacks-few-unread",
    "Samples of Python that show the interpreter's frames and not Python's: {count}.",
)
_NOTICES = {
    _Outcome.UNREAD: Notice(
        "python-stacks-unread",
        "Samples of Python that show the interpreter's frames, as Python's were not read in time: {count}. "
        "Record as root, which may interrupt any thread.",
        missing=True,
    ),
    _Outcome.FORBIDDEN: Notice(
        "python-stacks-forbidden",
        "Samples of Python that lack its frames, as there was no permission to read its memory: {count}. "
        "Record as root or with CAP_SYS_PTRACE, or set kernel.yama.ptrace_scope to 0.",
        missing=True,
    ),
    _Outcome.UNKNOWN_VERSION: Notice(
        "python-stacks-version",
        "Samples of Python that lack its frames, as only releases 3.11 to 3.14 can be read: {count}.",
    ),
}


def line_steps(table: bytes, line: int) -> tuple[list[int], list[int]]:
    """From co_linetable and co_firstlineno, the instructions at which a line begins, and those lines.

    An instruction that has no line belongs to the line before it.
    """
    starts, lines, instruction = [0], [line], 0
    for head, *rest in _ENTRY.findall(table):
        form = head >> 3 & 15
        if form in (_NO_COLUMNS, _LONG):
            number = 0
            for place, byte in enumerate(rest[:6]):
                number |= (byte & 63) << 6 * place
                if byte < 64:
                    break
            line += -(number >> 1) if number & 1 else number >> 1
        elif _ONE_LINE <= form < _NO_COLUMNS:
            line += form - _ONE_LINE
        if line != lines[-1] and 0 < line < 1 << 31:
            starts.append(instruction)
            lines.append(line)
        instruction += (head & 7) + 1
    return starts, lines


@dataclass(frozen=True, slots=True)
class Code:
    """A code object."""

    region: Region
    starts: list[int]
    lines: list[int]

    @staticmethod
    def parse(record: bytes) -> tuple[int, "Code"]:
        """Its id too. Raises ValueError or struct.error."""
        number, line, lines_size, texts_size = _HEAD.unpack_from(record)
        texts = _HEAD.size + lines_size
        name, module, file, _ = map(os.fsdecode, record[texts : texts + texts_size].split(b"\0"))
        region = Region(name, "", module, file, line, RegionKind.PYTHON)
        return number, Code(region, *line_steps(record[_HEAD.size : texts], line))

    def frames(self, instruction: int) -> Frames:
        region, line = self.region, self.lines[bisect_right(self.starts, instruction) - 1]
        return (region,), Location(
            0, region.file, line, Site(region, region.file, line) if region.file else None
        )


def below_python(location: Location | None, site: Site) -> Location:
    """The place of library code, which may have none, as called from a Python line."""
    return replace(location or Location(0), user=site)


class PythonCode:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._codes: dict[int, Code] = {}
        self._outcomes: Counter[int] = Counter()

    def learn(self, records: Records) -> None:
        for _, _, body in records.of_type(Record.PYTHON_CODE).each():
            try:
                number, code = Code.parse(body)
            except (ValueError, struct.error):
                raise damaged("a Python function is not described as it should be") from None
            self._codes[number] = code
            self._builder.run.python_stacks = True

    def frames(self, word: int) -> Frames | None:
        """None for an address."""
        if word >> _C.PYTHON_BIT != 1 or not self._codes:
            return None
        code = self._codes.get(word >> _C.CODE_SHIFT & 0xFFFFFFFF)
        return code.frames(word % (1 << _C.CODE_SHIFT) >> 1) if code else ((UNKNOWN,), Location(0))

    def count(self, words: Ints, lengths: Ints) -> None:
        """Takes samples' chains, joined."""
        samples = np.repeat(np.arange(len(lengths)), lengths)
        self._outcomes[_Outcome.READ] += np.unique(samples[words >> _C.PYTHON_BIT == 1]).size
        for outcome in _NOTICES:
            self._outcomes[outcome] += int((words == _C.PYTHON_MARKERS - outcome).sum())

    def note_losses(self) -> None:
        many = max(_LEAST_WORTH_SAYING, _SHARE_WORTH_SAYING * self._outcomes.total())
        for outcome, notice in _NOTICES.items():
            count = self._outcomes[outcome]
            self._builder.note(FEW_UNREAD if outcome == _Outcome.UNREAD and count <= many else notice, count)
