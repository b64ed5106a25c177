"""Recording the programs of programs/feedback, and reading back the profiles that compilers get."""

import re
from collections import Counter
from dataclasses import dataclass, field

from support import PROGRAMS, in_process, timeloom

FOLDER = PROGRAMS / "feedback"
PLANTED, ELSEWHERE = FOLDER / "planted.c", FOLDER / "elsewhere.c"
FOR_PROFILING = ("-O2", "-fdebug-info-for-profiling")
ROUNDS = 2_000_000


def recorded(folder, *command, options=()):
    path = folder / f"run{len(list(folder.glob('*.h5')))}.h5"
    timeloom("record", "-e", "cpu-clock", "-F", 10000, *options, "-o", path, "--", *command, cwd=folder)
    return path


def converted(trace, output, *options):
    """The text, and what was said."""
    said = in_process("convert", trace, "-o", output, "--force", *options).stderr
    return output.read_text(), said


def refusal(trace, output, *options):
    said = in_process("convert", trace, "-o", output, *options, status=2).stderr
    assert not output.exists()
    return said


def line_of(words):
    """In planted.c, by its comment."""
    (found,) = (n for n, text in enumerate(PLANTED.read_text().splitlines(), 1) if f"/* {words} */" in text)
    return found


def offset(words, function):
    return line_of(words) - line_of(function)


@dataclass
class Body:
    total: int
    head: int = 0
    lines: dict = field(default_factory=dict)  # By offset and discriminator.
    targets: dict = field(default_factory=dict)
    inlined: dict = field(default_factory=dict)  # By offset, discriminator and name.

    def at(self, offset):
        return max(count for (line, _), count in self.lines.items() if line == offset)

    def call(self, offset, name):
        (found,) = (body for key, body in self.inlined.items() if key[::2] == (offset, name))
        return found

    def all_targets(self):
        inner = (body.all_targets() for body in self.inlined.values())
        return sum((*map(Counter, self.targets.values()), *inner), Counter())

    @property
    def depth(self):
        return 1 + max((body.depth for body in self.inlined.values()), default=0)


def sample_profile(text):
    functions, stack = {}, []
    for line in text.splitlines():
        if line.startswith("#"):
            continue
        if not line.startswith(" "):
            name, total, head = line.rsplit(":", 2)
            assert name not in functions
            functions[name], stack = (body := Body(int(total), int(head))), [body]
            continue
        indent, number, discriminator, rest = re.fullmatch(r"( +)(\d+)(?:\.(\d+))?: (.*)", line).groups()
        del stack[len(indent) :]
        place = int(number), int(discriminator or 0)
        if rest[0].isdigit():
            count, *targets = rest.split()
            stack[-1].lines[place] = int(count)
            stack[-1].targets[place] = {name: int(n) for name, n in (each.split(":") for each in targets)}
        else:
            name, total = rest.rsplit(":", 1)
            stack.append(stack[-1].inlined.setdefault((*place, name), Body(int(total))))
    return functions


def fdata(text):
    """Samples by function and offset."""
    rows = (re.fullmatch(r"1 (.*) (\w+) (\d+)", line).groups() for line in text.splitlines()[1:])
    return Counter({(name, int(at, 16)): int(count) for name, at, count in rows})


def by_function(text):
    return sum((Counter({name: count}) for (name, _), count in fdata(text).items()), Counter())
