import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pytest
from probing import calls_in
from support import PROGRAMS, TIMELOOM, lacking, rows_by_name, run, timeloom, timeloom_json

from timeloom.formats.base.libraries import library
from timeloom.formats.query.trace import Trace
from timeloom.recorder import preload

FLAG = "-finstrument-functions"
MS = 1_000_000


@pytest.fixture
def family(build):
    return build("family.c", "-O2", FLAG, "-pthread")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def record(*words, **options):
    return timeloom("record", "-o", "run.h5", *words, **options)


@contextmanager
def recorder_of(*words, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [TIMELOOM, "record", "-o", "run.h5", *map(str, words)]
    with subprocess.Popen(command, **pipes, **options) as recorder:
        yield recorder


def check_paper(build, folder, command):
    hooks = "-Wl,--wrap=__cyg_profile_func_enter,--wrap=__cyg_profile_func_exit"
    program = build("paper.c", "-O2", FLAG, PROGRAMS / "stopwatch.c", hooks)
    output = command("record", "-o", "run.h5", "-e", "cpu-clock", "--", program).stdout
    readings = [tuple(map(int, line.split())) for line in output.splitlines()]
    exact = rows_by_name(timeloom_json("profile", folder / "run.h5"))
    sampled = timeloom_json("profile", folder / "run.h5", "--metric", "cpu-clock")

    # The events are: main, foo, bar, /bar, /foo, bar, /bar, /main. A figure is a signed sum of their times.
    known = {
        ("main", "inclusive"): (1000, [-1, 0, 0, 0, 0, 0, 0, 1]),
        ("main", "exclusive"): (200, [-1, 1, 0, 0, -1, 1, -1, 1]),
        ("foo", "inclusive"): (600, [0, -1, 0, 0, 1, 0, 0, 0]),
        ("foo", "exclusive"): (400, [0, -1, 1, -1, 1, 0, 0, 0]),
        ("bar", "inclusive"): (400, [0, 0, -1, 1, 0, -1, 1, 0]),
        ("bar", "exclusive"): (400, [0, 0, -1, 1, 0, -1, 1, 0]),
    }
    slack = 10_000
    for (name, column), (milliseconds, signs) in known.items():
        terms = [(sign * before, sign * after) for sign, (before, after) in zip(signs, readings, strict=True)]
        least, most = sum(map(min, terms)), sum(map(max, terms))
        assert max(least, milliseconds * MS) - slack <= exact[name][column] <= most + slack, (name, column)
    assert [exact[name]["calls"] for name in ("main", "foo", "bar")] == [1, 1, 2]

    # Samples count CPU time, of which a busy machine withholds an unknown part from any function.
    samples = rows_by_name(sampled)
    withheld = max(0, exact["main"]["inclusive"] - samples["main"]["inclusive"])
    assert samples["main"]["inclusive"] > 0.9 * sampled["total"] > 50 * MS
    for name in ("main", "foo", "bar"):
        assert -20 * MS < exact[name]["inclusive"] - samples[name]["inclusive"] < withheld + 20 * MS
    paths = timeloom_json("profile", folder / "run.h5", "--metric", "cpu-clock", "--by", "path")["rows"]
    woven = {tuple(name for name in row["path"] if name in ("main", "foo", "bar")) for row in paths}
    assert woven - {()} == {("main",), ("main", "foo"), ("main", "foo", "bar"), ("main", "bar")}


@pytest.mark.alone
def test_the_papers_example_has_its_known_times_and_samples_that_agree(build, tmp_path):
    check_paper(build, tmp_path, timeloom)


def test_an_ordinary_user_gets_the_same(build, ordinary_user):
    check_paper(build, ordinary_user.folder, ordinary_user.timeloom)


def test_a_recording_leaves_one_file_and_ends_with_a_summary(family, tmp_path):
    first = timeloom("record", "--", family, "threads")
    (path,) = tmp_path.iterdir()
    assert first.stdout == "done\n"
    assert path.name.startswith("family-") and path.name in first.stderr
    timeloom("record", family, "work")
    assert len(list(tmp_path.iterdir())) == 2
    with Trace(path) as trace:
        assert (trace.run.command, trace.run.exit_status) == ([str(family), "threads"], 0)
        assert trace.complete and str(family) in trace.run.build_ids


def test_a_full_ring_makes_the_program_wait_and_loses_nothing(family):
    with recorder_of("--no-throttle", "--no-sample", family, "pause", 1_000_000) as recorder:
        assert recorder.stdout.readline() == "ready\n"
        children = Path(f"/proc/{recorder.pid}/task/{recorder.pid}/children").read_text().split()
        state = Path(f"/proc/{children[0]}/wchan")
        recorder.send_signal(signal.SIGSTOP)
        try:
            print(file=recorder.stdin, flush=True)
            deadline = time.monotonic() + 5
            while "futex" not in state.read_text() and time.monotonic() < deadline:
                time.sleep(0.01)
        finally:
            recorder.send_signal(signal.SIGCONT)
        recorder.communicate()
    calls = calls_in("run.h5")
    assert calls.flat["leaf"] == 2_000_000 and calls.complete
    assert "Threads waited" in calls.warnings


def test_the_program_keeps_its_input_environment_descriptors_and_signals(build):
    theirs = build("plugins.c", "-shared", "-fPIC", "-DPLUGIN=theirs")
    script = f"cat; ls /proc/self/fd; grep ^Sig[IB] /proc/self/status; grep -c {theirs} /proc/self/maps; env"
    environment = {"PATH": os.environ["PATH"], "LD_PRELOAD": str(theirs), "ODD": "\udcff é"}
    options = {"env": environment, "input": "typed\n", "errors": "surrogateescape"}
    plain = run("sh", "-c", script, **options).stdout.splitlines()
    recorded = record("sh", "-c", script, **options).stdout.splitlines()
    ours = ("DOTNET_PerfMapEnabled=", "NODE_OPTIONS=", "LD_PRELOAD=", "TIMELOOM_ARENA=", "ASAN_OPTIONS=")
    assert sorted(line for line in recorded if not line.startswith(ours)) == sorted(
        line for line in plain if not line.startswith(ours)
    )


def test_the_trace_holds_no_environment_variables(family):
    record(family, "work", 1_000_000, "kept-argument", env=os.environ | {"PRIVATE_NAME": "private-value"})
    contents = [Path("run.h5").read_bytes()]

    def collect(_, node):
        for value in [*node.attrs.values(), *([node[()]] if isinstance(node, h5py.Dataset) else [])]:
            array = np.asarray(value)
            contents.append(repr(array.tolist()).encode() if array.dtype.kind in "OU" else array.tobytes())

    with h5py.File("run.h5") as file:
        collect("/", file)
        file.visititems(collect)
    everything = b"".join(contents)
    assert b"kept-argument" in everything
    assert b"PRIVATE_NAME" not in everything and b"private-value" not in everything


def test_the_program_starts_before_any_array_library_is_loaded():
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    before, _ = record("sh", "-c", "echo STARTED >&2", env=environment).stderr.split("STARTED")
    assert "timeloom.recorder.drain" in before
    assert not [name for name in ("numpy", "h5py", "numba", "bokeh") if name in before]


@pytest.mark.parametrize(("script", "status"), [("exit 7", 7), ("kill -KILL $$", 137)])
def test_the_programs_exit_status_is_passed_on_and_kept(script, status):
    said = record("sh", "-c", script, status=status).stderr
    assert "no calls were logged" in said and "timeloom instrument" not in said
    with Trace(Path("run.h5")) as trace:
        assert trace.run.exit_status == status


@pytest.mark.parametrize(("send", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)])
def test_a_signal_ends_the_program_and_still_leaves_its_trace(family, send, number):
    with recorder_of(family, "pause", process_group=0) as recorder:
        assert recorder.stdout.readline() == "ready\n"
        send(recorder.pid, number)
        assert recorder.wait() == 128 + number
    assert calls_in("run.h5").tree == {"main": 1, "main/work": 1, "main/work/leaf": 10}


