"""Names and lines that are kept apart from a module: packed, split, shared, or on a server."""

import lzma
import os
import shutil
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from queue import SimpleQueue
from types import SimpleNamespace

import pytest
from elf_damage import damaged_in, parts_of, replace_file
from fuzzing import cases
from sampling import sample
from support import PROGRAMS, long, require, run

from timeloom.formats.filters import Filter, parse_rules
from timeloom.formats.spool.definitions import Defined, Definition
from timeloom.formats.symbols import debuginfod, elf
from timeloom.formats.symbols.elf import read_elf
from timeloom.formats.symbols.module import Module
from timeloom.recorder.drain import Treatment
from timeloom.recorder.judge import Judge

SECOND = "#include <map>\nint second(int n) { std::map<int, int> m; while (n--) m[n]++; return m.size(); }"


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(tmp_path / "downloads"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("DEBUGINFOD_URLS", raising=False)
    monkeypatch.setattr(debuginfod, "_dead", set())


def module_of(program):
    return Module(str(program), read_elf(program))


def described(program, step=1):
    """The functions and the line at each address."""
    module = module_of(program)
    text = next(section for section in module.elf.sections if section.name == ".text")
    frames = map(module.frames_at, range(text.start, text.end, step))
    return [([(r.name, r.file, r.line) for r in regions], at.file, at.line) for regions, at in frames]


def names(program):
    return {functions[0][0] for functions, _, _ in described(program)}


def with_packed_symbols(build, folder, change=lambda packed: packed):
    whole, mini = build("mini_debug_info.c", "-O0"), folder / "mini"
    run(require("objcopy"), "--only-keep-debug", whole, mini)
    run("objcopy", "-S", "-Klight", "-Kheavy", "-Kmain", mini)
    mini.write_bytes(change(lzma.compress(mini.read_bytes())))
    run("objcopy", "--strip-all", f"--add-section=.gnu_debugdata={mini}", whole, folder / "app")
    return folder / "app"


def test_a_stripped_file_has_the_names_in_its_gnu_debugdata(build, tmp_path):
    trace = sample(tmp_path, with_packed_symbols(build, tmp_path))
    assert [stack[-2] for name in ("light", "heavy") for stack in trace.stacks(name)] == ["main", "main"]


@pytest.mark.parametrize("change", [lambda data: data[:100], lambda data: data[::-1]])
def test_damaged_gnu_debugdata_costs_only_its_names(build, tmp_path, change):
    found = names(with_packed_symbols(build, tmp_path, change))
    assert found and all(name.startswith("app+0x") for name in found)


def test_gnu_debugdata_is_not_unpacked_beyond_the_limit(build, tmp_path, monkeypatch):
    program = with_packed_symbols(build, tmp_path)
    monkeypatch.setattr(elf, "most_unpacked", lambda _: 1000)
    assert "heavy" not in names(program)


def compiled(folder, compiler, *flags):
    """A program of two units."""
    (folder / "second.cpp").write_text(SECOND)
    run(require(compiler), "-O2", "-g", *flags, "-c", PROGRAMS / "inlined.cpp", "second.cpp", cwd=folder)
    run(compiler, *flags, "inlined.o", "second.o", "-o", "app", cwd=folder)
    return folder / "app"


@pytest.mark.parametrize(
    "build_with",
    [
        "g++ -gdwarf-5",
        "clang++ -gdwarf-4",
        *long(
            "g++ -gdwarf-4", "clang++ -gdwarf-5", "g++ -gz -ffunction-sections", "g++ -fdebug-types-section"
        ),
        *long("clang++ -fsplit-dwarf-inlining -ffunction-sections"),
    ],
)
def test_split_dwarf_says_all_that_whole_dwarf_does(tmp_path, build_with):
    whole = described(compiled(tmp_path, *build_with.split()))
    assert max(len(functions) for functions, _, _ in whole) > 3
    program = compiled(tmp_path, *build_with.split(), "-gsplit-dwarf")
    assert described(program) == whole
    if "types" in build_with or "-gz" in build_with:  # llvm-dwp 14 cannot pack these.
        return
    run(require("llvm-dwp"), "inlined.dwo", "second.dwo", "-o", "app.dwp", cwd=tmp_path)
    for file in tmp_path.glob("*.dwo"):
        file.unlink()
    assert described(program) == whole


def test_dwo_files_are_found_beside_a_moved_program_and_a_stale_one_is_named(tmp_path):
    (built := tmp_path / "built").mkdir()
    whole = described(compiled(built, "g++", "-gsplit-dwarf"))
    moved = built.rename(tmp_path / "moved")
    assert described(moved / "app") == whole
    shutil.copy(moved / "inlined.dwo", moved / "second.dwo")
    [warning] = [text for text in sample(tmp_path, moved / "app").warnings if "debug files" in text]
    assert warning.endswith(f"another build: {built / 'second.dwo'}.")
    assert {"second(int)", "simulate(int)"} <= names(moved / "app")


@pytest.mark.long
@pytest.mark.parametrize("kind", ["packed", "unpacked"])
def test_rusts_split_dwarf_has_its_inlined_functions(tmp_path, kind):
    run(require("rustc"), "-O", "-g", f"-Csplit-debuginfo={kind}", PROGRAMS / "rust_names.rs", cwd=tmp_path)
    stacks = [functions for functions, _, _ in described(tmp_path / "rust_names", 16)]
    assert max(len(stack) for stack in stacks if stack[0][0] == "rust_names::count") > 3
    assert module_of(tmp_path / "rust_names").lines.missing == []


def shared_by_dwz(program, *options):
    twin = shutil.copy(program, program.with_name("twin"))
    run(require("dwz"), *options, "-m", program.with_name("shared.debug"), program, twin)
    return program.with_name("shared.debug")


@pytest.mark.parametrize(
    "version, options", [("-gdwarf-5", []), ("-gdwarf-4", ["-r"]), ("-gdwarf-5", ["--dwarf-5"])]
)
def test_dwarf_that_dwz_shared_says_all_that_it_did(tmp_path, version, options):
    whole = described(program := compiled(tmp_path, "g++", version))
    supplement = shared_by_dwz(program, *options)
    assert described(program) == whole
    shutil.copy(program, supplement)
    assert [os.path.basename(name) for name in module_of(program).lines.missing] == ["shared.debug"]
    assert described(program) != whole


@pytest.mark.parametrize("kind", ["dwo", "dwp", "dwz", "skeleton"])
def test_every_address_gets_a_name_beside_damaged_parts_of_its_dwarf(tmp_path, kind):
    program = compiled(tmp_path, "g++", *["-gsplit-dwarf"] * (kind != "dwz"))
    target = {"dwo": tmp_path / "inlined.dwo", "dwp": tmp_path / "app.dwp", "skeleton": program}.get(kind)
    if kind == "dwp":
        run(require("llvm-dwp"), "inlined.dwo", "second.dwo", "-o", target, cwd=tmp_path)
        (tmp_path / "inlined.dwo").unlink()
    image, outcomes = (target := target or shared_by_dwz(program)).read_bytes(), set()
    parts = [part for part in parts_of(image, ".debug")[3 * (kind == "skeleton") :] if part[1]]
    for case, chance in cases(kind, 25):
        replace_file(target, damaged_in(image, parts, chance))
        if read_elf(program):
            outcomes.add(repr(found := described(program, 40)))
            assert all(name for functions, _, _ in found for name, _, _ in functions), case
    assert len(outcomes) > 1


class Server(HTTPServer):
    """A debuginfod server, with `files` by their build ids."""

    def __init__(self):
        self.files, self.asked, self.cut = {}, [], 0
        super().__init__(("127.0.0.1", 0), Answer)
        self.url = f"http://127.0.0.1:{self.server_port}"


class Answer(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        data = self.server.files.get(self.path.removeprefix("/buildid/").removesuffix("/debuginfo"), b"")
        self.send_response(200 if data else 404)
        self.send_header("Content-Length", str(len(data) + self.server.cut))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("DEBUGINFOD_URLS", server.url + "/")
        yield server
        server.shutdown()


@pytest.fixture
def stripped(build, tmp_path, server):
    """A program whose debug file is on the server."""
    whole = build("mini_debug_info.c", "-O0")
    server.files[read_elf(whole).build_id] = whole.read_bytes()
    run(require("strip"), whole, "-o", tmp_path / "app")
    return tmp_path / "app"


def test_a_debug_file_is_downloaded_once_into_the_cache_of_elfutils(stripped, server, tmp_path):
    assert "heavy" in names(stripped) and "heavy" in names(stripped)
    assert len(server.asked) == 1
    found = run(require("debuginfod-find"), "debuginfo", stripped).stdout.strip()
    assert found == str(tmp_path / "downloads" / read_elf(stripped).build_id / "debuginfo")
    assert len(server.asked) == 1


def test_a_supplement_is_downloaded_too(server, tmp_path):
    whole = described(program := compiled(tmp_path, "g++"))
    for file in (shared_by_dwz(program), program):
        server.files[read_elf(file).build_id] = file.read_bytes()
    (tmp_path / "shared.debug").unlink()
    run(require("strip"), program)
    assert described(program) == whole


def test_nothing_is_asked_without_the_variable(stripped, server, monkeypatch):
    monkeypatch.delenv("DEBUGINFOD_URLS")
    assert "heavy" not in names(stripped) and server.asked == []


def test_nothing_is_asked_while_a_program_waits_for_a_verdict(stripped, server):
    module = str(stripped), read_elf(stripped).build_id
    questions, verdicts = [Definition(1, Defined.FUNCTION, ("", "", ""), module, 0x1000)], SimpleQueue()
    drain = SimpleNamespace(
        next_definition=lambda seconds: questions.pop() if questions else time.sleep(seconds),
        judge=lambda _, verdict: verdicts.put(verdict),
    )
    rules = Filter(parse_rules("SCOREP_REGION_NAMES_BEGIN EXCLUDE app+*\n", "filter"))
    with (
        Judge(drain, rules, None, None),
        Judge(SimpleNamespace(next_definition=time.sleep), rules, module[0], None),
    ):
        assert verdicts.get(timeout=60) == Treatment.EXCLUDE
    assert server.asked == []


def test_a_folder_can_stand_for_a_server(build, stripped, tmp_path, monkeypatch):
    monkeypatch.setenv("DEBUGINFOD_URLS", (tmp_path / "store").as_uri())
    run("strip", build("mini_debug_info.c", "-O1"), "-o", tmp_path / "other")
    (folder := tmp_path / "store/buildid" / read_elf(stripped).build_id).mkdir(parents=True)
    shutil.copy(build("mini_debug_info.c", "-O0"), folder / "debuginfo")
    assert "main" not in names(tmp_path / "other") and "heavy" in names(stripped)


def test_a_miss_is_remembered_for_a_while(stripped, server, tmp_path):
    files, server.files = server.files, {}
    assert "heavy" not in names(stripped)
    server.files = files
    assert "heavy" not in names(stripped) and len(server.asked) == 1
    os.utime(next(tmp_path.glob("downloads/*/debuginfo")), (0, 0))
    assert "heavy" in names(stripped)


@pytest.mark.parametrize("fault", ["another build", "too large", "cut short"])
def test_a_download_that_does_not_fit_is_not_kept(build, stripped, server, tmp_path, monkeypatch, fault):
    if fault == "another build":
        server.files = dict.fromkeys(server.files, build("mini_debug_info.c", "-O1").read_bytes())
    monkeypatch.setenv("DEBUGINFOD_MAXSIZE", "1000" if fault == "too large" else "0")
    server.cut = fault == "cut short"
    assert "heavy" not in names(stripped)
    assert server.asked and not list(tmp_path.glob("downloads/*/*"))


def test_a_silent_server_is_tried_once_and_the_next_one_answers(stripped, server, tmp_path, monkeypatch):
    monkeypatch.setenv("DEBUGINFOD_TIMEOUT", "2")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("DEBUGINFOD_URLS", f"http://127.0.0.1:{silent.getsockname()[1]} {server.url}")
        for _ in range(2):
            assert "heavy" in names(stripped)
            shutil.rmtree(tmp_path / "downloads")
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()
