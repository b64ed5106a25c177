"""Names for generated code, from real runtimes and from a small one that does what they seldom do."""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from sampling import plan_for
from support import PROGRAMS, TIMELOOM, lacking, require, run, timeloom, timeloom_json

from timeloom.formats.opening import open_any
from timeloom.formats.spool.places import spool_of
from timeloom.formats.spool.reader import build_trace
from timeloom.recorder.runtimes.switches import map_switches
from timeloom.recorder.sampling.targets import cgroup_mounts

JAVA_FLAGS = "-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit", "-XX:+PreserveFramePointer"
NODE_FLAGS = "--perf-basic-prof", "--interpreted-frames-native-stack"
RUN = 0.3e9  # The CPU time of each of the generator's steps.


@pytest.fixture(autouse=True)
def in_its_folder(tmp_path, monkeypatch):
    plan_for()
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NODE_OPTIONS", raising=False)


@pytest.fixture
def map_of():
    """The map of the process that printed its pid last. It is removed after the test."""
    paths = []

    def find(output):
        paths.append(Path(f"/tmp/perf-{int(output.split()[-1])}.map"))
        return paths[-1]

    yield find
    for path in paths:
        path.unlink(missing_ok=True)


@pytest.fixture
def generator(build):
    return build("generator.c", "-O1")


@pytest.fixture
def quiet_node():
    if "NODE_OPTIONS" not in map_switches([require("node")], os.environ):
        lacking("this node would show that its map was turned on")
    return "node"


@pytest.fixture(scope="session")
def three_hot_java(tmp_path_factory):
    folder = tmp_path_factory.mktemp("java")
    run(require("javac"), "-d", folder, PROGRAMS / "ThreeHot.java")
    return "-cp", folder, "ThreeHot"


def record(*command, options=(), **more):
    return timeloom("record", "-o", "t.h5", *options, "--", *command, **more).stdout


def rows(path="t.h5", *options):
    found = timeloom_json("profile", path, "--metric", "cpu-clock", "--top", "0", *options)["rows"]
    return sorted(found, key=lambda row: -row["exclusive"])


def times(path="t.h5"):
    return {row["name"]: row["exclusive"] for row in reversed(rows(path))}


def notices(path="t.h5"):
    with open_any(Path(path)) as trace:
        return {notice.name: notice.text for notice in trace.notices}


def perf_record(*command, options=()):
    perf = require("perf"), "record", "--no-bpf-event", "-N", "-e", "cpu-clock", "-F", "999"
    return run(*perf, *options, "-o", "perf.data", "--", *command).stdout


def hottest_for_perf(pattern):
    """perf has a row for each tier of a function."""
    shares = {}
    for line in run(
        "perf", "report", "--stdio", "-q", "--sort", "sym", "-i", "perf.data"
    ).stdout.splitlines():
        if row := re.match(r"\s*([\d.]+)%\s+\[.\] (.*)", line):
            name = (re.search(pattern, row[2]) or [row[2]] * 2)[1]
            shares[name] = shares.get(name, 0) + float(row[1])
    return sorted(shares, key=shares.get, reverse=True)[:3]


@contextmanager
def waiting(*command):
    """Gives the process and the pid that it printed."""
    words = list(map(str, command))
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process, process.stdout.readline()


@contextmanager
def attached(*target):
    """The block must make the process end."""
    command = TIMELOOM, "record", "-o", "t.h5", *map(str, target)
    with subprocess.Popen(command, stderr=subprocess.PIPE) as recorder:
        try:
            assert b"Ctrl-C stops" in recorder.stderr.readline()
            yield
            said = recorder.communicate()[1]
        finally:
            recorder.kill()
    assert recorder.returncode == 0, said


def attach_until_it_ends(process, pid):
    with attached("--pid", pid):
        process.communicate("\n")