def test_a_child_that_lives_on_is_named_and_unharmed(family):
    with recorder_of(family, "orphan", 1_000_000) as recorder:
        assert recorder.wait() == 0
        output, messages = recorder.communicate("\n", timeout=60)
    assert output == "done\norphan done\n"
    assert "family (" in messages and "--wait-children" in messages


def test_children_are_waited_for_on_request(family):
    with recorder_of("--wait-children", "sh", "-c", f"(sleep 0.3; exec {family} work) &") as recorder:
        recorder.communicate()
    calls = calls_in("run.h5")
    assert calls.flat["leaf"] == 10 and calls.complete


def test_either_technique_can_be_turned_off(build):
    program = build("fib.c", "-O2", FLAG)
    record("--no-instrument", "-F", 2000, program, 35)
    with Trace(Path("run.h5")) as trace:
        assert trace.samples and not trace.events
    record("--no-sample", "--force", program, 20)
    with Trace(Path("run.h5")) as trace:
        assert (trace.samples, trace.events) == (0, 2 * 21_892)


def test_where_sampling_is_forbidden_calls_are_still_logged(build, family):
    forbidden = {"command": (build("no_perf.c"), TIMELOOM)}
    assert len(record("--no-instrument", family, "work", status=125, **forbidden).stderr.splitlines()) == 1
    assert not os.listdir()
    assert "cannot sample" in record(family, "work", **forbidden).stderr
    assert calls_in("run.h5").flat["leaf"] == 10


