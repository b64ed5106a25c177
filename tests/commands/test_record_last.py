"""The flight recorder: `record --last`, `--trigger` and `snapshot`."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial

import pytest
from logged_arguments import arguments_by_name
from support import PROGRAMS, TIMELOOM, rows_by_name, run, timeloom, timeloom_json

import timeloom as api
from timeloom.formats.query.trace import Trace
from timeloom.formats.spool.places import spool_of
from timeloom.formats.spool.segments import segments_of

SECOND = 10**9
PEER = [{"peer": "a name that is longer than one note can hold"}]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Service:
    def __init__(self, recorder, path):
        self.recorder, self.path = recorder, path
        self.pid = int(recorder.stdout.readline())
        self.spool = spool_of(path)

    def ask(self, line):
        print(line, file=self.recorder.stdin, flush=True)
        return self.recorder.stdout.readline()

    def stall(self, ms):
        return tuple(map(int, self.ask(ms).split()))

    def outlive_the_start(self):
        files = [file for file in (self.spool.events, self.spool.samples) if file.exists()]
        wait_until(lambda: all(min(segments_of(file), default=[0])[0] > 1 for file in files))

    def spool_size(self):
        size = 0
        for path in self.spool.folder.iterdir():
            with suppress(FileNotFoundError):
                size += path.stat().st_size
        return size

    def end(self):
        self.said, self.told = self.recorder.communicate(timeout=300)
        assert self.recorder.returncode == 0, self.told


@contextmanager
def recording(folder, command, *options):
    words = [TIMELOOM, "record", "-o", folder / "run.h5", *options, "--", *command]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(list(map(str, words)), text=True, **pipes) as recorder:
        try:
            yield Service(recorder, folder / "run.h5")
        finally:
            recorder.kill()


@pytest.fixture
def program(build):
    return build("requests.c", "-O2", "-finstrument-functions", "-pthread", f"-I{api.get_include()}")


@pytest.fixture
def serving(program, tmp_path):
    return partial(recording, tmp_path, [program], "--no-throttle")


def request_ids(path):
    """They follow one another, and lie under what was opened at the very start."""
    found = arguments_by_name(path)
    ids = [request["id"] for request in found["request"]]
    assert ids == list(range(ids[0], ids[-1] + 1))
    assert found["connection"] == PEER
    inner = sum(id % 5 + 1 for id in ids[1:-1])
    assert inner <= len(found["descend"]) <= inner + 10
    slowest = timeloom_json("calls", path, "handle", "--slowest", 1)["slowest"][0]
    assert slowest["path"] == ["serve", "connection", "handle"]
    return ids


def notices(path):
    with Trace(path) as trace:
        return {notice.name: count for notice, count in trace.notices.items()}


def test_the_last_moments_become_the_trace_with_all_that_began_before_them(serving, program):
    with serving("--last", "300ms") as service:
        service.outlive_the_start()
        service.end()
    ids, info = request_ids(service.path), timeloom_json("info", service.path)
    assert ids[0] > 1 and ids[-1] == int(service.said.split()[0])
    assert info["complete"] and abs(info["duration"] - 0.3 * SECOND) < 1000
    assert [(each["pid"], each["command"]) for each in info["processes"]] == [(service.pid, [str(program)])]
    assert sorted(thread["name"] for thread in info["threads"]) == ["requests", "server"]
    logged = rows_by_name(timeloom_json("profile", service.path, "--metric", "time"))
    assert logged["main"]["calls"] == 0 and logged["listen_to_input"]["inclusive"] > 0.1 * SECOND
    sampled = timeloom_json("profile", service.path, "--metric", "cpu-clock")["rows"]
    assert sampled[0]["name"] == "descend" and "serve" in {row["name"] for row in sampled}
    assert logged["listen_to_input"]["waiting"] > 0.1 * SECOND  # It has not switched since the start.
    assert os.listdir(service.path.parent) == ["run.h5"] and not service.spool.folder.exists()


def test_a_run_that_is_shorter_than_what_is_kept_is_whole(serving):
    with serving("--last", "1h") as service:
        service.stall(1)
        service.end()
    assert request_ids(service.path)[0] == 1
    assert rows_by_name(timeloom_json("profile", service.path, "--metric", "time"))["main"]["calls"] == 1


def test_under_a_size_limit_the_oldest_data_goes_first(program, tmp_path):
    with recording(tmp_path, [program, 100], "--no-throttle", "--last", "1h", "--max-size", "2MB") as service:
        sizes = []
        wait_until(
            lambda: sizes.append(service.spool_size()) or segments_of(service.spool.events)[0].number > 50
        )
        service.end()
    assert 300_000 < max(sizes) < 1_300_000 and service.path.stat().st_size < 700_000
    assert request_ids(service.path)[-1] == int(service.said.split()[0])
    assert "last-shortened" in notices(service.path) and timeloom_json("info", service.path)["complete"]


def test_each_slow_call_gets_a_trace_with_its_argument_up_to_the_cap(serving, tmp_path):
    options = "--last", "1s", "--trigger", "handle>400ms", "--max-triggers", 2, "--trigger-pause", 0
    with serving(*options, "--trigger", "no_such*>1s") as service:
        service.outlive_the_start()
        service.stall(20)
        stalls = [service.stall(450), service.stall(500), service.stall(450)]
        wait_until((tmp_path / "run-2.h5").exists)
        service.end()
    assert sorted(os.listdir(tmp_path)) == ["run-1.h5", "run-2.h5", "run.h5"]
    for number, (id, took) in enumerate(stalls[:2], 1):
        path = tmp_path / f"run-{number}.h5"
        slow = timeloom_json("calls", path, "request", "--longer-than", "400ms")["slowest"]
        own = [call["duration"] for call in slow if call["args"] == {"id": id}]
        assert own == [pytest.approx(took, rel=0.05)] and id in request_ids(path)
        assert timeloom_json("info", path)["complete"] and f"wrote {path}" in service.told
    assert notices(service.path)["triggers-skipped"] == 1 and "no_such*" in service.told


def test_slow_calls_in_quick_succession_get_one_trace_even_at_the_very_end(serving, tmp_path):
    with serving("--last", "10s", "--trigger", "database>10ms", "--trigger-pause", "1h") as service:
        first, _ = service.stall(20)
        service.stall(20)
        service.end()
    assert sorted(os.listdir(tmp_path)) == ["run-1.h5", "run.h5"]
    assert first in request_ids(tmp_path / "run-1.h5")


def test_a_call_that_outlasts_what_is_kept_still_triggers_and_has_its_argument(serving, tmp_path):
    with serving("--last", "100ms", "--trigger", "request>1s") as service:
        id, _ = service.stall(2000)
        service.end()
    assert arguments_by_name(tmp_path / "run-1.h5")["request"][0] == {"id": id}
    assert "trigger-cut" in notices(tmp_path / "run-1.h5")


@pytest.mark.parametrize("options", [("--last", "300ms"), ()], ids=["last", "whole"])
def test_a_snapshot_has_all_up_to_its_moment_and_the_recording_goes_on(serving, tmp_path, options):
    with serving(*options) as service:
        if options:
            service.outlive_the_start()
            assert "snapshot" in timeloom("view", service.path, "--no-browser", status=2).stderr
        before, _ = service.stall(1)
        timeloom("snapshot", service.path, "-o", tmp_path / "now.h5")
        after, _ = service.stall(1)
        assert "another name" in timeloom("snapshot", service.path, "-o", service.path, status=2).stderr
        service.end()
    ids = request_ids(tmp_path / "now.h5")
    assert before < ids[-1] < after <= request_ids(service.path)[-1] and (ids[0] > 1) == bool(options)
    assert timeloom_json("info", tmp_path / "now.h5")["complete"]
    assert "finished trace" in timeloom("snapshot", service.path, status=2).stderr


def test_after_a_kill_of_both_the_last_moments_are_recovered(serving):
    with serving("--last", "500ms") as service:
        service.outlive_the_start()
        id, _ = service.stall(1)
        newest = segments_of(service.spool.events)[-1]
        wait_until(lambda: segments_of(service.spool.events)[-1].number > newest.number + 1)
        service.recorder.kill()
        os.kill(service.pid, signal.SIGKILL)
        service.recorder.wait()
    timeloom("recover", service.spool.name)
    ids = request_ids(service.path)
    assert ids[0] > 1 and ids[-1] > id and "interrupted" in notices(service.path)
    assert abs(timeloom_json("info", service.path)["duration"] - SECOND // 2) < 1000
    service.spool.remove()


def test_a_crash_leaves_the_last_moments_with_the_calls_that_were_open(serving):
    with serving("--last", "300ms") as service:
        service.outlive_the_start()
        os.kill(service.pid, signal.SIGSEGV)
        assert service.recorder.wait(300) == 128 + signal.SIGSEGV
    assert request_ids(service.path)[0] > 1


def test_throttled_calls_are_counted_on_their_paths_and_a_slow_one_triggers(program, tmp_path):
    with recording(tmp_path, [program, 10], "--last", "500ms", "--trigger", "handle>200ms") as service:
        service.outlive_the_start()
        service.stall(250)
        service.end()
    path = tmp_path / "run-1.h5"
    rows = rows_by_name(timeloom_json("profile", path, "--metric", "time"))
    assert rows["descend"]["calls"] == pytest.approx(3 * rows["handle"]["calls"], rel=0.01)
    assert rows["handle"]["calls"] > 1000 and "[more paths]" not in rows
    assert timeloom_json("calls", path, "handle")["slowest"][0]["duration"] > 0.24 * SECOND


def test_tasks_that_began_long_ago_keep_their_lanes_and_a_slow_coroutine_triggers(tmp_path):
    command = sys.executable, PROGRAMS / "async_requests.py"
    with recording(tmp_path, command, "--last", "1s", "--trigger", "request>400ms") as service:
        service.outlive_the_start()
        service.ask("/slow")
        service.end()
    assert sorted(os.listdir(tmp_path)) == ["run-1.h5", "run.h5"]
    lanes = arguments_by_name(tmp_path / "run-1.h5", lanes=True)
    assert lanes["connection"] == [{"peer": "old"}] and len(lanes["idle"]) == 1
    slowest = timeloom_json("calls", tmp_path / "run-1.h5", "request")["slowest"][0]
    assert slowest["args"] == {"url": "/slow"} and slowest["duration"] > 0.45 * SECOND
    sampled = rows_by_name(timeloom_json("profile", tmp_path / "run-1.h5", "--metric", "cpu-clock"))
    assert "compute" in sampled and "[unknown]" not in sampled


def test_a_daemon_keeps_its_names_when_its_parent_and_its_children_are_long_gone(tmp_path):
    command = sys.executable, PROGRAMS / "daemon.py"
    options = "--last", "300ms", "--wait-children", "--no-python-stacks", "-e", "cpu-clock,page-faults"
    with recording(tmp_path, command, *options) as service:
        wait_until(lambda: b"child-0" in service.spool.commands.read_bytes())
        wait_until(lambda: b"child-0" not in service.spool.commands.read_bytes())
        service.outlive_the_start()
        service.end()
    info = timeloom_json("info", service.path)
    assert [each["pid"] for each in info["processes"]] == [service.pid]
    assert info["processes"][0]["command"][-1].endswith("daemon.py")
    sampled = rows_by_name(timeloom_json("profile", service.path, "--metric", "cpu-clock"))
    assert "[unknown]" not in sampled and any("python" in row["module"] for row in sampled.values())
    # It made its many faults before what is kept.
    assert timeloom_json("profile", service.path, "--metric", "page-faults")["total"] < 5000


def test_a_program_can_be_its_own_flight_recorder(tmp_path):
    def slow():
        time.sleep(0.2)

    with api.recording(tmp_path / "run.h5", last="1s", trigger="*slow>150ms"):
        slow()
    assert timeloom_json("calls", tmp_path / "run-1.h5", "*slow")["calls"] == 1


def test_a_negative_time_counts_from_the_end(serving):
    with serving() as service:
        service.stall(200)
        service.end()
    end = timeloom_json("info", service.path)["duration"]
    profile = partial(timeloom_json, "profile", service.path)
    assert profile("--from", "-0.1s", "--until", "-5ms") == profile(
        "--from", f"{end - SECOND // 10}ns", "--until", f"{end - 5_000_000}ns"
    )
    assert profile("--from", "-1h")["rows"] == profile()["rows"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--trigger f>1s", "Add --last"),
        ("--last 1s --trigger f", "NAME>TIME"),
        ("--last 1s --trigger f>1", "is not a time"),
        ("--last 0", "too little time"),
        ("--last 1s --heap", "sums the whole run"),
        ("--last 1s --summarize", "sums the whole run"),
        ("--last 1s --trigger f>1s --no-instrument", "only samples"),
        ("--last 1s --trigger f>1s --repeat 2", "--repeat"),
    ],
)
def test_what_cannot_work_is_refused_before_the_program_runs(tmp_path, options, cause):
    done = timeloom("record", *options.split(), "--", "touch", "ran", cwd=tmp_path, status=2)
    assert cause in done.stderr and not os.listdir(tmp_path)


def test_a_trigger_needs_no_rebuild(build, tmp_path):
    plain = build(
        "requests.c",
        "-O2",
        "-pthread",
        f"-I{api.get_include()}",
        "-DTIMELOOM_DISABLE",
        "-fno-optimize-sibling-calls",
    )
    for options in (), ("--args", "handle"):
        with recording(
            tmp_path, [plain], "--force", "--last", "1s", "--trigger", "handle>200ms", *options
        ) as service:
            id, _ = service.stall(250)
            service.end()
        slowest = timeloom_json("calls", tmp_path / f"run-{1 + bool(options)}.h5", "handle")["slowest"][0]
        assert slowest["duration"] > 0.24 * SECOND and slowest["args"] == (
            {"id": id, "stall": 250} if options else {}
        )


def test_a_builder_that_its_own_thread_has_reaped_first_does_not_end_the_recording():
    script = """if True:
        import os, subprocess
        from timeloom.recorder.launch import Program
        from timeloom.recorder.signals import Relay

        def waitid(*arguments, real=os.waitid):
            if (ended := real(*arguments)) and ended.si_pid == builder.pid:
                print(builder.wait())
            return ended

        with Relay() as relay, Program(["sh", "-c", "exit 3"], dict(os.environ), relay) as program:
            builder = subprocess.Popen(["true"])
            os.waitid(os.P_PID, builder.pid, os.WEXITED | os.WNOWAIT)
            os.waitid = waitid
            program.outlasts(0.05, or_children=False)
            program.release()
            print(program.wait())
    """
    assert run(sys.executable, "-c", script).stdout.split() == ["0", "3"]