def container(*command):
    """It has its own process ids and its own /tmp, to which the program is copied."""
    if run("unshare", "--mount", "--pid", "--fork", "true", status=None).returncode:
        lacking("namespaces are forbidden")
    script = 'exec 3<"$0"; mount -t tmpfs none /tmp && cd /tmp && cat <&3 >inner && chmod +x inner'
    script += ' && exec ./inner "$@"'
    return "unshare", "--mount", "--pid", "--fork", "sh", "-c", script, *command


def test_node_has_names_with_no_flag_and_leaves_no_file(quiet_node, map_of, tmp_path):
    left = map_of(record(quiet_node, PROGRAMS / "node_perf_map.js"))
    hottest, *others = rows()
    assert (hottest["name"], hottest["file"]) == ("hotLoop", str(PROGRAMS / "node_perf_map.js"))
    assert hottest["line"] == 2 and "hotLoop" not in [row["name"] for row in others]
    assert times().get("[anonymous]", 0) < hottest["exclusive"] / 20
    assert not left.exists() and os.listdir(tmp_path) == ["t.h5"]


def test_a_node_too_brief_to_be_seen_leaves_no_file_either(quiet_node, map_of):
    output = record("sh", "-c", "for i in 1 2 3; do node -p process.pid; done")
    assert [map_of(pid).exists() for pid in output.split()] == [False] * 3


def test_the_users_own_node_options_are_kept(quiet_node):
    given = os.environ | {"NODE_OPTIONS": "--stack-trace-limit=77"}
    assert record(quiet_node, "-p", "Error.stackTraceLimit", env=given) == "77\n"


@pytest.mark.parametrize(
    "script",
    [
        "node --perf-basic-prof-only-functions -p process.pid",
        "NODE_OPTIONS=--perf-basic-prof-only-functions node -p process.pid",
        'NODE_OPTIONS="--perf-basic-prof $NODE_OPTIONS" node -e "setTimeout(console.log, 1000, process.pid)"',
    ],
)
def test_a_map_that_the_user_asked_for_stays(map_of, script):
    require("node")
    assert map_of(record("sh", "-c", script)).exists()


def test_the_three_hottest_on_node_are_perfs(map_of):
    command = require("node"), *NODE_FLAGS, PROGRAMS / "three_hot.js"
    map_of(perf_record(*command))
    map_of(record(*command))
    assert hottest_for_perf(r":[~^+*](\w+) ") == ["heavy", "middling", "light"]
    for path in ("t.h5", "perf.data"):
        assert [row["name"] for row in rows(path)[:3]] == ["heavy", "middling", "light"]


def test_the_three_hottest_on_java_are_perfs(three_hot_java, map_of):
    command = require("java"), *JAVA_FLAGS, *three_hot_java
    map_of(perf_record(*command))
    assert map_of(record(*command)).exists()
    wanted = [f"ThreeHot.{name}(int)" for name in ("heavy", "middling", "light")]
    assert hottest_for_perf(r"long (\S+)") == wanted
    for path in ("t.h5", "perf.data"):
        assert [row["name"] for row in rows(path)[:3]] == wanted
        assert "generated-unnamed" not in notices(path)


def test_java_without_a_map_is_told_its_flags(three_hot_java):
    record(require("java"), *three_hot_java)
    assert all(flag in notices()["generated-unnamed"] for flag in JAVA_FLAGS)


@pytest.mark.long
def test_an_attached_java_has_names_after_jcmd(three_hot_java, map_of):
    with waiting(require("java"), *three_hot_java, "wait") as (process, pid):
        map_of(pid)
        with attached("--pid", process.pid):
            print(file=process.stdin, flush=True)
            process.stdout.readline()
            run(require("jcmd"), process.pid, "Compiler.perfmap")
            process.communicate("\n")
    assert rows()[0]["name"] == "ThreeHot.heavy(int)"


def test_pythons_own_map_does_not_double_its_frames(generator, map_of):
    map_of(record(generator, "run:py::doubled:/a.py"))
    assert not [name for name in times() if "doubled" in name or name == "[anonymous]"]


