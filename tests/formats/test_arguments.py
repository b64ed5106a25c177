"""From notes to a trace's arguments, and finding calls by them."""

import json
import math
import random
import struct
from collections import defaultdict
from itertools import pairwise

import numpy as np
import pytest
from logged_arguments import arguments_by_name

from timeloom.formats.base.masking import HIDDEN, masked_objects, masked_text
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import KIND_BITS, LEAVE, NONE, Region
from timeloom.formats.query import argument_search
from timeloom.formats.query.argument_search import calls_with_argument
from timeloom.formats.query.occurrences import DEPTH, END, START
from timeloom.formats.query.trace import Trace
from timeloom.formats.spool.blocks import BadBlock
from timeloom.formats.spool.instants import Instants
from timeloom.formats.spool.notes import Context, Notes

ARGUMENT, RESULT, OF_MARK = 160, 176, 178
CALL, MARK = Region("call"), Region("mark")
MARK_ID = 5


def instant_codes(words):
    return [word << KIND_BITS | 3 for word in words]


def note(kind, values):
    pieces = [[value >> shift & 2**28 - 1 for shift in range(0, value.bit_length(), 28)] for value in values]
    sizes = sum(len(some) << 2 * index for index, some in enumerate(pieces))
    words = [1 << 28 | sizes << 8 | kind, *(piece for some in pieces for piece in some)]
    return instant_codes(words + [0] * (len(words) % 2))


def notes_of(kind, owner, name, value_type, number, text=b""):
    data = name.encode() + text
    values = [value_type | len(name.encode()) << 4 | len(text) << 12, number]
    values += [int.from_bytes(data[at : at + 7], "little") for at in range(0, len(data), 7)]
    return [note(kind + bool(at), [owner, *values[at : at + 7]]) for at in range(0, len(values), 7)]


def random_value(chance):
    """What is shown of it, and its type, number and text."""
    bits, kind = chance.getrandbits(chance.randrange(1, 65)), chance.randrange(8)
    if kind == 4:
        (number,) = struct.unpack("d", struct.pack("Q", bits := chance.getrandbits(64)))
        return number if math.isfinite(number) else str(number), kind, bits
    if kind == 6:
        text = "".join(chance.choices('01 "\\\n\0\x7fé\u2028😀', k=chance.choice([0, 5, 30, 64])))
        return text, kind, 0, text.encode()
    if kind == 7:
        number = chance.randrange(10**5) / 100
        return number, kind, struct.unpack("I", struct.pack("f", number))[0]
    return [None, bool(bits), bits - (bits >> 63 << 64), bits, 0, hex(bits)][kind], kind, bits


def random_stream(chance, region):
    """Codes, and what each call and mark should have."""
    codes, stack, expected = [], [], defaultdict(list)

    def add(kind, owner, to):
        for _ in range(chance.choice([0, 1, 1, 3])):
            name, (shown, *given) = "é" * chance.randrange(29) + str(len(codes)), random_value(chance)
            notes = notes_of(kind, owner, name, *given)
            if len(notes) > 1 and chance.random() < 0.1:
                notes = notes[:-1]
            else:
                to[name] = shown
            codes.extend(code for each in notes for code in each)

    codes += notes_of(ARGUMENT, 0, "its start is gone", 6, 0, b"x" * 99)[1]
    add(ARGUMENT, 0, {})  # No call is open.
    while stack or len(codes) < 3000:
        step = chance.choice(["enter", "leave", "leave", "mark", "late"]) if stack else "enter"
        if step == "enter":
            codes.append(region << KIND_BITS)
            stack.append({})
            expected["call"].append(stack[-1])
        if step in ("enter", "late"):
            add(ARGUMENT, 0, stack[-1])
        elif step == "leave":
            add(RESULT, 0, stack.pop())
            codes.append(LEAVE)
        else:
            add(OF_MARK, MARK_ID + 1 << KIND_BITS, {})  # That mark was lost.
            expected["mark"].append({})
            add(OF_MARK, MARK_ID << KIND_BITS, expected["mark"][-1])
            codes += instant_codes([MARK_ID, 0, 0, 0])
    return np.array(codes), expected


def feed(builder, codes, cuts):
    thread, depth = builder.thread("host", 1, 1), 0
    notes = Notes(Context(builder, None, None, None))
    instants = Instants(builder, None, thread, {MARK_ID: (builder.region(MARK), "mark")}, notes)
    for start, end in pairwise([0, *cuts, codes.size]):
        times, plain, strings = instants.take_from(np.arange(start, end), codes[start:end], depth)
        builder.add_events(thread, times, plain, arguments=strings)
        depth += int((1 - 2 * (plain & LEAVE)).sum())


@pytest.mark.parametrize("seed", range(12))
def test_arguments_reach_their_owners_wherever_the_stream_is_split(tmp_path, seed):
    chance = random.Random(seed)
    with Builder(tmp_path / "t.h5") as builder:
        codes, expected = random_stream(chance, builder.region(CALL))
        feed(builder, codes, sorted(chance.choices(range(codes.size), k=[0, 20, 1000][seed % 3])))
    assert arguments_by_name(tmp_path / "t.h5") == expected


