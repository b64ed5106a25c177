"""Perfetto's packets, well formed but with wild values, which damage to bytes seldom gives."""

import math
import re
import runpy
from contextlib import suppress

import pytest
from fuzz.test_parsers import outcome
from fuzzing import cases
from perfetto_traces import ANDROID, LEGACY, SAMPLED, SDK
from support import ROOT

from timeloom.formats.foreign.perfetto.messages import classes

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("error::RuntimeWarning")]

INTEGERS = [
    0,
    1,
    2,
    3,
    4,
    5,
    6,
    64,
    66,
    77,
    80,
    115,
    -1,
    2**31 - 1,
    2**53,
    2**62,
    2**63 - 1,
    -(2**63),
    2**64 - 1,
]
TEXTS = [
    b"",
    b"\0",
    b"\xff\xfe",
    b"time",
    b"7",
    b"B|",
    b"C|1|x|1e999",
    b"H|20|a|b",
    b"G|20|a|b|1",
    b"[" * 2000,
]
NUMBER = re.compile(rb"(?<=[:,\[])-?\d+")


def places(message):
    """Every message within it, and itself."""
    yield message
    for field, value in message.ListFields():
        for inner in (value if field.is_repeated else [value]) if field.message_type else ():
            yield from places(inner)


def change_a_field(trace, chance):
    message = chance.choice(list(places(chance.choice(trace.packet))))
    present = [field for field, _ in message.ListFields()]
    field = chance.choice(present if present and chance.random() < 0.7 else message.DESCRIPTOR.fields)
    own = getattr(message, field.name)
    if chance.random() < 0.2:
        message.ClearField(field.name)
    elif field.message_type:
        own.add() if field.is_repeated else own.SetInParent()
    elif field.name == "own_links" and len(own) >= 8:
        at, value = 8 * chance.randrange(len(own) // 8), chance.choice(INTEGERS) % 2**64
        message.own_links = own[:at] + value.to_bytes(8, "little") + own[at + 8 :]
    elif field.name.startswith("own") and isinstance(own, bytes) and (found := list(NUMBER.finditer(own))):
        start, end = chance.choice(found).span()
        setattr(message, field.name, b"%b%d%b" % (own[:start], chance.choice(INTEGERS), own[end:]))
    else:
        kinds = {
            field.TYPE_BYTES: TEXTS,
            field.TYPE_DOUBLE: [math.nan, math.inf, -0.0, 1e308],
            field.TYPE_BOOL: [True],
        }
        with suppress(ValueError):  # It does not fit the field.
            value = chance.choice(kinds.get(field.type, INTEGERS))
            own.append(value) if field.is_repeated else setattr(message, field.name, value)


def test_packets_with_wild_values_are_refused_or_give_figures_that_make_sense(tmp_path):
    exports = runpy.run_path(str(ROOT / "tests/formats/exports/test_perfetto_export.py"))
    export = exports["exported"](exports["write_service"](tmp_path / "t.h5"))[0].read_bytes()
    read = 0
    for label, chance in (tried := list(cases("perfetto fields", 60))):
        trace = classes().Trace.FromString(chance.choice([SDK, ANDROID, LEGACY, SAMPLED, export, export]))
        for _ in range(chance.choice([1, 3, 12])):
            change_a_field(trace, chance)
        packets = list(trace.packet)
        packets.insert(chance.randrange(len(packets)), chance.choice(packets))
        (tmp_path / "file").write_bytes(classes().Trace(packet=packets).SerializeToString())
        try:
            read += outcome(tmp_path / "file") is not None
        except Exception as error:
            error.add_note(label)
            raise
    assert read > len(tried) / 2
