"""Real spools with each of their files damaged. A long run also records new ones, with their programs.

Every file has checksums, so damage to any must be noticed, and so must a file that is cut short. Where the
checksums are mended, a changed number may be as good as the true one; the trace must then still be one that
can be read, with figures that are possible.
"""

import json
import multiprocessing
import re
import resource
import signal
import traceback
from pathlib import Path

import pytest
from fuzzing import BINARY, SCALE, TEXT, cases, cut_short, damaged
from spools import (
    KINDS,
    batches_of,
    blocks_of,
    kept_spool,
    record_spool,
    rounds_of,
    sealed,
    sealed_samples,
    sealed_uprobes,
)
from support import lacking

from timeloom.formats.base.arrays import FOREVER
from timeloom.formats.base.errors import RecordError, TimeloomError
from timeloom.formats.model import KIND_BITS
from timeloom.formats.profiles.profile import Selection, profile
from timeloom.formats.query.links import link_batches
from timeloom.formats.query.trace import Trace
from timeloom.formats.spool import blocks
from timeloom.formats.spool.blocks import Kind
from timeloom.formats.spool.checked_json import with_checksum
from timeloom.formats.spool.folder import Spool
from timeloom.formats.spool.kernels import INSTANT
from timeloom.formats.spool.reader import build_trace
from timeloom.viewer.reports.summary import closing_summary

pytestmark = pytest.mark.long

CPU_SECONDS = 120  # For one case, which may have to compile a kernel.
SECONDS = 900  # For one that hangs without working.
MORE_MEMORY = 2 << 30

PIECE_BITS = 28
WITH_NOTES = ("locks", "heap", "openmp", "mpi")
VARINT = re.compile(rb"[\x80-\xff]*[\x00-\x7f]")
VARINTS_FROM = {Kind.EVENTS: blocks.EVENTS.size, Kind.TREE: blocks.TREE.size, Kind.SPILLED: 8}
ODD_VALUES = [
    None,
    True,
    -1,
    2**63,
    -(2**63),
    1e308,
    float("nan"),
    "",
    "x\0",
    "\ud800",
    "9" * 30,
    [],
    [1],
    {},
]


def read(spool):
    """The figures of its trace, and the warnings."""
    build_trace(spool, spool.trace, force=True)
    with Trace(spool.trace) as trace:
        closing_summary(trace)
        figures = [trace.duration, trace.events, trace.samples, repr(trace.threads), trace.tracks, trace.run]
        figures += [batch.matrix.tolist() for batch in link_batches(trace, (0, FOREVER))]
        assert 0 <= trace.duration < FOREVER
        for metric in trace.metrics:
            rows = profile(trace, Selection(metric.name), by="path").rows
            assert all(0 <= row.exclusive <= row.inclusive and (row.calls or 0) >= 0 for row in rows), metric
            figures += [(row.path, row.calls, row.exclusive) for row in rows]
        return figures, set(trace.warnings)


def with_a_varint_changed(body, start, chance):
    """Its neighbours keep their meaning, which damage to bytes seldom allows."""
    found = list(VARINT.finditer(body, start, 4096))
    if not found:
        return body
    index = chance.randrange(len(found))
    old = found[index - index % 2 if chance.random() < 0.7 else index]  # Among events, mostly a code.
    value = number_in(old[0])
    value ^= chance.choice([1 << chance.randrange(32), 1 << chance.randrange(63), value & ~3, 2**63 - 4])
    return body[: old.start()] + varint(value) + body[old.end() :]


def number_in(data):
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(data))