def assert_heavy_has_three_quarters():
    found = times()
    heavy, light = found["heavy [parallel]"], found["light [parallel]"]
    assert 0.68 < heavy / (heavy + light) < 0.86
    assert found.get("[anonymous]", 0) < light / 10
    assert not [name for name in found if "__numba_parfor" in name]


def test_numbas_parallel_loops_are_named_after_their_functions():
    record(sys.executable, PROGRAMS / "numba_prange.py", env=os.environ | {"NUMBA_NUM_THREADS": "2"})
    assert_heavy_has_three_quarters()


@pytest.mark.long
def test_numbas_cached_kernels_have_names_when_attached(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    source = (PROGRAMS / "numba_prange.py").read_text().replace("njit\n", "njit(cache=True)\n")
    source = source.replace("timeloop(a, 1)\n", "timeloop(a, 1); print(flush=True); input()\n")
    # With a constant count, the copy of `light` that is cached is vectorised and takes almost no time.
    source = source.replace("(a, 100)", "(a, 100 + steps // 99)")
    (tmp_path / "cached.py").write_text(source)
    run(sys.executable, "cached.py", input="\n")
    with waiting(sys.executable, "cached.py") as (process, _):
        attach_until_it_ends(process, process.pid)
    if "generated-unnamed" in notices() and os.geteuid():
        lacking("this user may not read another process's memory")
    assert_heavy_has_three_quarters()


def test_a_numba_kernel_that_another_calls_has_its_own_name(tmp_path):
    (tmp_path / "nested.py").write_text(
        "import numba\n"
        "@numba.njit\n"
        "def inner(n, x):\n"
        "    for _ in range(n): x = x * 0.999 + 0.5\n"
        "    return inner(n - 1, x) + 1 if n % 4 else x\n"
        "@numba.njit\n"
        "def outer(n): return inner(n, 1.0)\n"
        "outer(100_000_003)\n"
    )
    record(sys.executable, "nested.py", options=["--no-instrument"])
    assert (rows()[0]["name"], rows()[0]["module"]) == ("inner", "__main__")


@pytest.mark.parametrize("options", [(), ("--max-size", "5MB")])
def test_an_address_that_is_used_again_gets_each_name_in_turn(generator, map_of, options):
    left = map_of(record(generator, "run:first", "again", "again", "run:second", "again", options=options))
    # A name's time is known to within the pause between two looks, which load can stretch.
    assert (times()["first"], times()["second"]) == pytest.approx((3 * RUN, 2 * RUN), abs=RUN)
    assert left.exists()


def test_jitdump_gives_exact_times_and_lines(generator):
    record(generator, "dump:first", "dump:second", "again")
    assert (times()["first"], times()["second"]) == pytest.approx((RUN, 2 * RUN), rel=0.25)
    hottest = rows("t.h5", "--by", "line")[0]
    assert (hottest["file"], hottest["line"]) == ("second.src", 7)


def test_a_forked_child_has_its_parents_names(generator, map_of):
    record("sh", "-c", f"echo $$ >pid; exec {generator} run:inherited fork again")
    map_of(Path("pid").read_text())
    assert times()["inherited"] == pytest.approx(2 * RUN, rel=0.25)


def test_names_that_come_after_their_samples_were_built_still_count(generator, map_of):
    """The spool is that of a killed recorder, so this also shows that names can be recovered."""
    command = TIMELOOM, "record", "-o", "t.h5", "--", generator, "again", "run:named", "wait"
    with waiting(*command) as (recorder, pid):
        map_of(pid)
        spool = spool_of(Path("t.h5").absolute())
        time.sleep(1.5)  # Longer than the recorder's longest pause.
        recorder.kill()
    names = spool.code.read_bytes()
    spool.code.unlink()
    spool.remove_builds()

    def names_arrive(_):
        spool.code.write_bytes(names)
        return False

    try:
        build_trace(spool, Path("late.h5"), wait_for_more=names_arrive)
    finally:
        spool.remove()
    assert times("late.h5")["named"] == pytest.approx(2 * RUN, rel=0.25)


def test_attaching_finds_the_names_that_were_given_before(generator, map_of):
    with waiting(generator, "run:before", "wait", "again") as (process, pid):
        map_of(pid)
        attach_until_it_ends(process, process.pid)
    assert times()["before"] == pytest.approx(RUN, rel=0.25)


def test_a_containers_map_and_modules_are_read_though_they_go_with_it(generator):
    record(*container(generator, "again", "again", "late:contained"), options=["--no-instrument"])
    assert times()["contained"] == pytest.approx(3 * RUN, rel=0.25)
    assert not [name for name in notices() if name.startswith("module-")]


def test_a_container_that_is_attached_to_has_names(generator):
    with waiting(*container(generator, "wait", "again", "again", "late:contained")) as (process, pid):
        assert int(pid) == 1
        attach_until_it_ends(
            process, int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())
        )
    assert times()["contained"] == pytest.approx(3 * RUN, rel=0.25)
    assert not [name for name in notices() if name.startswith("module-")]


