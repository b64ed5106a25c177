"""The kernels that read Chrome's JSON and perf's records, against slow and obvious twins."""

import json
import struct
from contextlib import closing
from decimal import ROUND_HALF_UP, Decimal, localcontext
from itertools import pairwise

import numpy as np
from fuzzing import cases

from timeloom.formats.base.arrays import FOREVER
from timeloom.formats.foreign.chrome import nesting, sorting
from timeloom.formats.foreign.chrome.nesting import CODE_MASK, ORDER_SHIFT, UNNAMED
from timeloom.formats.foreign.reading import json_scanning as scanning
from timeloom.formats.model import ENTER, KIND_BITS, KIND_MASK, LEAVE, NONE, UNFINISHED, State
from timeloom.formats.perf import states
from timeloom.formats.perf.abi import Record
from timeloom.formats.perf.records import Records
from timeloom.formats.perf.tasks import BORN, ENDED, EXECED, SAMPLED


def pieces(chance, rows):
    cuts = sorted(chance.choices(range(len(rows) + 1), k=chance.randrange(6)))
    return [rows[first:last] for first, last in pairwise([0, *cuts, len(rows)]) if first < last]


def test_sorted_rows_and_a_cursor_over_them_equal_those_of_a_list(monkeypatch):
    monkeypatch.setattr(sorting, "_FEWEST", 4)
    for label, chance in cases("sorting", 60):
        monkeypatch.setattr(sorting, "RUN", chance.choice([7, 40, 1000]))
        span = chance.choice([1, 3, 2**61])
        rows = [[chance.randint(-span, span) for _ in range(3)] for _ in range(chance.randrange(200))]
        if chance.random() < 0.5:  # Nearly in order, as traces are.
            rows = [row for piece in pieces(chance, sorted(rows))[::-1] for row in piece]
        with closing(sorting.Sorter(3)) as sorter:
            for piece in pieces(chance, rows):
                sorter.add(piece)
            assert list(sorter.rows()) == sorted(rows), label
            cursor, taken = sorting.Cursor(sorter), []
            for bound in sorted([chance.randint(-span, span) for _ in range(2)] for _ in range(4)):
                taken += [row for batch in cursor.until(*bound) for row in batch.tolist()]
                assert taken == sorted(row for row in rows if row[:2] <= bound), label


def as_calls(batches):
    """Start, end, region, and the kinds of enter and leave. Fails unless all are balanced and in order."""
    events = [event for batch in batches for event in batch.T.tolist()]
    assert [time for time, _ in events] == sorted(time for time, _ in events)
    calls, stack = [], []
    for time, tag in events:
        if tag & LEAVE:
            start, code = stack.pop()
            calls.append((start, time, code >> KIND_BITS, code & KIND_MASK, tag & KIND_MASK))
        else:
            stack.append((time, tag & CODE_MASK))
    assert not stack
    return calls


def plain_pairs(edges, end, by_name):
    """Start, end, region and unfinished of each call, and how many ends were left out."""
    calls, stack, cut, strays = [], [], [], 0
    for time, leaves, region in edges:
        if not leaves:
            stack.append({"start": time, "region": region, "sure": False})
            continue
        # Calls that began at this very time, with nothing ended within them, may belong after this end.
        sure = [call for call in stack if call["sure"] or call["start"] < time]
        named = stack and region in (UNNAMED, stack[-1]["region"])
        if not named and sure and sure[-1]["region"] == region:
            call = stack.pop(len(sure) - 1)
        elif not named and any(each["region"] == region for each in stack):
            while (call := stack.pop())["region"] != region:
                cut.append((call["start"], time, call["region"], True))
            stack = [each | {"sure": True} for each in stack]
        elif not named and (late := [each for each in cut if each[2] == region]):
            cut.remove(late[-1])
            call = {"start": late[-1][0], "region": region}
        elif named or (stack and not by_name):
            call, stack = stack[-1], [each | {"sure": True} for each in stack[:-1]]
        else:
            strays += 1
            continue
        calls.append((call["start"], time, call["region"], False))
    return calls + cut + [(call["start"], end, call["region"], True) for call in stack], strays