def varint(value):
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def with_a_note_changed(events, chance):
    """One that is still well formed, so that its library's reader gets it. See formats/spool/notes.py."""
    found, notes = blocks_of(events), {}
    for at, (kind, body) in enumerate(found):
        if kind == Kind.EVENTS:
            numbers = list(map(number_in, VARINT.findall(body, blocks.EVENTS.size)))
            for index, code in enumerate(numbers[::2]):
                if code & INSTANT == INSTANT and code >> KIND_BITS >= 1 << PIECE_BITS:
                    notes.setdefault(code >> KIND_BITS & 0xFF, []).append((at, numbers, index))
    at, numbers, first = chance.choice(notes[chance.choice(sorted(notes))])
    head, *words = (code >> KIND_BITS for code in numbers[2 * first :: 2])
    sizes, words, kind = [head >> 8 + 2 * place & 3 for place in range(8)], iter(words), head & 0xFF
    values = [sum(next(words, 0) << PIECE_BITS * piece for piece in range(size)) for size in sizes]
    if chance.random() < 0.2:
        kind = kind // 32 * 32 + chance.randrange(10)
    for _ in range(chance.choice([1, 1, 2])):
        place = chance.randrange(min(8, 9 - sizes.count(0)))
        nearby = [values[place] + 1, values[place] ^ 1 << chance.randrange(64), chance.choice(values)]
        values[place] = chance.choice([*nearby, 0, 2, -1, -2, 2**31, 2**32, 2**62, 2**63 - 1, 2**63]) % 2**64
    pieces = [value >> PIECE_BITS * piece & (1 << PIECE_BITS) - 1 for value in values for piece in range(3)]
    new = [head & -(1 << 24) | 0xFFFF << 8 | kind, *pieces, 0]
    length, delta = sum(sizes) + 2 & -2, numbers[2 * first + 1]
    numbers[2 * first : 2 * (first + length)] = [n for word in new for n in (word << KIND_BITS | INSTANT, 0)]
    numbers[2 * first + 1] = delta
    stream, ticks, count = blocks.EVENTS.unpack_from(found[at][1])
    start = blocks.EVENTS.pack(stream, ticks, count + len(new) - length)
    found[at] = Kind.EVENTS, start + b"".join(map(varint, numbers))
    return sealed(found)


def with_checksums_mended(events, chance):
    found = blocks_of(events)
    for _ in range(chance.choice([1, 1, 2, 4])):
        wanted = chance.choice([kind for kind, _ in found if kind in VARINTS_FROM] or [Kind.CLOCK])
        if chance.random() < 0.5:
            wanted = chance.choice(sorted({kind for kind, _ in found}))
        at = chance.choice([at for at, (kind, _) in enumerate(found) if kind == wanted])
        (kind, body), how = found[at], chance.random()
        if how < 0.05:
            del found[at]
        elif how < 0.15:
            found.insert(chance.randrange(len(found)), found.pop(at) if how < 0.1 else found[at])
        elif how < 0.2:
            found[at] = chance.choice(list(Kind)), body
        elif how < 0.7 and kind in VARINTS_FROM:
            found[at] = kind, with_a_varint_changed(body, VARINTS_FROM[kind], chance)
        elif how < 0.8:
            found[at] = kind, damaged(body[:32], chance, BINARY[:1] + BINARY[4:]) + body[32:]
        else:
            found[at] = kind, damaged(body, chance)
    return sealed(found)


def with_a_value_changed(value, chance):
    if not (value and isinstance(value, dict | list)) or chance.random() < 0.15:
        return chance.choice(ODD_VALUES)
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    key = "run" if isinstance(value, dict) and "run" in value and chance.random() < 0.5 else key
    value[key] = with_a_value_changed(value[key], chance)
    return value


def with_its_json_damaged(data, chance):
    line, newline, rest = data.partition(b"\n")
    if chance.random() < 0.5:
        return damaged(line.rstrip(), chance, TEXT) + newline + rest
    return json.dumps(with_a_value_changed(json.loads(line), chance)).encode() + newline + rest


def with_a_member_changed(fields, chance):
    changed = with_a_value_changed(fields, chance)
    return changed if isinstance(changed, dict) else {}


def with_the_header_mended(data, chance):
    return with_checksum(with_a_member_changed(json.loads(data), chance))


