import json
import shutil
import struct

import numpy as np
import pytest
from probing import built, spooling
from spools import KINDS, blocks_of, kept_spool, rounds_of, sealed, sealed_uprobes
from support import run

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.parts import Part
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import ENTER, INHERIT, KIND_BITS, LEAVE
from timeloom.formats.query.trace import Trace
from timeloom.formats.spool import blocks
from timeloom.formats.spool.blocks import Kind
from timeloom.formats.spool.checked_json import with_checksum
from timeloom.formats.spool.events import EventFeed
from timeloom.formats.spool.folder import Spool
from timeloom.formats.spool.kernels import INSTANT, unpack
from timeloom.formats.spool.processes import Processes
from timeloom.formats.symbols.resolver import Symbols

EVENTS = 2 * (2 + 300_000)


@pytest.fixture(scope="module")
def whole(build, tmp_path_factory):
    program = build("family.c", "-O2", "-finstrument-functions", "-pthread")
    with spooling(tmp_path_factory.mktemp("whole")) as (spool, environment):
        run(program, "work", 300_000, env=environment)
    return spool


@pytest.fixture
def spool(whole, tmp_path):
    return Spool(shutil.copytree(whole.folder, tmp_path / "copy.spool"))


def varints(*numbers):
    data = []
    for number in numbers:
        while number >= 0x80:
            data.append(number & 0x7F | 0x80)
            number >>= 7
        data.append(number)
    return np.frombuffer(bytes(data), np.uint8)


def unpacked(data, count, regions, clock=((0, 1), (0, 1)), start=0):
    times, codes, state = np.empty(count, np.int64), np.empty(count, np.int64), np.zeros(2, np.int64)
    whole = unpack(data, start, *map(np.array, clock), np.array(regions), state, times, codes)
    return (times, codes) if whole else None


def test_unpacking_agrees_with_plain_interpolation():
    random = np.random.default_rng(1)
    regions = random.permutation(5000)
    events, expected, depth = [], [], 0
    for _ in range(3000):
        definition, kind = int(random.integers(5000)), int(random.choice([ENTER, INHERIT]))
        leaves = depth > 0 and random.random() < 0.5
        depth += -1 if leaves else 1
        events.append((LEAVE if leaves else definition << KIND_BITS | kind, int(2 ** random.uniform(0, 36))))
        expected.append(LEAVE if leaves else regions[definition] << KIND_BITS | kind)
    ticks = np.cumsum([delta for _, delta in events])
    clock_ticks = np.linspace(0, ticks[-1] + 1, 40).astype(np.int64)
    clock_times = np.cumsum(random.integers(10**9, 10**10, 40))
    boot = 2**60  # More than a float can hold to the tick.

    data = varints(*(number for event in events for number in event))
    times, codes = unpacked(data, len(events), regions, (clock_ticks + boot, clock_times), boot)

    assert codes.tolist() == expected
    assert np.abs(times - np.interp(ticks, clock_ticks, clock_times)).max() <= 1.01


@pytest.mark.parametrize(
    "data",
    [
        varints(LEAVE, 0),
        varints(1 << KIND_BITS, 0),
        varints(2 << KIND_BITS, 0),
        varints(0, 300)[:-1],
        varints(0, 2**70),
    ],
    ids=["leave without enter", "undefined", "beyond the definitions", "cut off", "too long"],
)
def test_unpacking_refuses_nonsense(data):
    assert unpacked(varints(0, 300), 1, [7, -1])
    assert unpacked(data, 1, [7, -1]) is None


def test_a_whole_spool_gives_a_complete_trace(spool):
    calls = built(spool)
    assert (calls.events, calls.complete) == (EVENTS, True)


def test_little_that_is_fed_lies_beyond_the_settled_time(build, tmp_path, monkeypatch):
    threads, block, step = 4, 1 << 16, 1 << 17
    with spooling(tmp_path) as (spool, environment):
        program = build("family.c", "-O2", "-finstrument-functions", "-pthread")
        run(program, "threads", 500_000, env=environment)
    fed = []
    with Builder(spool.trace) as builder:
        monkeypatch.setattr(builder, "add_events", lambda _, times, codes, **more: fed.append(times))
        feed = EventFeed(
            [Part(spool.events)],
            builder,
            Symbols(builder),
            Processes(builder, spool.read_header(), spool.commands),
            spool.read_header().origin,
        )
        while (settled := feed.advance()) is not None:
            ahead = sum(len(times) - np.searchsorted(times, settled) for times in fed)
            assert ahead <= threads * block + step
    assert sum(map(len, fed)) == 2 * (1 + threads * 500_002)


@pytest.mark.parametrize("share", [0, 0.5, 0.99999])
def test_a_spool_that_is_cut_off_says_so(spool, share):
    data = spool.events.read_bytes()
    spool.events.write_bytes(data[: int(len(data) * share)])
    calls = built(spool)
    assert "end early" in calls.warnings and not calls.complete
    assert share * EVENTS - 70_000 <= calls.events <= share * EVENTS + 70_000


