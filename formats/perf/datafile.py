"""Reads the files that `perf record` writes, to a file or to a pipe."""

import mmap
import os
import struct
from pathlib import Path

import numpy as np

from timeloom.formats.base.arrays import FOREVER
from timeloom.formats.base.errors import DamagedError, TimeloomError
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import Notice
from timeloom.formats.perf import abi
from timeloom.formats.perf.abi import Field, Record
from timeloom.formats.perf.decoder import Decoder
from timeloom.formats.perf.deferred import DeferredChains
from timeloom.formats.perf.identity import KERNEL_PATH, RecordedKernel, untouched_build_ids
from timeloom.formats.perf.layout import Layout, Layouts, text_of
from timeloom.formats.perf.processes import ProcessTable
from timeloom.formats.perf.records import Records, damaged
from timeloom.formats.perf.unpacking import PACKED, gathered
from timeloom.formats.perf.unwinding import Unwinder
from timeloom.formats.symbols.resolver import VDSO, Symbols

_BUILD_IDS, _HOST, _RELEASE, _MACHINE, _COMMAND, _EVENT_NAMES, _FOLDER = 2, 3, 4, 6, 11, 12, 24

CUT_SHORT = Notice(
    "perf-data-cut-short", "The perf.data file is cut short, so its end is missing.", missing=True
)
NOT_UNWOUND = Notice(
    "perf-stacks-not-unwound",
    "Stacks from `--call-graph dwarf` are unwound only on Linux on the same kind of processor, and those "
    "from `lbr` never. So callers are missing and inclusive figures are too low. For whole stacks, open the "
    "output of `perf script`.",
    missing=True,
)
STOPPED = Notice(
    "perf-stacks-stopped",
    "Stacks that end at a module which is not on this machine as it was recorded: {count}. For their "
    "callers, open the file where it was recorded, or the output of `perf script`.",
    missing=True,
)
NOT_DECODED = Notice(
    "perf-auxtrace",
    "Hardware traces, such as Intel PT, are left out. For their samples, open the output of `perf script`.",
    missing=True,
)
NO_TIMES = Notice("perf-no-times", "The samples have no times, so the timeline shows them all at its start.")


def _string(data: bytes, at: int = 0) -> tuple[str, int]:
    end = at + 4 + struct.unpack_from("<I", data, at)[0]
    return text_of(data[at + 4 : end]), end


def _read_header(data: mmap.mmap, layouts: Layouts) -> tuple[int, int, dict[int, bytes]]:
    """Where the records start and end, and the sections that follow them."""
    entry_size, first, size, start, length = struct.unpack_from("<5Q", data, 16)
    if entry_size < 80 or first + size > len(data) or start > len(data):
        raise damaged("its header points outside the file")
    for at in range(first, first + size, entry_size):
        ids, ids_size = struct.unpack_from("<QQ", data, at + entry_size - 16)
        layouts.add(data[at : at + entry_size - 16], data[ids : ids + ids_size])
    if not length:  # perf was killed before it could complete the header.
        return start, len(data) + 1, {}
    features, at = {}, start + length
    present = int.from_bytes(data[72:104], "little")
    for feature in range(256):
        if present >> feature & 1 and at + 16 <= len(data):
            offset, size = struct.unpack_from("<QQ", data, at)
            if offset + size <= len(data):
                features[feature] = data[offset : offset + size]
            at += 16
    return start, min(start + length, len(data) + 1), features


def _name_events(layouts: Layouts, section: bytes) -> None:
    count, attributes_size = struct.unpack_from("<II", section)
    at = 8
    for layout in layouts.all[:count]:
        (ids,) = struct.unpack_from("<I", section, at + attributes_size)
        layout.name, at = _string(section, at + attributes_size + 4)
        at += 8 * ids


def _build_ids(records: Records) -> dict[str, str]:
    found = {}
    for _, misc, body in records.each():
        size = body[24] if misc & abi.MISC_BUILD_ID_SIZE else 20
        found[text_of(body[28:])] = body[4 : 4 + min(size, 20)].hex()
    return found


def _describe_run(builder: Builder, features: dict[int, bytes]) -> None:
    builder.run.host = _string(features[_HOST])[0] if _HOST in features else ""
    builder.run.system = f"Linux {_string(features[_RELEASE])[0]}" if _RELEASE in features else ""
    if section := features.get(_COMMAND):
        at = 4
        for _ in range(struct.unpack_from("<I", section)[0]):
            word, at = _string(section, at)
            builder.run.command.append(word)


def _parts(path: Path) -> list[Path]:
    """`perf record --threads` writes a folder, in which `data` has the header and `data.N` the samples."""
    if parts := sorted(part for part in path.parent.glob("data.[0-9]*") if part.is_file()):
        return parts
    raise TimeloomError("this is only the header of a `perf record --threads` folder. Open it in its folder.")


