"""Modules that are gone or rebuilt by the time they are named."""

import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import run

from timeloom.formats.run import Run
from timeloom.formats.symbols.copies import Copies
from timeloom.formats.symbols.elf import read_elf
from timeloom.formats.symbols.resolver import Symbols
from timeloom.recorder.keeper import Keeper
from timeloom.recorder.loaded_image import loaded_image

NO_ID = "-Wl,--build-id=none"


def library(folder, name, *flags):
    """Its path, its build id and its one function's address."""
    path = folder / "lib.so"
    run("gcc", "-shared", "-fPIC", *flags, "-xc", "-", "-o", path, input=f"int {name}(void) {{ return 1; }}")
    elf = read_elf(path)
    return path, elf.build_id, next(symbol.start for symbol in elf.symbols if symbol.name == name)


@contextmanager
def loaded(path):
    command = [sys.executable, "-Sc", "import ctypes, sys; ctypes.CDLL(sys.argv[1]); print(); input()", path]
    with subprocess.Popen([command[0], "-u", *command[1:]], stdin=-1, stdout=-1) as process:
        process.stdout.readline()
        yield process.pid
        process.stdin.write(b"\n")


def named(spool, started, path, identity, address):
    notices = []
    notes = SimpleNamespace(run=Run(), note=notices.append)
    region = Symbols(notes, copies=Copies(spool, started)).function(str(path), identity, address)
    return region.name, any(notice.missing for notice in notices)


def after_a_tick():
    """Files are dated by a coarse clock."""
    now = time.time_ns()
    time.sleep(0.02)
    return now


@pytest.mark.parametrize("at_once", [False, True])
def test_a_removed_library_keeps_its_names(tmp_path, at_once):
    path, build_id, address = library(tmp_path, "unpacked")
    with loaded(path) as pid:
        if at_once:
            path.unlink()
        Keeper(tmp_path, pid).look()
    path.unlink(missing_ok=True)
    assert named(tmp_path, 0, path, build_id, address)[0] == "unpacked"


def test_exported_names_are_read_from_memory(tmp_path):
    path, build_id, address = library(tmp_path, "exported")
    with loaded(path) as pid:
        image = loaded_image(pid, Path(f"/proc/{pid}/maps").read_bytes(), path.stat().st_ino, 1 << 20)
    elf = read_elf(image.read())
    assert (elf.build_id, [(s.name, s.start) for s in elf.symbols]) == (build_id, [("exported", address)])


def test_a_rebuilt_module_without_a_build_id_never_gets_the_new_names(tmp_path):
    path, _, address = library(tmp_path, "old", NO_ID)
    started = after_a_tick()
    assert named(tmp_path, started, path, "", address) == ("old", False)
    library(tmp_path, "new", NO_ID)
    for identity in ("", f"@{started}", "+0"):
        assert named(tmp_path, started, path, identity, address) == (f"lib.so+{address:#x}", True)


def test_each_build_at_one_path_has_its_own_names(tmp_path):
    times = {}
    for name in ("first", "second", "third"):
        path, _, address = library(tmp_path, name, NO_ID)
        times[name] = after_a_tick()
        with loaded(path) as pid:
            Keeper(tmp_path, pid).look()
    for name, mapped in times.items():
        assert named(tmp_path, 0, path, f"@{mapped}", address) == (name, False)


def test_an_older_build_that_is_moved_into_place_is_not_trusted(tmp_path):
    for name in ("ran", "other"):
        (tmp_path / name).mkdir()
        _, _, address = library(tmp_path / name, name, NO_ID)
    started = after_a_tick()
    (tmp_path / "ran").rename(tmp_path / "old")
    (tmp_path / "other").rename(tmp_path / "ran")
    assert named(tmp_path, started, tmp_path / "ran" / "lib.so", "", address)[1]
