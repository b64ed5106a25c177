import os
import struct
import subprocess

import pytest
from fuzzing import cases, cut_short, flip_a_bit, overwrite_bytes, set_an_integer

from timeloom.formats.spool.code_log import CodeLog, CodeWriter
from timeloom.formats.symbols.code_names import CodeTable
from timeloom.formats.symbols.perf_maps import Code, DumpFile, MapFile
from timeloom.formats.symbols.runtime_names import generated_region, names_a_file
from timeloom.recorder.runtimes import jit_objects
from timeloom.recorder.runtimes.switches import map_switches

DAMAGE = cut_short, flip_a_bit, overwrite_bytes, set_an_integer


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("JS:*hot /a/s.js:1:13", ("hot", "[JavaScript]", "/a/s.js", 1)),
        ("JS:*'hot /a/s.js:1:13", ("hot", "[JavaScript]", "/a/s.js", 1)),
        ("LazyCompile:~get size /a b/s.js:20", ("get size", "[JavaScript]", "/a b/s.js", 20)),
        ("JS:^ file:///a%20b/s.mjs:3:1", ("(anonymous)", "[JavaScript]", "/a b/s.mjs", 3)),
        ("JS:+read node:internal/fs:7:2", ("read", "[JavaScript]", "node:internal/fs", 7)),
        ("JS:~f [eval]:1:11", ("f", "[JavaScript]", "[eval]", 1)),
        ("long[] a.B$C.<init>(int, a.D)", ("a.B$C.<init>(int, a.D)", "[Java]", "", 0)),
        ("instance int32 [app] N.P::Go(int32)[OptimizedTier1]", ("N.P::Go(int32)", "app.dll", "", 0)),
        ("py::A.f:/a/b.py", ("A.f", "/a/b.py", "/a/b.py", 0)),
        ("_ZN7cpython3pkg3mod9step_3d_aB2v1B3abcEx", ("step_3d_a", "pkg.mod", "", 0)),
        ("parallel:_ZN1m1f12_3clocals_3e7g_c3_a9B3v12Ex", ("f.<locals>.gé [parallel]", "m", "", 0)),
    ],
)
def test_a_runtimes_name_gives_function_module_file_and_line(name, wanted):
    region = generated_region(name)
    assert (region.name, region.module, region.file, region.line) == wanted


def test_other_names_are_left_alone():
    assert [generated_region(name) for name in ("Interpreter", "_ZN1a1bEv", "Builtin:Add", "")] == [None] * 4


def test_nodes_garbled_paths_are_not_taken_for_files():
    files = "/a/s.js", "node:fs", "zLR", "/\x04"
    assert [names_a_file("JS:*f /a/s.js:1:1", file) for file in files] == [True, True, False, False]


def some_code(chance):
    size = chance.choice([1, 100, 5000, 1 << 20])
    start, time = chance.randrange(1 << 14), chance.randrange(100)
    return Code(start, chance.randint(1, size), f"JS:f{chance.random()} x", time)


def as_map(codes):
    return "".join(f"{code.start:x} {code.size:#x} {code.name}\n" for code in codes).encode()


def as_dump(codes):
    data = struct.pack("<6I2Q", 0x4A695444, 1, 40, 62, 0, 1, 0, 0)
    for index, code in enumerate(codes):
        body = struct.pack("<8x4Q", code.start, code.start, code.size, index) + code.name.encode() + b"\0code"
        lines = struct.pack("<3QII", code.start, 1, code.start, index, 0) + b"a.js\0"
        for kind, each in ((2, lines), (0, body)):
            data += struct.pack("<IIQ", kind, 16 + len(each), code.time) + each
    return data


def read(reader, path, data):
    path.write_bytes(data)
    with path.open("rb") as file:
        return list(reader.new(file.fileno()))


