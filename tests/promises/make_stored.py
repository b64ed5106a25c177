"""Makes the stored files of each format version that has none yet. It never replaces a file.

    PYTHONPATH=tests python -m promises.make_stored

It needs root, gcc, MPICH, Valgrind and /usr/bin/python3. It records in namespaces of its own, so that the
files say nothing about this machine, and keeps them only if they agree with what the programs say they did.
"""

import io
import json
import lzma
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import h5py
from promises.figures import (
    STORED,
    VERSIONS,
    catalogue_figures,
    observed,
    printed,
    recovered,
    spool_figures,
    trace_figures,
    unpacked,
)
from support import ROOT, TIMELOOM, run

import timeloom
from timeloom.formats.base.libraries import library
from timeloom.formats.spool.places import spool_named, spools_in

PLACE = Path("/tmp/example")
HOST = "example"
LARGEST = 280_000  # Bytes.
ENVIRONMENT = {"PATH": "/usr/bin:/bin", "HOME": str(PLACE), "PYTHONPATH": str(PLACE / "site")}
EVERYTHING = ("-e", "cpu-clock:u", "-F", "10000", "--locks", "--io", "--heap")
PATCHES = ("--no-sample", "--probe", "step")
UPROBES = (*PATCHES, "--no-instrument")
PYTHON = ("/usr/bin/python3", "-I", "-S", "squares.py")
ONLY_RELAY = ("--no-sample", "--exclude", "*", "--include", "race", "--include", "leg")
FLIGHT = ("-e", "cpu-clock:u", "--last", "1s", "--args", "serve", "--args", "answer")
RANKS = ("mpirun.mpich", "-disable-auto-cleanup", "-np", "2")

# The recorder notes the kernel's release, which no namespace changes.
_NO_RELEASE = """import os
facts = os.uname()
os.uname = lambda: os.uname_result((facts.sysname, facts.nodename, "example", "", facts.machine))
"""


def prepare():
    run("mount", "-t", "tmpfs", "tmpfs", PLACE)
    run("hostname", HOST)
    os.chdir(PLACE)
    Path("boot_id").write_text("00000000-0000-4000-8000-000000000000\n")
    run("mount", "--bind", "boot_id", "/proc/sys/kernel/random/boot_id")
    shutil.copytree(library("probe").parent, "site/timeloom/lib")
    for each in Path("site/timeloom/lib").glob("*.so"):
        run("strip", "--strip-debug", each)  # Its source lines have the checkout's path.
    Path("site/sitecustomize.py").write_text(_NO_RELEASE)
    shutil.copytree(Path(__file__).with_name("programs"), PLACE, dirs_exist_ok=True)
    shutil.copy(Path(timeloom.get_include(), "timeloom.h"), PLACE)
    run("gcc", "-g", "-I.", "-pthread", "-finstrument-functions", "tour.c", "-o", "tour")
    run("gcc", "-g", "-I.", "-pthread", "tour.c", "-o", "plain")
    run("gcc", "-g", "-fopenmp", "team.c", "-o", "team")
    run("mpicc.mpich", "-g", "exchange.c", "-o", "exchange")


def said(*command, status=0):
    """What the program says that it did."""
    done = run(*command, status=status, env=ENVIRONMENT)
    assert done.stdout, done.stderr
    return json.loads(done.stdout.splitlines()[0])


def record(*words, under=(), status=0):
    return said(*under, TIMELOOM, "record", *words, status=status)


def only(claimed, *topics):
    return {topic: claimed[topic] for topic in topics}


def checked(path, claimed, figures):
    found = observed(path, claimed, figures)
    assert found["program"] == claimed, f"{path} says {found['program']}, but the program says {claimed}"
    return found


def make_traces(folder):
    claims = {
        "tour.h5": record(*EVERYTHING, "-o", "tour.h5", "--", "./tour"),
        "summary.h5": only(record("--summarize", "--no-sample", "-o", "summary.h5", "./tour"), "calls"),
        "python.h5": record("--no-sample", "-o", "python.h5", "--", *PYTHON),
        "relay.h5": record(*ONLY_RELAY, "-o", "relay.h5", "--", *PYTHON[:-1], "relay.py"),
        "session": record("--no-sample", "--session-dir", "session", "--", "./exchange", under=RANKS),
    }
    printed("convert", "session", "-o", "merged.h5")
    claims["merged.h5"] = claims["session"]
    options = "--toggle-collect=fib", "--separate-recs=1", "--callgrind-out-file=fib.%p"
    fibs = said("valgrind", "--tool=callgrind", *options, "./plain")["calls"]["fib"]
    printed("convert", min(PLACE.glob("fib.*"), key=lambda path: int(path.suffix[1:])), "-o", "arcs.h5")
    claims["arcs.h5"] = {"calls": {"fib": fibs}}
    printed("convert", "requests.json", "-o", "requests.h5")
    claims["requests.h5"] = {"calls": {"accept": 1, "parse": 1}}
    for name, options in (("steps.h5", UPROBES), ("patched.h5", PATCHES)):
        claims[name] = record(*options, "-o", name, "./team", status=None)
        printed("recover", f"{name}.spool")
    for name in claims:
        (shutil.copytree if Path(name).is_dir() else shutil.copy)(name, folder / name)
    return {name: checked(folder / name, claimed, trace_figures) for name, claimed in claims.items()}


def pack(name, archive):
    for spool in [spool_named(Path(name))] if name.endswith(".spool") else spools_in(Path(name)):
        if spool.hidden_for:
            shutil.move(spool.folder, spool.name)
            spool.remove_hidden_folder()
    with tarfile.open(archive, "w:xz") as members:
        for path in sorted(Path(name).rglob("*")):
            if path.name.partition(".")[0] in ("run", "events", "samples", "uprobes"):
                member = tarfile.TarInfo(str(path))
                member.size = path.stat().st_size
                members.addfile(member, io.BytesIO(path.read_bytes()))


