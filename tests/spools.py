"""Real spools of every kind, and the parts of their files that have a checksum each.

No two recordings are alike, so a fuzzer that must always do the same takes the copies in tests/fuzz/spools.
They also show that spools of this version stay readable. `python tests/spools.py` records them anew.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from support import PROGRAMS, ROOT, require, run

from timeloom.formats.perf import checksums
from timeloom.formats.perf.abi import MAGIC, PIPE_HEADER_SIZE
from timeloom.formats.spool.blocks import HEADER
from timeloom.formats.spool.checked_json import with_checksum
from timeloom.formats.spool.folder import Spool
from timeloom.formats.spool.kernels import checksum
from timeloom.formats.spool.uprobe_file import ROUND, pack_round
from timeloom.workflows.record.command import Launch, RecordOptions

KEPT = ROOT / "tests" / "fuzz" / "spools"

_HOOKED = "a_bit_of_everything.c", "gcc", "-O1", "-pthread", "-finstrument-functions"
_PARTLY_HOOKED = *_HOOKED, "-finstrument-functions-exclude-function-list=turn"
_PYTHON = "def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)\nfib(7)"

# The source, compiler and flags of PROGRAM, the command, and the options of `record`.
KINDS = {
    "calls": (_HOOKED, ["PROGRAM"], {}),
    "throttled": (_HOOKED, ["PROGRAM", "3000000"], {}),
    "samples": (_HOOKED, ["PROGRAM"], {"instrument": False, "sample": True, "frequency": 4000}),
    "woven": (_HOOKED, ["PROGRAM"], {"sample": True, "events": ["cpu-clock", "page-faults"]}),
    "summary": (_HOOKED, ["PROGRAM"], {"summarize": True}),
    "locks": (_HOOKED, ["PROGRAM"], {"locks": True, "io": True}),
    "heap": (_HOOKED, ["PROGRAM"], {"heap": True}),
    "uprobes": (_PARTLY_HOOKED, ["PROGRAM"], {"probes": ["turn"]}),
    "python": (None, [sys.executable, "-S", "-c", _PYTHON], {"c_calls": True}),
    "openmp": (("omp_constructs.c", "gcc", "-O1", "-fopenmp"), ["PROGRAM", "sharing"], {}),
    "mpi": (("ring.c", "mpicc.mpich", "-O1"), ["mpirun.mpich", "-np", "2", "PROGRAM", "5", "0"], {}),
}


class _Unfollowed(Launch):
    def follow(self, spool):
        """Only the spool is wanted."""


def record_spool(kind, spool, folder):
    """Its program is built in `folder`."""
    source, command, options = KINDS[kind]
    if source:
        shutil.copytree(PROGRAMS, folder / "tests" / "programs")
        shutil.copytree(ROOT / "recorder" / "include", folder / "recorder" / "include")
        name, compiler, *flags = source
        run(require(compiler), "-g", folder / "tests" / "programs" / name, *flags, "-o", folder / kind)
    command = [str(folder / kind) if word == "PROGRAM" else word for word in command]
    require(command[0])
    spool.folder.mkdir(parents=True)
    with mock.patch.dict(os.environ, OMP_WAIT_POLICY="passive"):
        assert _Unfollowed(RecordOptions(command, **{"sample": False} | options)).run(spool) == 0


def kept_spool(kind, folder):
    spool = Spool(folder / "run.h5.spool")
    shutil.unpack_archive(KEPT / f"{kind}.zip", spool.folder)
    return spool


def blocks_of(events):
    """The kind and body of each."""
    blocks, at = [], 0
    while at < len(events):
        _, kind, size = HEADER.unpack_from(events, at)
        at += HEADER.size + size
        blocks.append((kind, events[at - size : at]))
    return blocks


def sealed(blocks):
    """The reverse, with checksums that fit."""
    events = b""
    for kind, body in blocks:
        body += bytes(-len(body) % 8)
        words = np.frombuffer(HEADER.pack(0, kind, len(body)) + body, np.uint64, offset=8)
        events += HEADER.pack(int(checksum(words)), kind, len(body)) + body
    return events


def batches_of(samples):
    """The records under each seal."""
    batches, at = [], PIPE_HEADER_SIZE
    while at < len(samples):
        _, size, _ = checksums.CHECKSUM.unpack_from(samples, at)
        at += checksums.CHECKSUM.size + size
        batches.append(samples[at - size : at])
    return batches


def sealed_samples(batches):
    return (
        MAGIC
        + PIPE_HEADER_SIZE.to_bytes(8, sys.byteorder)
        + checksums.with_checksums(batches, PIPE_HEADER_SIZE)
    )


def rounds_of(uprobes):
    """The table, and the time, hits and records of each round."""
    rounds, at = [], uprobes.index(b"\n") + 1
    table = json.loads(uprobes[:at])
    while at < len(uprobes):
        _, size, settled, hits = ROUND.unpack_from(uprobes, at)
        at += ROUND.size + size
        rounds.append([settled, hits, uprobes[at - size : at]])
    return table, rounds


def sealed_uprobes(table, rounds):
    uprobes = with_checksum(table) + b"\n"
    for fields in rounds:
        uprobes += pack_round(len(uprobes), *fields)
    return uprobes


def _make_anonymous(spool):
    """Name nothing of this machine, so that all read it alike. Lengths stay, since records hold them."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_bytes().strip()

    def hidden(data):
        for folder in (os.fsencode(ROOT), os.fsencode(sys.base_prefix), b"/usr/lib"):
            data = data.replace(folder, b"/".ljust(len(folder), b"x"))
        return data.replace(boot, b"0" * len(boot))

    header = json.loads(hidden(spool.header.read_bytes()))
    header["run"] |= {"host": "here", "system": "Linux"}
    spool.header.write_bytes(with_checksum(header) + b"\n")
    if spool.events.exists():
        blocks = blocks_of(spool.events.read_bytes())
        spool.events.write_bytes(sealed((kind, hidden(body)) for kind, body in blocks))
    if spool.samples.exists():
        spool.samples.write_bytes(sealed_samples(batches_of(hidden(spool.samples.read_bytes()))))
    if spool.uprobes.exists():
        spool.uprobes.write_bytes(sealed_uprobes(*rounds_of(hidden(spool.uprobes.read_bytes()))))


if __name__ == "__main__":
    for kind in sys.argv[1:] or KINDS:
        with tempfile.TemporaryDirectory() as folder:
            spool = Spool(Path(folder, "run.h5.spool"))
            record_spool(kind, spool, Path(folder))
            _make_anonymous(spool)
            shutil.make_archive(KEPT / kind, "zip", spool.folder)