def test_beginnings_and_ends_pair_as_a_plain_stack_pairs_them():
    for label, chance in cases("pairing", 300):
        by_name, edges = chance.random() < 0.5, []
        for time in sorted(chance.choices(range(chance.choice([3, 30])), k=chance.randint(1, 40))):
            leaves = chance.random() < 0.5
            edges.append((time, leaves, chance.randint(UNNAMED if leaves else 1, 3)))
        rows = [(0, t, n << ORDER_SHIFT | r << KIND_BITS | leaves) for n, (t, leaves, r) in enumerate(edges)]
        state = np.zeros(nesting.STATE_SIZE, np.int64)
        batches = list(nesting.paired(pieces(chance, np.array(rows)), 99, by_name, state))
        expected, strays = plain_pairs(edges, 99, by_name)
        assert state[nesting.STRAYS] == strays, label
        assert state[nesting.ENDLESS] == sum(unfinished for *_, unfinished in expected), label
        if not state[nesting.LATE]:
            found = [(*call[:3], call[4] == UNFINISHED) for call in as_calls(batches)]
            assert sorted(found) == sorted(expected), label
        slices = [row for batch in nesting.as_slices(0, batches) for row in batch.tolist()]
        found = [
            (start, -end, (tag & CODE_MASK) >> KIND_BITS, tag & LEAVE) for _, start, end, tag, _ in slices
        ]
        assert sorted(found) == sorted(expected), label


def test_a_slice_nests_whole_or_is_moved_with_all_that_follow_within_it(monkeypatch):
    for label, chance in cases("nesting", 300):
        monkeypatch.setattr(nesting, "_BATCH", chance.choice([1, 5, 100]))
        starts = chance.choices(range(30), k=chance.randint(1, 32))
        spans = [(t, FOREVER if chance.random() < 0.1 else t + chance.randrange(20)) for t in starts]
        rows = sorted((0, t, -end, n << KIND_BITS | (end == FOREVER)) for n, (t, end) in enumerate(spans))
        kept, expected, family_end = [], [], NONE
        for _, start, end, code in rows:
            around = min([60, *(call[1] for call in kept if call[1] > start)])
            if start < family_end and (code & LEAVE or -end <= family_end):
                expected.append((code, False))
            elif -end > around and not code & LEAVE:
                expected.append((code, True))
                family_end = -end
            else:
                kept.append(
                    (
                        start,
                        min(-end, around),
                        code >> KIND_BITS,
                        ENTER,
                        UNFINISHED if code & LEAVE else LEAVE,
                    )
                )
                family_end = NONE
        state, moved = np.zeros(nesting.STATE_SIZE, np.int64), []

        def move(slices, firsts, moved=moved):
            moved += zip(slices[:, 3].tolist(), firsts.tolist(), strict=True)

        calls = as_calls(nesting.nested(pieces(chance, np.array(rows)), 60, state, move))
        assert (sorted(calls), moved) == (sorted(kept), expected), label
        assert state[nesting.MOVED] == sum(first for _, first in expected), label


def random_value(chance, depth):
    kind = chance.randrange(5 if depth else 3)
    if kind == 0:
        return "".join(chance.choices('"\\{}[],:é ts', k=chance.randrange(6)))
    if kind == 3:
        return [random_value(chance, depth - 1) for _ in range(chance.randrange(3))]
    return random_object(chance, depth - 1) if kind == 4 else chance.choice([None, True, -1.5e-7, 12, 3.25])


def random_object(chance, depth):
    keys = chance.sample(
        ["ts", "dur", "ph", "name", "pid", "tid", "args", "tts", "", '"'], chance.randrange(7)
    )
    return {key: random_value(chance, depth) for key in keys}


def written(chance, value):
    style = chance.choice([{}, {"indent": 1}, {"separators": (",", ":")}, {"separators": (" , ", " : ")}])
    return json.dumps(value, **style)


def depth_of(value):
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(depth_of, value.values() if isinstance(value, dict) else value), default=0)


def as_bytes(text):
    return np.frombuffer(bytearray(text.encode()), np.uint8)


def test_objects_and_their_times_are_found_where_a_json_parser_finds_them():
    for label, chance in cases("objects", 200):
        objects = [random_object(chance, 3) for _ in range(chance.randint(1, 6))]
        texts = [written(chance, each) for each in objects]
        text, ends = ",".join(texts) + "]", (np.cumsum([len(each) + 1 for each in texts]) - 1).tolist()
        size = chance.choice([len(text), chance.randrange(len(text))])
        found, strings = (
            np.zeros((7, scanning.COLUMNS), np.int64),
            np.zeros((256, scanning.STRING_LENGTHS), np.bool_),
        )
        count, why, _, deepest = scanning.find_objects(as_bytes(text[:size]), found, strings)
        assert found[:count, scanning.END].tolist() == [end for end in ends if end <= size], label
        if size == len(text):
            assert (why, deepest) == (scanning.CLOSED, max(map(depth_of, objects))), label
        else:
            assert why == scanning.EXHAUSTED, label
        for row, each in zip(found[:count].tolist(), objects, strict=False):
            for key, at in [("ts", row[scanning.TS]), ("dur", row[scanning.DUR])]:
                value = json.JSONDecoder().raw_decode(text, at)[0] if at else "absent"
                assert value == each.get(key, "absent"), label
            arguments = json.loads(text[slice(*row[scanning.ARGS :])] or "{}")
            assert arguments == (each["args"] if isinstance(each.get("args"), dict) else {}), label