def with_the_table_mended(data, chance):
    table, rounds = rounds_of(data)
    return sealed_uprobes(with_a_member_changed(table, chance), rounds)


def with_a_round_mended(data, chance):
    table, rounds = rounds_of(data)
    if chance.random() < 0.2:
        chance.choice(rounds)[chance.randrange(2)] = chance.choice([0, -1, -2, 2**62, 2**63 - 1, -(2**63)])
    else:
        (fields,) = chance.choices(rounds, [len(records) for *_, records in rounds])
        records = damaged(fields[2], chance)
        fields[2] = records + bytes(-len(records) % 8)
    return sealed_uprobes(table, rounds)


def with_a_batch_mended(data, chance):
    batches = batches_of(data)
    (at,) = chance.choices(range(len(batches)), [len(batch) for batch in batches])
    batches[at] = damaged(batches[at], chance)
    return sealed_samples(batches)


def cut_or_removed(data, chance):
    return None if chance.random() < 0.1 else damaged(data, chance, [cut_short])


# The file, what is done to it, whether that must be noticed, and how many cases there are.
DAMAGE = [
    ("events", damaged, True, 2),
    ("events", with_checksums_mended, False, 6),
    ("events", with_a_note_changed, False, 4),
    ("samples", damaged, True, 4),
    ("samples", with_a_batch_mended, False, 4),
    ("uprobes", damaged, True, 4),
    ("uprobes", with_its_json_damaged, True, 2),
    ("uprobes", with_a_round_mended, False, 8),
    ("uprobes", with_the_table_mended, False, 4),
    ("run.json", with_its_json_damaged, True, 1),
    ("run.json", with_the_header_mended, False, 1),
    *((name, cut_or_removed, True, 1) for name in ("events", "samples", "uprobes")),
]


def try_damage(spool, kind, original, latest, failures):
    """Runs in a process of its own, which the limits end if a case runs away."""
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + MORE_MEMORY, resource.getrlimit(resource.RLIMIT_AS)[1]))
    for number in (signal.SIGPROF, signal.SIGALRM):
        signal.signal(number, signal.SIG_DFL)
    for name, damage, noticeable, count in DAMAGE:
        path = spool.folder / name
        if not path.exists() or (damage is with_a_note_changed and not kind.endswith(WITH_NOTES)):
            continue
        sound = path.read_bytes()
        for label, chance in cases(f"{kind}: {name} {damage.__name__}", count):
            latest.write_text(label)
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            signal.alarm(SECONDS)
            data = damage(sound, chance)
            path.unlink() if data is None else path.write_bytes(data)
            try:
                figures, warnings = read(spool)
                assert not noticeable or figures == original[0] or warnings - original[1], "nothing is said"
            except TimeloomError:
                pass
            except Exception:
                (failures.parent / label).write_bytes(data or b"")
                with failures.open("a") as file:
                    file.write(f"{label}\n{traceback.format_exc(-4)}\n")
            path.write_bytes(sound)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("source", ["kept", "new"] if SCALE > 1 else ["kept"])
def test_a_damaged_spool_gives_a_possible_trace_or_is_refused(tmp_path, source, kind):
    if source == "kept":
        spool = kept_spool(kind, tmp_path)
    else:
        try:
            record_spool(kind, spool := Spool(tmp_path / "run.h5.spool"), tmp_path)
        except RecordError as error:
            lacking(str(error))
    latest, failures = tmp_path / "latest case", tmp_path / "failures"
    arguments = spool, f"{source} {kind}", read(spool), latest, failures
    child = multiprocessing.get_context("fork").Process(target=try_damage, args=arguments, daemon=True)
    child.start()
    child.join()

    found = failures.read_text() if failures.exists() else ""
    if child.exitcode:
        found += f"{latest.read_text()}\nThe reader crashed or hung, with status {child.exitcode}."
    if found:
        pytest.fail(found, pytrace=False)