@pytest.mark.parametrize(("kind", "written"), [(MapFile, as_map), (DumpFile, as_dump)])
def test_a_file_reads_the_same_however_it_grows_and_survives_damage(tmp_path, kind, written):
    for label, chance in cases(kind.__name__, 60):
        codes = [some_code(chance) for _ in range(10)]
        data, reader, path = written(codes), kind(), tmp_path / "file"
        ends = sorted([len(data), *(chance.randrange(len(data)) for _ in range(5))])
        found = [code for end in ends for code in read(reader, path, data[:end])]
        assert [code[:3] for code in found] == [code[:3] for code in codes], label
        if kind is DumpFile:
            assert [code[3:] for code in found] == [(c.time, ((0, "a.js", i),)) for i, c in enumerate(codes)]
        anew = [some_code(chance) for _ in range(12)]
        assert [code[:3] for code in read(reader, path, written(anew))] == [code[:3] for code in anew], label
        chance.choice(DAMAGE)(damaged := bytearray(data), chance)
        assert all(code.is_sound for code in read(kind(), path, damaged)), label


def test_a_table_finds_what_a_search_of_all_code_does():
    for label, chance in cases("table", 30):
        codes, table = [some_code(chance) for _ in range(40)], CodeTable()
        table.add(codes, 0)
        for address in [edge for c in codes for edge in (c.start - 1, c.start, c.start + c.size)]:
            there = sorted((c for c in codes if 0 <= address - c.start < c.size), key=lambda code: code.time)
            assert table.at(address) == [(code.time, code) for code in there], label


def test_damage_to_the_spools_names_loses_some_and_changes_none(tmp_path):
    codes = [Code(16 * i, 16, f"JS:f{i}", i, ((0, "a.js", i),)) for i in range(5)]
    writer = CodeWriter(tmp_path / "code", None)
    for code in codes:
        writer.add(7, 0, [code])
    writer.close()
    data = (tmp_path / "code").read_bytes()
    for label, chance in cases("code log", 100):
        chance.choice(DAMAGE[1:])(damaged := bytearray(data), chance)
        (tmp_path / "code").write_bytes(damaged)
        (log := CodeLog(tmp_path / "code", 0)).read()
        found = [code for table in log.tables(7) for each in codes for _, code in table.at(each.start)]
        assert found == codes[: len(found)] and log.whole == (found == codes), label


def test_names_beyond_the_limit_are_counted(tmp_path):
    writer = CodeWriter(tmp_path / "code", 200)
    for index in range(20):
        writer.add(7, 0, [Code(index, 1, "f", 0)])
    writer.close()
    (log := CodeLog(tmp_path / "code", 0)).read()
    kept = sum(bool(log.tables(7)[0].at(index)) for index in range(20))
    assert 0 < kept == 20 - writer.unwritten < 20 and (tmp_path / "code").stat().st_size <= 200


def test_a_damaged_object_gives_sound_code_or_none(build):
    data = build("fib.c", "-c").read_bytes()
    assert "main" in [code.name for code in jit_objects.object_code(data)[0]]
    for label, chance in cases("object", 200):
        chance.choice(DAMAGE)(damaged := bytearray(data), chance)
        assert all(code.is_sound for code in jit_objects.object_code(bytes(damaged))[0]), label


@pytest.mark.parametrize(("version", "quiet"), [(20, True), (22, True), (24, False)])
def test_only_a_node_that_would_not_show_it_is_switched_on(tmp_path, version, quiet):
    (node := tmp_path / "node").write_text(f"#!/bin/sh\necho v{version}.1.0\n")
    node.chmod(0o755)
    assert ("NODE_OPTIONS" in map_switches(["node"], {"PATH": str(tmp_path)})) == quiet


def test_no_node_is_started_for_another_program(tmp_path, monkeypatch):
    (tmp_path / "node").touch(0o755)
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: pytest.fail("it was started"))
    assert "NODE_OPTIONS" not in map_switches(["/bin/true"], {"PATH": str(tmp_path)})


def test_the_users_own_choice_stands():
    own = {"NODE_OPTIONS": "--perf-prof", "DOTNET_PerfMapEnabled": "0"}
    assert map_switches(["node"], os.environ | own) == {}
    assert map_switches(["node"], os.environ | {"TIMELOOM_PERF_MAPS": "0"}) == {}