@pytest.mark.parametrize("seed", range(30))
def test_damaged_notes_are_refused_or_give_valid_json(tmp_path, seed):
    chance = random.Random(seed)
    try:
        with Builder(tmp_path / "t.h5") as builder:
            codes, _ = random_stream(chance, builder.region(CALL))
            for place in chance.choices(np.flatnonzero((codes & 3 == 3) & (codes < 1 << 30)), k=seed):
                codes[place] ^= 4 << chance.randrange(28)
            feed(builder, codes, [])
    except (BadBlock, AttributeError):  # The latter if a mark has become a counter, which needs a process.
        assert seed
    else:
        assert any(arguments_by_name(tmp_path / "t.h5")["call"])


NAMES = "password", "session_token", "key", "apiKey", "X-Auth-Token", "SECRET_KEY_BASE"
SECRETS = [
    "postgres://app:hunter2@db/x",
    "/login?user=me&password=hunter2",
    "/feed?access_token=hunter2",
    '{"apiKey": "hunter2"}',
    "Authorization: Bearer hunter2hunter2",
    "create user x identified by 'hunter2'",
    "ghp_hunter2hunter2hunter2hunter2A",
    "eyJhunter2hunter2.hunter2hunter2.x",
    "Server=db;Pwd=hunter2;",
    "{'client_secret' : 'hunter2'}",
    "password\t= hunter2",
    "sk-hunter2hunter2hunter2hunter2A",
]


def test_secrets_are_masked_by_their_names_and_shapes_and_nothing_else_is():
    plain = [{"path": "/İİ/a?page=2", "key": "user:7", "max_token": "9", "token": 5, "mail": "me@host"}] * 2
    secret = [{"text": text} for text in SECRETS] + [{name: "hunter2" * 3} for name in NAMES]
    lines = "".join(
        json.dumps(each, ensure_ascii=False, separators=(",", ":")) + "\n" for each in plain + secret + plain
    )
    masked = list(map(json.loads, masked_objects(lines)))
    assert masked[:2] == masked[-2:] == plain
    assert all(HIDDEN in str(each) and "hunter2" not in str(each) for each in masked[2:-2])
    assert [each["text"] for each in masked[2:5]] == list(map(masked_text, SECRETS[:3]))


@pytest.fixture(scope="module")
def haystack(tmp_path_factory):
    """Three blocks of calls, and the start, end, depth and arguments of each."""
    chance, codes, texts, stack, calls = random.Random(1), [], [], [], []
    path = tmp_path_factory.mktemp("arguments") / "t.h5"
    with Builder(path) as builder:
        while stack or len(codes) < 150_000:
            enters = len(codes) < 150_000 and (len(stack) < 3 or chance.random() < 0.45)
            if enters:
                own = {"url": f'/Straße/"{len(codes) % 5000}"', "id": len(codes) % 500}
                stack.append([len(codes), 0, len(stack), dict(own)])
                calls.append(stack[-1])
            else:
                call = stack.pop()
                own = {"return": [True, "outer"] if call[2] < 3 else None}
                call[1], call[3] = len(codes), call[3] | own
            codes.append(builder.region(CALL) << KIND_BITS if enters else LEAVE)
            texts.append(json.dumps(own, ensure_ascii=len(codes) % 3 == 0, separators=(",", ":")))
        thread = builder.thread("host", 1, 1)
        builder.add_events(thread, np.arange(len(codes)), codes, arguments=builder.strings(texts))
    with Trace(path) as trace:
        yield trace, calls


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ('STRASSE/"123', lambda own: '/"123' in own["url"]),
        ("id = 42", lambda own: own["id"] == 42),
        ("url=77", lambda own: "77" in own["url"]),
        ("499", lambda own: "499" in own["url"] or own["id"] == 499),
        ('true, "outer', lambda own: own["return"]),
        ("url", lambda own: False),
    ],
)
def test_a_search_finds_each_call_once_by_its_enter_or_its_leave(haystack, text, holds):
    trace, calls = haystack
    found = calls_with_argument(trace, text)
    assert found.complete
    assert found.calls[[START, END, DEPTH]].T.tolist() == [call[:3] for call in calls if holds(call[3])]


def test_a_search_that_stops_early_says_so(haystack, monkeypatch):
    monkeypatch.setattr(argument_search, "MOST_FOUND", 100)
    trace, calls = haystack
    found = calls_with_argument(trace, "null")
    assert not found.complete and 100 <= found.calls.shape[1] < len(calls) / 2


def test_strings_that_are_read_together_are_those_read_singly(haystack):
    trace, _ = haystack
    rows = np.unique(np.append(np.random.default_rng(1).integers(0, 4000, 20), [0, 1, 2]))
    assert trace.store.strings(rows) == list(map(trace.store.string, rows.tolist()))
    assert trace.store.strings(rows[rows == NONE]) == []
