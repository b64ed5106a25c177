"""The probe's files lie in layers, and the C code has the trace format's numbers."""

import re

from support import ROOT, run

from timeloom.formats import model
from timeloom.formats.base.c_enums import enums
from timeloom.formats.store.schema import Role

PROBE = ROOT / "recorder/native/probe"


def test_each_file_of_the_probe_uses_only_those_below_it(tmp_path):
    layers = re.findall(r"^(\w+)\.c ", (PROBE / "layers.txt").read_text(), re.MULTILINE)
    assert sorted(layers) == sorted(path.stem for path in PROBE.glob("*.c"))
    run("gcc", "-c", "-D_GNU_SOURCE", *PROBE.glob("*.c"), cwd=tmp_path)
    listing = run("nm", "-gAP", *(f"{layer}.o" for layer in layers), cwd=tmp_path).stdout
    symbols = re.findall(r"^(\w+)\.o: (\S+) (\w)", listing, re.MULTILINE)
    owners = {name: layer for layer, name, kind in symbols if kind not in "Uw"}
    uses = [(layer, name, owners[name]) for layer, name, kind in symbols if kind == "U" and name in owners]
    assert ("hooks", "section_open", "section") in uses
    assert [use for use in uses if layers.index(use[0]) < layers.index(use[2])] == []


def test_the_numbers_that_the_trace_format_defines_are_the_same_in_c():
    arena = enums("arena.h")
    for name in ("KIND_BITS", "ENTER", "LEAVE", "INHERIT"):
        assert arena[name] == getattr(model, name)
    assert all(kind == model.TransferKind[kind.name] for kind in arena.enum("transfer_kind", "TO_"))
    assert all(state == enums("sampler/stream.c")[state.name] for state in model.State)
    assert all(role == enums("wrappers/mpi/mpi_wrappers.h")[role.name] for role in Role)
