"""What a command runs and what it works on, each in a word or two."""

import re
import shlex
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import pairwise

_SOURCE = re.compile(
    r"[^-].*\.(c|cc|cpp|cxx|c\+\+|cu|m|mm|f|f77|f9[05]|f0[38]|for|go|rs|java|py|rb|pl|js|ts|sh|lua|jl|r)",
    re.IGNORECASE,
)
# A compiler's driver names its outputs after the source, before and after the source itself.
_OUTPUT_OPTIONS = ("-o", "-dumpbase", "-dumpbase-ext", "-main-file-name", "-include")
_LONGEST = 60
_LAUNCHER = re.compile(
    r"(mpirun|mpiexec)(\.\w+)?|orterun|prterun|srun|aprun|jsrun|ibrun|flux|torchrun|env|nice|ionice|chrt|nohup|setsid"
    r"|setarch|taskset|numactl|likwid-pin|hwloc-bind|timeout|time|stdbuf|sudo|exec|xvfb-run|uvx?|poetry|pipenv|pdm"
    r"|pixi|conda|(micro)?mamba|npx"
)
_SHELL = re.compile(r"(ba|da|k|z)?sh")
_INTERPRETER = re.compile(
    r"(python|pypy|ruby|perl|lua|luajit|php)[\d.]*t?|node(js)?|deno|bun|java|dotnet|julia|Rscript"
)
_WITH_VALUE = (
    "-X",
    "-W",
    "-cp",
    "-classpath",
    "--class-path",
    "-r",
    "--require",
    "--import",
)  # Of interpreters.
_NO_PROGRAM = re.compile(r"-.*|\w+=.*|[\d.,:-]+[smhd]?|0x[\da-f]+|run|x86_64|aarch64", re.DOTALL)


def subject(command: Sequence[str]) -> str:
    """Its source file or script; or else its output, its module, or its first words that are no options."""
    words = list(pairwise(command))
    found = (
        [word for before, word in words if before not in _OUTPUT_OPTIONS and _is_source(word)][:1]
        or [word for option in ("-o", "-m") for before, word in words if before == option][:1]
        or [word for before, word in words if not word.startswith("-") and not _is_value(before, word)][:2]
    )
    text = " ".join(word if " " in word else word.rstrip("/").rpartition("/")[2] for word in found)
    text = " ".join(text.split())
    return text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"


def _is_value(before: str, word: str) -> bool:
    """Of an option, as in `-w 4`."""
    return before.startswith("-") and word[:1].isdigit()


def _is_source(word: str) -> bool:
    return " " not in word and bool(_SOURCE.fullmatch(word))


def _base(word: str) -> str:
    return word.rstrip("/").rpartition("/")[2]


def runs_others(name: str) -> bool:
    """Whether a program is a launcher, a shell or an interpreter."""
    return any(kind.fullmatch(name) for kind in (_LAUNCHER, _SHELL, _INTERPRETER))


def _launched(command: Sequence[str], ran: Collection[str]) -> Sequence[str]:
    """Which of a launcher's options take values is not known, so a word that names a process is surest."""
    words = [(at, word) for at, word in enumerate(command) if at and not _NO_PROGRAM.fullmatch(word)]
    known = {name[:15] for name in ran}  # The kernel keeps no more than that.
    places = (
        [at for at, word in words if _base(word)[:15] in known or runs_others(_base(word))]
        or [at for at, _ in words if not re.fullmatch(r"-[^=]*[^=\d-]", command[at - 1])]
        or [at for at, _ in words[-1:]]
    )
    return command[places[0] :] if places else []


def program_of(command: Sequence[str], ran: Collection[str] = ()) -> str:
    """The program, script or module, without what starts it. `ran` are the names of its processes."""
    name = _base(command[0]) if command else ""
    if _LAUNCHER.fullmatch(name):
        return program_of(_launched(command, ran), ran) or name
    if not runs_others(name):
        return name
    for before, word in pairwise(command):
        if _SHELL.fullmatch(name) and re.fullmatch("-[a-z]*c", before):
            with suppress(ValueError):  # The last of several commands is what the others prepare for.
                return program_of(["exec", *shlex.split(re.split(r"&&|;", word.strip("; "))[-1])], ran)
        if before in ("-c", "-e"):
            break
        if not word.startswith("-") and before not in _WITH_VALUE and word != "run":
            return _base(word)
    return name
