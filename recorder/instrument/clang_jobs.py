"""Hooks for clang, in the code that can call the probe and in no other: not in a GPU's, for one."""

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Sequence

from timeloom.formats.base.names import some

EVERYWHERE, AFTER_INLINING = "-finstrument-functions", "-finstrument-functions-after-inlining"

_DEVICE = re.compile(r"-f(cuda|openmp|sycl)-is-(target-)?device")
_ACTIONS = {"-emit-obj", "-S", "-emit-llvm-bc", "-emit-llvm"}
_INLINE_ONLY = re.compile(rb"^define available_externally [^@]*@([\w.$]+)\(", re.MULTILINE)

Job = list[str]


def _run(command: Sequence[str], text: bytes = b"", **environment: str) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(command, input=text, capture_output=True, env=os.environ | environment)


def _jobs(command: Sequence[str], **environment: str) -> list[Job]:
    """The programs that clang would run. There are none if it would refuse the command."""
    done = _run([command[0], "-###", *command[1:]], b"", **environment)
    listing = os.fsdecode(done.stderr)
    if done.returncode or re.search(r"^\S+: error: ", listing, re.MULTILINE):
        return []
    word = r' "((?:[^"\\]|\\.)*)"'
    lines = re.finditer(rf"^(?:{word})+$", listing, re.MULTILINE)
    return [[re.sub(r"\\(.)", r"\1", each) for each in re.findall(word, line[0])] for line in lines]


def _can_call_probe(job: Job) -> bool:
    return "-cc1" in job and "linux" in job[job.index("-triple") + 1] and not any(map(_DEVICE.fullmatch, job))


def _undefined_inlines(compiler: str, jobs: Sequence[Job]) -> list[str]:
    """Inline functions whose address, which a hook takes, is not to be had from the standard libraries."""
    names = set[bytes]()
    for job in jobs:
        if _ACTIONS.intersection(job) and "-o" in job:
            words = ["-emit-llvm" if word in _ACTIONS else word for word in job]
            words[words.index("-o") + 1] = "-"
            names.update(_INLINE_ONLY.findall(_run([*words, "-O1", "-disable-llvm-passes"]).stdout))
    if not names:
        return []
    table = b".data\n" + b"".join(b".dc.a %s\n" % name for name in names)
    link = [compiler, "-shared", "-Wl,-z,defs,--no-demangle", "-x", "assembler", "-", "-lm", "-o", os.devnull]
    complaints = _run(link, table).stderr
    return sorted(map(os.fsdecode, names.intersection(re.findall(rb"[\w.$]+", complaints))))


def _job_by_job(command: Sequence[str], flag: str) -> list[str]:
    """clang has no option that keeps a flag from OpenMP's devices, so a shell runs its programs for it."""
    folder = tempfile.mkdtemp(prefix="timeloom-")
    lines = [f"trap {shlex.quote(shlex.join(['rm', '-rf', folder]))} EXIT", "trap exit HUP INT TERM"]
    for job in _jobs(command, TMPDIR=folder):
        lines.append(shlex.join([*job, flag] if _can_call_probe(job) else job))
    return ["/bin/sh", "-ec", "\n".join(lines)]


def with_hooks(
    head: Sequence[str], arguments: Sequence[str], everywhere: bool, warn: Callable[[str], None]
) -> list[str]:
    """The whole command. `head` ends with the compiler."""
    jobs = _jobs([head[-1], *arguments])
    hosts = list(filter(_can_call_probe, jobs))
    if jobs and not hosts:
        return [*head, *arguments]  # It would warn of an unused flag, which -Werror makes fatal.
    flag = EVERYWHERE if everywhere else AFTER_INLINING
    if everywhere and (names := _undefined_inlines(head[-1], hosts)):
        warn(f"clang cannot link hooks in the inline {some(names, 3)}, so inlined calls will not be logged.")
        flag = AFTER_INLINING
    if len(hosts) == sum("-cc1" in job for job in jobs):
        return [*head, flag, *arguments]
    host_only = ["-Xarch_host", flag, *arguments]
    jobs = _jobs([head[-1], *host_only])
    if "-###" in arguments or (jobs and all((flag in job) == _can_call_probe(job) for job in jobs)):
        return [*head, *host_only]
    return _job_by_job([head[-1], *arguments], flag)