def test_the_end_of_a_value_is_found_however_the_text_is_cut():
    for label, chance in cases("values", 200):
        value = random_value(chance, 4)
        text, state, passed = written(chance, value), np.zeros(4, np.int64), 0
        for piece in pieces(chance, text + chance.choice([",", "}"]) + '"next": [1, 2]}'):
            if (end := scanning.find_value_end(as_bytes(piece), state)) >= 0:
                break
            passed += len(piece)
        assert (passed + end, state[3]) == (len(text), depth_of(value)), label


def test_times_equal_those_of_exact_decimal_arithmetic():
    for label, chance in cases("times", 1000):
        number = chance.choice(["", "-"]) + str(chance.randrange(10 ** chance.randrange(19)))
        number += chance.choice(["", "." + "".join(chance.choices("04599", k=chance.randint(1, 12)))])
        number += chance.choice(["", chance.choice(["e", "E+", "e-"]) + str(chance.randrange(25))])
        with localcontext(prec=100):
            exact = int((Decimal(number) * 1000).to_integral_value(ROUND_HALF_UP))
        expected = exact if scanning.EARLIEST < exact < scanning.LATEST else scanning.INVALID
        text = chance.choice([":%s}", ':"%s"}']) % number
        assert scanning.nanoseconds(text.encode(), np.array([1])).tolist() == [expected], (label, text)


def test_perf_records_are_split_where_they_were_joined():
    for label, chance in cases("records", 100):
        data, bounds = b"", [0]
        for _ in range(chance.randrange(12)):
            kind = chance.choice([Record.SAMPLE, Record.TRACING_DATA, Record.AUXTRACE, Record.AUXTRACE + 256])
            body, extra = chance.randbytes(chance.choice([0, 8, 300])), b""
            if kind in (Record.TRACING_DATA, Record.AUXTRACE):
                extra = chance.randbytes(chance.choice([0, 5, 700]))
                body = struct.pack("<Q", len(extra)) + body
            data += struct.pack("<IHH", kind, 0, 8 + len(body)) + body + extra
            bounds.append(len(data))
        end = chance.choice([len(data), chance.randint(0, len(data))])
        records, stop = Records.split(data, 0, end)
        assert [*records.offsets.tolist(), stop] == [bound for bound in bounds if bound <= end], label


def plain_state(history, gap_end):
    """From all of one thread's times and signs so far."""
    lives = [sign for _, sign in history if sign in (BORN, EXECED, ENDED)]
    if lives[-1:] == [ENDED]:
        return NONE
    signs = [sign for time, sign in history if time >= gap_end]
    meaning = {BORN: State.PREEMPTED, EXECED: State.RUNNING} | {state: state for state in State}
    sure = [meaning[sign] for sign in signs if sign in meaning]
    return sure[-1] if sure else State.RUNNING if signs else NONE


def test_a_threads_state_follows_from_its_own_history():
    for label, chance in cases("states", 200):
        signs = [*State, *State, SAMPLED, SAMPLED, SAMPLED, BORN, EXECED, ENDED]
        times, gap_end = sorted(chance.choices(range(40), k=40)), chance.randrange(-10, 20)
        rows = [(chance.randrange(3), time, chance.choice(signs)) for time in times]
        current, known, histories = np.tile([[NONE], [0], [0]], 3), [NONE] * 3, [[], [], []]
        running = [0] * 3
        for piece in pieces(chance, rows):
            found = np.empty((2, len(piece)), np.int64)
            states._follow(*np.array(piece).T.copy(), gap_end, current, found)
            for (thread, time, sign), (change, ran) in zip(piece, found.T.tolist(), strict=True):
                running[thread] += time - histories[thread][-1][0] if known[thread] == State.RUNNING else 0
                assert ran == running[thread], label
                histories[thread].append((time, sign))
                state = plain_state(histories[thread], gap_end)
                assert change == (states._UNCHANGED if state == known[thread] else state), label
                known[thread] = state