def _note_limits(builder: Builder, sampled: list[Layout], unwinder: Unwinder | None) -> None:
    copied = any(
        (layout.has(Field.STACK_USER) and not (unwinder and layout.copies_stacks))
        or layout.attributes.branch_sample_type & abi.BRANCH_CALL_STACK
        for layout in sampled
    )
    builder.note(NOT_UNWOUND, copied)
    builder.note(STOPPED, unwinder.stopped if unwinder else 0)
    builder.note(NO_TIMES, not all(layout.has(Field.TIME) for layout in sampled))
    if not any(layout.has(Field.READ) for layout in sampled):
        builder.run.sampled_apart = True


def _read(data: mmap.mmap, path: Path, builder: Builder) -> None:
    layouts = Layouts()
    piped = struct.unpack_from("<Q", data, 8)[0] == abi.PIPE_HEADER_SIZE
    start, end, features = (abi.PIPE_HEADER_SIZE, len(data), {}) if piped else _read_header(data, layouts)
    records, stop = Records.split(data, start, end)
    whole = stop >= end and (piped or len(features) >= int.from_bytes(data[72:104], "little").bit_count())
    builder.note(NOT_DECODED, len(records.of_type(Record.AUXTRACE)) > 0)
    if _FOLDER in features or len(records.of_type(*PACKED)):
        records, unpacked = gathered(records, _parts(path) if _FOLDER in features else [])
        whole &= unpacked
    layouts.learn(records)
    if not layouts.all:
        raise damaged("it describes no event")
    for _, _, body in records.of_type(Record.FEATURE).each():
        features[int.from_bytes(body[:8], "little")] = body[8:]
    if _EVENT_NAMES in features:
        _name_events(layouts, features[_EVENT_NAMES])
    _describe_run(builder, features)

    samples = records.of_type(Record.SAMPLE)
    known = layouts.of_samples(samples)
    times = layouts.sample_times(samples[known >= 0])
    origin = int(times.min()) if len(times) else 0
    if origin < 0 or int(times.max(initial=0)) - origin >= FOREVER:
        raise damaged("a sample's time lies centuries ahead")
    processes = ProcessTable(builder, builder.run.host)
    symbols = Symbols(builder, local=False)
    first = layouts.all[0].attributes
    symbols.imported = path, first.clockid if first.use_clockid else None
    decoder = Decoder(builder, symbols, processes, origin, live=False)
    decoder.layouts, decoder.deferred = layouts, DeferredChains(records)
    section = features.get(_BUILD_IDS, b"")
    for listed in (Records.split(section, 0, len(section))[0], records.of_type(Record.BUILD_ID)):
        decoder.tasks.build_ids |= _build_ids(listed)
    ids = decoder.tasks.build_ids
    untouched = untouched_build_ids(records, builder.run.host, path.stat().st_mtime, origin, ids)
    ids |= untouched
    symbols.untouched = set(untouched)
    here = os.uname()
    same_release = (builder.run.host, builder.run.system) == (here.nodename, f"Linux {here.release}")
    decoder.stacks.kernel = RecordedKernel(records, ids.get(KERNEL_PATH, ""), same_release)
    machine = _string(features[_MACHINE])[0] if _MACHINE in features else here.machine
    if machine == here.machine and any(layout.copies_stacks for layout in layouts.all):
        decoder.unwinder = Unwinder.if_installed(decoder.tasks, {*untouched, *[VDSO] * same_release})
    sampled = np.unique(known[known >= 0]).tolist()
    for event in sampled or [0]:
        decoder.metric(event)
    decoder.add(records)
    processes.finish()
    decoder.note_losses()
    builder.note(CUT_SHORT, not whole)
    _note_limits(builder, [layouts.all[event] for event in sampled], decoder.unwinder)


def read_perf_data(path: Path, builder: Builder, name: Path | None = None) -> None:
    """Time 0 is the first sample. `name` is what the user calls the file, if `path` is a copy."""
    name = name or path
    with path.open("rb") as stream:
        magic = stream.read(len(abi.MAGIC))
        if magic == abi.MAGIC[::-1]:
            raise TimeloomError(f"{name} is from a big-endian machine. Convert it there with `perf script`.")
        if magic != abi.MAGIC:
            raise DamagedError(f"{name} is not a perf.data file. Give one that `perf record` wrote.")
        # Arrays share the mapping, which is released with the last of them.
        data = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    try:
        _read(data, path, builder)
    except (struct.error, IndexError):
        raise damaged("its header is cut short or contradicts itself") from None