def test_a_static_program_is_sampled_and_told_why_it_has_no_calls(build):
    assert "linked statically" in record(build("fib.c", "-O2", FLAG, "-static"), 35).stderr
    with Trace(Path("run.h5")) as trace:
        assert trace.samples and not trace.events


def test_odd_paths_of_program_and_output_work(family, tmp_path):
    program = shutil.copy(family, tmp_path / "my prögram: 1")
    timeloom("record", "-o", "a b ü.h5", program, "work")
    assert calls_in("a b ü.h5").flat["leaf"] == 10


@pytest.mark.parametrize("name", ["with space", "with:colon"])
def test_the_probe_loads_from_a_path_that_ld_preload_cannot_hold(tmp_path, monkeypatch, name):
    (tmp_path / name).mkdir()
    probe = Path(shutil.copy(library("probe"), tmp_path / name))
    monkeypatch.setattr(preload, "library", lambda _: probe)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    done = run("cat", "/proc/self/maps", env=preload.with_probe(os.environ, ""))
    assert str(probe) in done.stdout and not done.stderr


def test_a_spool_that_cannot_grow_drops_and_counts_events_while_the_program_runs_on(family):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (80 << 20, 80 << 20))

    assert (
        record("--no-throttle", "--no-sample", family, "work", 25_000_000, preexec_fn=limit_files).stdout
        == "done\n"
    )
    calls = calls_in("run.h5")
    lost = int(calls.warnings.partition(" events were lost")[0].split()[-1].replace(",", ""))
    assert not calls.complete
    assert lost > 0 and 0 <= calls.events + lost - 2 * 25_000_002 <= 3  # Up to three open calls were closed.


def test_on_a_full_disk_the_spool_is_kept_for_recover(family, tmp_path):
    if run("unshare", "--mount", "true", status=None).returncode:
        lacking("mounting a small file system needs a privilege")
    (tmp_path / "disk").mkdir()
    script = f"""
        mount -t tmpfs -o size=1m none disk
        mkdir here; cd here
        program="{family} work 2000000; for _ in 1 2 3; do cat /dev/zero >> ../disk/filler; sleep 0.1; done"
        {TIMELOOM} record --no-throttle -o ../disk/run.h5 sh -c "$program"; echo $?
        {TIMELOOM} recover ../disk/run.h5.spool -o ../run.h5"""
    done = timeloom("-c", script, command=("unshare", "--mount", "sh"))
    assert done.stdout == "done\n125\n" and "timeloom recover" in done.stderr
    calls = calls_in("run.h5")
    assert calls.flat["leaf"] > 1000 and "No space left" in calls.warnings


def test_an_output_that_appears_during_the_run_is_not_replaced():
    assert "timeloom recover" in record("sh", "-c", "echo mine > run.h5", status=125).stderr
    assert Path("run.h5").read_text() == "mine\n"
    timeloom("recover", "run.h5.spool", "-o", "other.h5")
    assert calls_in("other.h5").complete


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ([], 2, "no command"),
        (["no-such-program"], 127, "not found"),
        (["orphaned"], 127, "./orphaned"),
        (["./orphaned"], 127, "interpreter"),
        (["./taken"], 126, "Permission denied"),
        (["/"], 126, "folder"),
        (["-o", "taken", "true"], 2, "--force"),
        (["--force", "-o", "taken", "no-such-program"], 127, "not found"),
        (["-o", "absent/run.h5", "true"], 2, "does not exist"),
        (["-e", "cpu-clok", "true"], 2, "cpu-clock"),
        (["-F", "0", "true"], 2, "-F"),
        (["-F", "100", "-c", "100", "true"], 2, "-c"),
        (["--no-sample", "--no-instrument", "true"], 2, "nothing to record"),
        (["--no-sample", "-F", "100", "true"], 2, "--no-sample"),
    ],
)
def test_bad_input_gets_one_sentence_and_changes_nothing(words, status, message):
    Path("taken").write_text("mine")
    Path("orphaned").write_text("#!/no/such/interpreter\n")
    Path("orphaned").chmod(0o755)
    lines = timeloom("record", *words, status=status).stderr.splitlines()
    assert len(lines) == 1 and message in lines[0]
    assert sorted(os.listdir()) == ["orphaned", "taken"] and Path("taken").read_text() == "mine"


def test_a_starved_follower_is_given_up(ordinary_user, family):
    cpu = min(os.sched_getaffinity(0))
    pinned = {"preexec_fn": lambda: os.sched_setaffinity(0, {cpu})}
    with subprocess.Popen([sys.executable, "-c", "while True: pass"], **pinned) as rival:
        try:
            # At its idle share of the CPU, the follower would take several times the timeout.
            ordinary_user.timeloom("record", "-o", "run.h5", family, "work", timeout=120, **pinned)
        finally:
            rival.kill()
    assert calls_in(ordinary_user.folder / "run.h5").flat["leaf"] == 10
    assert not list(ordinary_user.folder.glob("*.spool"))