def test_a_container_that_starts_in_a_recorded_cgroup_has_names(generator):
    command = container(generator, "again", "again", "late:contained")
    try:
        (folder := cgroup_mounts()[0] / f"timeloom-test-code-{os.getpid()}").mkdir()
    except (IndexError, OSError):
        lacking("this user may not make a cgroup")
    try:
        with attached("--cgroup", folder):
            run("sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', folder, *command)
    finally:
        folder.rmdir()
    assert times()["contained"] == pytest.approx(3 * RUN, rel=0.25)
    assert not [name for name in notices() if name.startswith("module-")]


def test_perf_data_of_a_container_that_still_runs_has_its_names(generator):
    with waiting(*container(generator, "wait", "run:contained", "wait")) as (process, _):
        inner = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().strip()
        script = f"echo >/proc/{inner}/fd/0; head -n1 /proc/{process.pid}/fd/1"
        perf_record("sh", "-c", script, options=["-p", inner])
        assert times("perf.data")["contained"] > RUN / 2


@pytest.mark.parametrize("fault", ["owner", "link", "age"])
def test_a_map_that_is_not_the_processs_own_is_not_used(generator, map_of, fault, tmp_path):
    if fault == "owner" and os.geteuid():
        lacking("only root can give a file away")
    with waiting(generator, "run:planted", "wait", "again") as (process, pid):
        path = map_of(pid)
        if fault == "owner":
            os.chown(path, 65534, 65534)
        elif fault == "link":
            path.symlink_to(shutil.move(path, tmp_path / "elsewhere"))
        else:
            os.utime(path, (time.time() - 3600,) * 2)
        attach_until_it_ends(process, process.pid)
    assert "planted" not in times() and times()["[anonymous]"] > RUN / 2
    assert ("perf-map-refused" in notices()) == (fault != "age") and "generated-unnamed" in notices()


def test_an_ordinary_user_gets_names(generator, map_of, ordinary_user):
    map_of(ordinary_user.timeloom("record", "-o", "t.h5", "--", generator, "run:mine").stdout)
    assert times(ordinary_user.folder / "t.h5")["mine"] == pytest.approx(RUN, rel=0.25)


def test_a_map_is_found_beside_perf_data_unless_it_is_a_strangers(generator, map_of, tmp_path):
    beside = shutil.move(map_of(perf_record(generator, "run:moved")), tmp_path)
    timeloom("convert", "perf.data", "-o", "own.h5")
    assert times("own.h5")["moved"] == pytest.approx(RUN, rel=0.25)
    if os.geteuid():
        lacking("only root can give a file away")
    os.chown(beside, 65534, 65534)
    timeloom("convert", "perf.data", "-o", "strangers.h5")
    assert "moved" not in times("strangers.h5") and "65534" in notices("strangers.h5")["perf-map-refused"]


def test_jitdumps_times_apply_to_perf_data_on_the_monotonic_clock(generator):
    perf_record(generator, "dump:first", "dump:second", "again", options=["-k", "mono"])
    found = times("perf.data")
    assert (found["first"], found["second"]) == pytest.approx((RUN, 2 * RUN), rel=0.25)
