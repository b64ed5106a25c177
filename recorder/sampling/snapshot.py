"""Describes running processes in the records that the kernel would have written as they started."""

import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress

from timeloom.formats.base.processes import read_stat
from timeloom.formats.perf import abi
from timeloom.formats.perf.abi import Record, pack_record

_ASLEEP = b"SDTtIP"  # A thread in state R may be running or preempted, which its next record tells.


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def _text(text: bytes) -> bytes:
    return text + bytes(8 - len(text) % 8)


def threads_of(pid: int) -> list[int]:
    """Empty if it has ended."""
    try:
        return sorted(map(int, os.listdir(f"/proc/{pid}/task")))
    except (FileNotFoundError, ProcessLookupError):
        return []


def _as_we_see_it(path: bytes, task: str) -> bytes:
    """In a container, a path may name another file than it does here."""
    theirs = os.fsencode(f"{task}/root") + path
    if not path.startswith(b"/") or not os.path.exists(theirs):
        return path
    return path if os.path.exists(path) and os.path.samefile(path, theirs) else theirs


def _mappings(task: str) -> Iterator[bytes]:
    """The bodies of mmap records, from the start address on."""
    for line in _read(f"{task}/maps").split(b"\n")[:-1]:
        span, access, offset, _, inode, *named = line.split(maxsplit=5)
        if b"x" in access:
            start, end = (int(address, 16) for address in span.split(b"-"))
            path = _as_we_see_it(named[0], task) if named else b"//anon"
            yield struct.pack("3Q8xQ16x", start, end - start, int(offset, 16), int(inode)) + _text(path)


def _process(pid: int, time: int) -> Iterator[bytes]:
    mapped = False
    for tid in threads_of(pid):
        task, who = f"/proc/{pid}/task/{tid}", struct.pack("II", pid, tid)
        trailer = who + struct.pack("3Q", time, 0, 0)
        with suppress(OSError):  # It has ended, or its memory is not ours to see.
            stat = read_stat(f"{pid}/task/{tid}")
            if stat.state in b"ZX":
                continue
            yield pack_record(Record.COMM, who + _text(stat.name) + trailer)
            if stat.state in _ASLEEP:
                yield pack_record(Record.SWITCH, trailer, abi.MISC_SWITCH_OUT)
            for mapping in () if mapped else _mappings(task):
                mapped = True
                yield pack_record(Record.MMAP2, who + mapping + trailer, abi.MISC_USER)


def snapshot(pids: Iterable[int], time: int) -> bytes:
    """Take it once the kernel reports changes, with a time before that: its records then override these."""
    return b"".join(record for pid in pids for record in _process(pid, time))
