"""A function's part of clang's sample profile: a count for each line, with its inlined calls nested."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from timeloom.formats.symbols.inlining import Position

NAME = re.compile(r"[^\d\s#!\[][^\n\r]*")  # The format would take any other for something else.

Line = tuple[int, int]  # Its offset from the function's first, and its discriminator.
Site = tuple["Body", Line]


def components(discriminator: int) -> tuple[int, int]:
    """LLVM packs the discriminator proper, and then how many turns of a loop one pass of this code does.

    A 0 takes one bit, which is set. Another number takes 7 bits, or 14 if the seventh is set.
    """
    found = []
    for _ in range(2):
        if discriminator & 1:
            value, width = 0, 1
        elif discriminator & 64:
            value, width = discriminator >> 1 & 0x1F | discriminator >> 2 & 0xFE0, 14
        else:
            value, width = discriminator >> 1 & 0x1F, 7
        found.append(value)
        discriminator >>= width
    return found[0], found[1] or 1


@dataclass(eq=False)
class Body:
    """Of a function, or of one inlined call."""

    total: int = 0
    lines: dict[Line, int] = field(default_factory=dict)
    targets: defaultdict[Line, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    inlined: defaultdict[tuple[Line, str], "Body"] = field(default_factory=lambda: defaultdict(Body))

    def count(self, stack: tuple[Position, ...], count: int, size: int, is_llvm: bool) -> Site | None:
        """Adds an instruction, and returns its line if it has one.

        As in LLVM's own tools, a line has its busiest instruction's count, and a total is summed over bytes.
        Other compilers' discriminators mean nothing to clang.
        """
        body = self
        for position, callee in zip(stack, (*stack[1:], None), strict=True):
            body.total += count * size
            if not position.line or not position.first_line:
                break
            discriminator, turns = components(position.discriminator) if is_llvm else (0, 1)
            line = (position.line - position.first_line) & 0xFFFF, discriminator
            if callee is None:
                body.lines[line] = max(count * turns, body.lines.get(line, 0))
                return body, line
            if not NAME.fullmatch(callee.function):
                break
            body = body.inlined[line, callee.function]
        return None

    def add(self, other: "Body") -> None:
        pending = [(self, other)]
        while pending:
            body, other = pending.pop()
            body.total += other.total
            for line, count in other.lines.items():
                body.lines[line] = body.lines.get(line, 0) + count
            for line, targets in other.targets.items():
                body.targets[line].update(targets)
            pending += [(body.inlined[call], inner) for call, inner in other.inlined.items()]

    def text(self, heading: str) -> Iterator[str]:
        pending = [(heading, self, " ")]
        while pending:
            heading, body, indent = pending.pop()
            yield f"{heading}\n"
            for line, count in sorted(body.lines.items()):
                targets = body.targets[line].most_common() if line in body.targets else ()
                called = "".join(f" {name}:{calls}" for name, calls in targets if calls and " " not in name)
                yield f"{indent}{_label(line)}: {count}{called}\n"
            for (line, name), inner in sorted(body.inlined.items(), reverse=True):
                pending.append((f"{indent}{_label(line)}: {name}:{inner.total}", inner, f"{indent} "))


def _label(line: Line) -> str:
    return f"{line[0]}.{line[1]}" if line[1] else str(line[0])