def test_a_flipped_bit_anywhere_is_noticed(spool):
    data = spool.events.read_bytes()
    for position in [0, 8, 12, 20, 100, len(data) // 2, len(data) - 60, len(data) - 1]:
        damaged = bytearray(data)
        damaged[position] ^= 0x10
        spool.events.write_bytes(damaged)
        assert not built(spool).complete, position


def test_a_spool_of_a_newer_timeloom_is_refused_by_name_whatever_else_it_holds(spool):
    assert json.loads(spool.header.read_text())["version"] == 2
    spool.header.write_text(json.dumps({"format": "timeloom spool", "version": 99, "new": []}))
    with pytest.raises(TimeloomError, match="version 99, from a newer timeloom"):
        built(spool)


@pytest.mark.parametrize("kind", KINDS)
def test_a_kept_spool_of_the_first_version_is_read_whole(tmp_path, kind):
    calls = built(spool := kept_spool(kind, tmp_path))
    name, count = {"python": ("fib", 41), "mpi": ("MPI_Sendrecv", 10)}.get(kind, ("turn", 21))
    with Trace(spool.trace) as trace:  # Its programs are gone, and with them only their names.
        assert all(notice.name.startswith("module-missing") for notice in trace.notices if notice.missing)
    assert calls.threads
    assert kind in ("samples", "openmp") or calls.flat[name] == count


@pytest.mark.parametrize(
    "change",
    [
        {"version": "2"},
        {"version": 0},
        {"origin": 2**63},
        {"finished": "no"},
        {"run": {"command": [None]}},
        {"run": {"settings": {"events": 1}}},
        {"run": {"exit_status": 2**64}},
        {"run": {"call_costs": {"native": float("nan")}}},
        {"notices": [[{"name": "a", "text": []}, 1]]},
    ],
    ids=str,
)
def test_a_header_with_an_impossible_value_is_refused(spool, change):
    spool.header.write_bytes(with_checksum(json.loads(spool.header.read_text()) | change))
    with pytest.raises(TimeloomError, match="damaged"):
        built(spool)


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"format": "timeloom spool", "version": 1}'])
def test_a_damaged_header_is_refused(spool, text):
    spool.header.write_text(text)
    with pytest.raises(TimeloomError, match="damaged"):
        built(spool)


def test_removing_a_spool_spares_files_that_are_not_its_own(spool):
    (spool.folder / "notes.txt").write_text("mine")
    spool.remove()
    assert [path.name for path in spool.folder.iterdir()] == ["notes.txt"]


def test_a_spool_that_is_half_removed_is_not_taken_for_a_recording(spool):
    spool.samples.mkdir()  # Its removal fails, which stops the rest as a kill would.
    with pytest.raises(OSError):
        spool.remove()
    with pytest.raises(TimeloomError, match="nothing to recover"):
        built(spool)


def with_blocks_added(spool, *added):
    """They follow the first thread's beginning. Each is a kind, and a function of its stream and ticks."""
    found = blocks_of(spool.events.read_bytes())
    at = next(at for at, (kind, _) in enumerate(found) if kind in (Kind.EVENTS, Kind.TREE))
    stream, ticks = struct.unpack_from("=qq", found[at][1])
    found[at:at] = [(kind, body(stream, ticks)) for kind, body in added]
    spool.events.write_bytes(sealed(found))
    return spool


def events(*pairs):
    data = varints(*(number for pair in pairs for number in pair)).tobytes()
    return Kind.EVENTS, lambda stream, ticks: blocks.EVENTS.pack(stream, ticks, len(pairs)) + data


def heap_note(kind, *values):
    pieces = [value >> shift & 2**28 - 1 for value in values for shift in (0, 28, 56)]
    words = [1 << 28 | 4 ** len(values) - 1 << 8 | 96 + kind, *pieces]
    return events(*((word << KIND_BITS | INSTANT, 0) for word in words + [0] * (len(words) % 2)))


def spilled(*row):
    return Kind.SPILLED, lambda *_: struct.pack("=q", 2) + varints(*row, *row).tobytes()


IMPOSSIBLE = {
    "a reading of the clock": (Kind.CLOCK, lambda _, ticks: blocks.CLOCK.pack(ticks, -(2**63), 0)),
    "a time": events((ENTER, 2**62)),
    "a mark after an enter": events((ENTER, 1), *[(999 << KIND_BITS | INSTANT, 0)] * 4),
    "a count of losses": (Kind.COUNTS, lambda *_: struct.pack("=qq", 0, -1)),
    "a sum of calls": spilled(0, 2**62, 0, 0),
    "a size of a block": heap_note(0, 16, 0, 2**22),
}


@pytest.mark.parametrize("block", IMPOSSIBLE.values(), ids=IMPOSSIBLE)
def test_a_block_with_a_sound_checksum_and_an_impossible_figure_ends_the_events(tmp_path, block):
    calls = built(with_blocks_added(kept_spool("calls", tmp_path), block))
    assert "damaged" in calls.warnings and not calls.complete
    assert calls.events == 0


def test_a_stray_value_in_a_free_takes_no_memory(tmp_path):
    spool = with_blocks_added(kept_spool("calls", tmp_path), heap_note(1, 16, 0, 2**50))
    assert built(spool).flat["turn"] == 21


@pytest.mark.parametrize("place", ["site", "round", "hit"])
def test_uprobes_with_an_impossible_figure_are_cut_off_there(tmp_path, place):
    spool = kept_spool("uprobes", tmp_path)
    table, rounds = rounds_of(spool.uprobes.read_bytes())
    if place == "site":
        table["sites"][0]["low"] = 2**64
    elif place == "round":
        rounds[0][0] = 2**63 - 1
    else:
        hit = struct.pack("=IHH", 9, 2, 88)
        first = next(fields for fields in rounds if hit in fields[2])
        first[2] = bytearray(first[2])
        struct.pack_into("=q", first[2], first[2].index(hit) + 16, 2**61)
    spool.uprobes.write_bytes(sealed_uprobes(table, rounds))
    assert "uprobes is cut off or damaged" in built(spool).warnings
    with Trace(spool.trace) as trace:
        assert trace.duration < 60 * 10**9