def make_spools(folder):
    """Each is checked with its program at hand, and then pinned without it, as other machines see it."""
    killed = {"status": None}
    claims = {
        "killed.h5.spool": record(*EVERYTHING, "-o", "killed.h5", "--", "./tour", "kill", **killed),
        "summed.h5.spool": only(
            record("--summarize", "--no-sample", "-o", "summed.h5", "--", "./tour", "kill", **killed), "calls"
        ),
        "script.h5.spool": record("--no-sample", "-o", "script.h5", "--", *PYTHON, "kill", **killed),
        "last.h5.spool": record(*FLIGHT, "-o", "last.h5", "--", *PYTHON[:-1], "vigil.py", **killed),
        "probed.h5.spool": record(*UPROBES, "-o", "probed.h5", "./team", **killed),
        "patches.h5.spool": record(*PATCHES, "-o", "patches.h5", "./team", **killed),
        "ranks": record("--no-sample", "--session-dir", "ranks", "./exchange", "kill", under=RANKS, **killed),
    }
    archives = {name: folder / f"{name}.tar.xz" for name in claims}
    for name, archive in archives.items():
        pack(name, archive)
        checked(recovered(unpacked(archive, PLACE / "with")), claims[name], spool_figures)

    symbols = re.findall(r"(?m)^(\w+):(\w+) [tT] (\w+)$", run("nm", "-A", "team", "tour").stdout)
    nameless = {name: f"{file}+{int(address, 16):#x}" for file, address, name in symbols}
    for name in ("tour", "team", "exchange", "squares.py"):
        os.remove(name)
    shutil.rmtree("site")
    expected = {}
    for name, archive in archives.items():
        claimed = {topic: value for topic, value in claims[name].items() if topic != "heap"}
        claimed["calls"] = {nameless.get(each, each): calls for each, calls in claimed["calls"].items()}
        trace = recovered(unpacked(archive, PLACE / "without"))
        expected[archive.name] = checked(trace, claimed, spool_figures)
    return expected


def make_catalogue(folder, traces):
    path = PLACE / "runs.sqlite"
    for version, name in enumerate(("tour.h5", "summary.h5", "arcs.h5"), 1):
        labels = "--workload", "tour", "--version", f"1.{version}", "--label", "compiler=gcc"
        printed("catalogue", "add", path, PLACE / name, *labels)
    figures = catalogue_figures(path)
    fibs = [traces[name]["program"]["calls"]["fib"] for name in ("tour.h5", "summary.h5")]
    assert [point["median"] for point in figures["calls of fib"]] == fibs
    for each in figures["runs"]:
        for total in each["totals"]:
            with timeloom.open(PLACE / each["path"]) as trace:
                assert total["total"] == trace.profile(total["metric"]).total
    shutil.copy(path, folder)
    return {path.name: {"figures": figures}}


def content(path):
    """With all that is compressed in it."""
    parts = [os.fsencode(path.name), path.read_bytes()]
    if path.suffix == ".xz":
        parts.append(lzma.decompress(parts[1]))
    elif path.suffix == ".h5":
        with h5py.File(path) as file:
            file.visititems(
                lambda _, x: parts.append(x[:].tobytes()) if isinstance(x, h5py.Dataset) else None
            )
    return b"\0".join(parts)


def refuse_private(folder, host, boot):
    paths = ROOT, Path.home(), sys.prefix, sys.base_prefix
    words = [*(f"{path}/" for path in paths), os.uname().release, boot, "PATH=", "HOME=", "://"]
    # A short name occurs by chance among numbers, so it counts only between the ends of a text.
    name = rf"""(?:["\0 ]|^){re.escape(host)}["\0-]""" if len(host) < 6 else re.escape(host)
    pattern = re.compile(os.fsencode("|".join([*map(re.escape, words), name])))
    for path in filter(Path.is_file, folder.rglob("*")):
        assert not (found := pattern.search(content(path))), f"{path.name} holds {found[0]}"
        assert path.stat().st_size <= LARGEST, f"{path.name} has {path.stat().st_size:,} bytes"


def make(due):
    host, boot = os.uname().nodename, Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    prepare()
    folders = {kind: PLACE / "made" / kind for kind in VERSIONS}
    for folder in folders.values():
        folder.mkdir(parents=True)
    expected = {"trace": make_traces(folders["trace"])}
    expected["catalogue"] = make_catalogue(folders["catalogue"], expected["trace"])
    expected["spool"] = make_spools(folders["spool"])
    for kind in due:
        (folders[kind] / "expected.json").write_text(json.dumps(expected[kind], indent=1) + "\n")
        refuse_private(folders[kind], host, boot)
    for kind, target in due.items():
        shutil.copytree(folders[kind], target)
        print(f"made {target}")


def main():
    targets = {kind: STORED / f"{kind}-{version}" for kind, version in VERSIONS.items()}
    due = {kind: target for kind, target in targets.items() if not target.exists()}
    if not due:
        print("Every format's version has its stored files.")
    elif sys.argv[1:] == ["--inside"] and os.getpid() == 1:
        make(due)
    else:
        PLACE.mkdir()
        try:
            namespaces = "unshare", "--uts", "--mount", "--pid", "--fork", "--mount-proc"
            sys.exit(subprocess.call([*namespaces, sys.executable, "-m", __spec__.name, "--inside"]))
        finally:
            for spool in spools_in(PLACE):  # Those that a failure left, out of the namespace's reach.
                spool.remove()
            PLACE.rmdir()


if __name__ == "__main__":
    main()
