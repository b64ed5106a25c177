import os
import select
import shutil
import signal
import subprocess
import sys

import pytest
from sampling import plan_for
from support import TIMELOOM, require

from timeloom.formats.base.errors import TimeloomError
from timeloom.services.catalogue.suite_history import SuiteHistory
from timeloom.workflows.suite import process
from timeloom.workflows.suite.folder import claimed
from timeloom.workflows.suite.options import SuiteOptions
from timeloom.workflows.suite.reading import read_suite
from timeloom.workflows.suite.run_suite import run_suite

# It takes IgProf's options, notes them, and writes a dump of two counters without running anything.
IGPROF = """\
#!/bin/sh
echo "$@" >> igprof-calls
gzip > "$4" <<END
P=(ID=1 N=(app) T=0.000000)
C1 FN0=(F0=(/bin/app)+1 N=(main))+0 V0=(MEM_TOTAL):(2,700,700) V1=(MEM_LIVE):(1,300,300)
END
"""


def workload(name, command, *more, measure="log"):
    lines = ["[[workload]]", f"name = '{name}'", f"command = '''{command}'''", f"measure = '{measure}'"]
    return "\n".join([*lines, *more, ""])


@pytest.fixture
def suite(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, output="out", **options):
        (tmp_path / "suite").write_text(text)
        return run_suite(
            read_suite(tmp_path / "suite"), SuiteOptions(tmp_path / output, **options), SuiteHistory
        )

    return run


@pytest.fixture
def lifeline(tmp_path):
    """A FIFO. It reads as ended once every process that opened it for writing has gone."""
    os.mkfifo(tmp_path / "lifeline")
    descriptor = os.open(tmp_path / "lifeline", os.O_RDONLY | os.O_NONBLOCK)

    def read():
        assert select.select([descriptor], [], [], 120)[0]
        return os.read(descriptor, 100)

    yield read
    os.close(descriptor)


def test_the_suite_goes_on_after_each_kind_of_failure(suite, tmp_path):
    (tmp_path / "stale.txt").write_text("main 1\n")
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "name").write_text("main")
    *failed, good = suite(
        workload("status", "seq 1000; exit 3")
        + workload("signal", "kill -KILL $$")
        + workload("limit", "sleep 600", "timeout = '10ms'")
        + workload("nonsense", "echo hello")
        + workload("stale", "true", "file = 'stale.txt'", measure="file")
        + workload("nowhere", "true", "folder = 'nowhere'")
        + workload("metric", "echo 'a;b 1'", "metric = 'cycles'")
        + workload("good", 'echo "$(cat name);f $N"', "folder = 'sub'", "environment = {N = '7'}")
    )
    causes = ["status 3", "signal 9", "time limit", "output.log", "did not write", "nowhere", "'cycles'"]
    for outcome, cause in zip(failed, causes, strict=True):
        assert outcome.status == "failed" and cause in outcome.problem
    assert (good.status, good.total) == ("done", 7)
    index = (tmp_path / "out" / "index.html").read_text()
    assert "\n999\n1000</pre>" in index and "\n500\n" not in index


def test_a_time_limit_ends_even_children_that_ignore_sigterm(tmp_path, lifeline, monkeypatch):
    clock, started = process.time.monotonic, tmp_path / "started"

    class LateOnceStarted:
        sleep = staticmethod(process.time.sleep)
        readings = 0

        def monotonic(self):
            self.readings += 1
            return clock() + 1000 * self.readings * (self.readings > 1 and started.exists())

    monkeypatch.setattr(process, "time", LateOnceStarted())
    script = "trap '' TERM; exec 3> lifeline; sleep 600 & touch started; wait"
    assert process.run_command(["sh", "-c", script], tmp_path, os.environ, tmp_path / "log", 500, id) is None
    assert lifeline() == b""


def test_an_interruption_while_a_workload_starts_still_ends_it(tmp_path, monkeypatch):
    start, started = subprocess.Popen, []

    def interrupted(*arguments, **options):
        started.append(start(*arguments, **options))
        signal.raise_signal(signal.SIGINT)
        return started[0]

    monkeypatch.setattr(subprocess, "Popen", interrupted)
    with pytest.raises(KeyboardInterrupt):
        process.run_command(["sleep", "600"], tmp_path, os.environ, tmp_path / "log", None, id)
    assert started[0].returncode == -signal.SIGTERM


def test_an_interrupted_suite_ends_its_workload_and_resumes_at_that_run(suite, tmp_path, lifeline):
    second = "echo b >> ran; if [ $(wc -l < ran) = 3 ]; then (echo; sleep 600) > lifeline; fi; echo 'a;b 1'"
    text = workload("a", "echo a >> ran", measure="none") + workload("b", second, "repeats = 3")
    (tmp_path / "suite").write_text(text)
    with subprocess.Popen([TIMELOOM, "suite", "suite", "-o", "out"], stderr=subprocess.PIPE) as first:
        try:
            assert lifeline() == b"\n"
        finally:
            first.send_signal(signal.SIGTERM)
        assert b"b: run 2 of 3" in first.communicate()[1]
    assert first.returncode == 128 + signal.SIGTERM
    assert lifeline() == b""
    assert ">interrupted<" in (tmp_path / "out" / "index.html").read_text()

    assert [(outcome.status, outcome.runs) for outcome in suite(text)] == [("done", 1), ("done", 3)]
    assert (tmp_path / "ran").read_text().split() == ["a", "b", "b", "b", "b"]


def test_results_are_kept_only_while_the_workload_is_the_same(suite, tmp_path):
    def runs(*more, command="cat input >> ran", **options):
        (tmp_path / "ran").write_text("")
        assert suite(workload("a", command, *more, measure="none"), **options)[0].status == "done"
        return len((tmp_path / "ran").read_text().split())

    (tmp_path / "input").write_text("one\n")
    assert (runs(), runs(), runs("repeats = 3", "timeout = '1h'"), runs(force=True)) == (1, 0, 2, 1)
    (tmp_path / "input").write_text("another\n")
    assert (runs(), runs()) == (1, 0)
    assert (runs("environment = {A = '1'}"), runs(), runs(labels={"version": "2"})) == (1, 1, 1)
    assert (runs(), runs(command="cat  input >> ran")) == (1, 1)


def test_a_workload_runs_again_once_a_module_that_it_used_has_changed(suite, tmp_path):
    def runs():
        (tmp_path / "ran").write_text("")
        assert suite(workload("a", f"{sys.executable} -B -S main.py", measure="record"))[0].status == "done"
        return (tmp_path / "ran").read_text()

    (tmp_path / "main.py").write_text("import part")
    (tmp_path / "part.py").write_text("print(1, file=open('ran', 'a'))")
    assert (runs(), runs()) == ("1\n", "")
    (tmp_path / "part.py").write_text("print(22, file=open('ran', 'a'))")
    assert runs() == "22\n"


def test_a_changed_file_is_read_again_and_compared_with_the_baseline(suite, tmp_path):
    text = "[[workload]]\nname = 'a'\nfile = 'stacks'\n"
    (tmp_path / "stacks").write_text("main;f 1000\n")
    suite(text, "1.0", catalogue=tmp_path / "runs.sqlite")
    options = {"base": tmp_path / "1.0", "fail_above": 0.1, "catalogue": tmp_path / "runs.sqlite"}
    same, added = suite(text + workload("b", "echo 'a;b 1'"), "1.1", **options)
    assert (same.status, same.releases) == ("done", [("1.0", 1000), ("1.1", 1000)])
    assert same.diff.noise.endswith("Give the workload `repeats`.")
    assert (added.status, added.diff) == ("done", None) and "baseline does not have" in added.notes[0]
    (tmp_path / "stacks").write_text("main;f 20000\n")
    (slower,) = suite(text, "1.1", **options)
    assert (slower.status, slower.releases) == ("regressed", [("1.0", 1000), ("1.1", 20000)])
    (tmp_path / "stacks").write_text("# callgrind format\nevents: Ir\nfn=f\n1 5\n")
    (other,) = suite(text, "1.1", **options)
    assert other.status == "failed" and "cannot be compared" in other.problem


def test_a_missing_profiler_is_named_before_anything_runs(suite, tmp_path):
    text = workload("a", "touch ran", measure="none")
    text += workload("b", "true", "environment = {PATH = 'empty'}", measure="igprof-time")
    with pytest.raises(TimeloomError, match="line 5: b needs igprof"):
        suite(text)
    assert [path.name for path in tmp_path.iterdir()] == ["suite"]
    assert [outcome.status for outcome in suite(text, skip_missing=True)] == ["done", "failed"]


def test_one_run_of_a_stand_in_for_igprof_serves_two_candles(suite, tmp_path, monkeypatch):
    (tmp_path / "igprof").write_text(IGPROF)
    (tmp_path / "igprof").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    total, live = suite(
        "sleep '1 2' @@@ IgProf_mem.MEM_TOTAL @@@ total @@@ reuse\nx @@@ IgProf_mem.MEM_LIVE @@@ live\n"
    )
    assert [(o.metric, o.total) for o in (total, live)] == [("MEM_TOTAL", 700), ("MEM_LIVE", 300)]
    assert "MEM_LIVE" in " ".join(live.findings)
    (call,) = (tmp_path / "igprof-calls").read_text().splitlines()
    assert call.startswith(f"-mp -z -o {tmp_path}/out/") and call.endswith("/profile.gz sleep 1 2")


def test_edm_size_reads_what_a_stand_in_for_its_program_prints(suite, tmp_path, monkeypatch):
    title = "Branch Name | Average Uncompressed Size (Bytes/Event) | Average Compressed Size (Bytes/Event) "
    script = f'#!/bin/sh\n[ "$*" = "-v a.root" ] && printf "File $2 Events 5\\n{title}\\ntracks 90 40\\n"'
    (tmp_path / "edmEventSize").write_text(script)
    (tmp_path / "edmEventSize").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    (size,) = suite("a.root @@@ Edm_Size.RECO,5 @@@ size")
    assert (size.metric, size.total) == ("compressed size", 40)


def test_one_run_gives_its_log_to_one_candle_and_its_memory_to_the_next(suite, tmp_path):
    plan_for()
    (tmp_path / "job.py").write_text(
        "import time\nheld = b'x' * 50_000_000\ntime.sleep(0.5)\nprint('TimeModule> 1 1 tracks Maker 0.25')"
    )
    timing, memory = suite(
        f"{sys.executable} -S job.py @@@ Timing_Parser @@@ time @@@ reuse\nx @@@ SimpleMem_Parser @@@ memory"
    )
    assert (timing.metric, timing.total) == ("real time", 250_000_000)
    assert (memory.status, memory.metric, memory.unit) == ("done", "peak resident memory", "bytes")
    assert 0 < memory.total < 200_000_000


def test_memcheck_measures_the_costliest_process_and_not_the_shell(suite, tmp_path):
    require("valgrind")
    (tmp_path / "leak.c").write_text(
        "#include <stdlib.h>\nint main() { for (int i = 0; i < 2; i++) malloc(i * 99); }"
    )
    subprocess.run([require("gcc"), "-w", "leak.c", "-o", "leak"], check=True)
    options = "options = ['--show-leak-kinds=all']"
    (leak,) = suite(
        workload("leak", "./leak > /dev/null; /bin/true", options, measure="memcheck"), "100% out"
    )
    assert (leak.problem, leak.metric, leak.total) == ("", "leaked bytes", 99)
    (note,) = leak.notes
    assert note.startswith("2 processes ran") and "leak, which has 100.0%" in note


def test_a_folder_is_refused_if_it_is_not_a_suites_or_is_in_use(suite, tmp_path):
    text = workload("a", "true", measure="none")
    (tmp_path / "out" / "workloads").mkdir(parents=True)
    with pytest.raises(TimeloomError, match="no suite wrote it"):
        suite(text, force=True)
    with pytest.raises(TimeloomError, match="Give --base the folder"):
        suite(text, "new", base=tmp_path / "out")
    with pytest.raises(TimeloomError, match="needs a baseline"):
        suite(text, "new", fail_above=0.1)
    shutil.rmtree(tmp_path / "out")
    with claimed(tmp_path / "out"), pytest.raises(TimeloomError, match="another suite is running"):
        suite(text)


def test_a_base_suite_takes_turns_with_the_new_one(suite, tmp_path):
    def text(side, *first):
        return "".join(
            [*first, workload("w", f"echo {side} >> turns; echo 'main {len(side)}'", "repeats = 3")]
        )

    (tmp_path / "old").write_text(text("old", workload("build", "echo build >> turns", measure="none")))
    options = {"base": tmp_path / "base", "base_suite": read_suite(tmp_path / "old")}
    for _ in range(2):  # The second time, all is kept.
        (outcome,) = suite(text("newer"), **options)
        assert (tmp_path / "turns").read_text().split() == ["build", *["old", "newer"] * 3]
    assert (outcome.diff.base_total, outcome.diff.new_total, outcome.diff.base_runs) == (3, 5, 3)
    assert 'href="../../index.html"' in outcome.report.read_text()
    suite(text("newest"), **options)
    assert (tmp_path / "turns").read_text().split()[7:] == ["old", "newest"] * 3


def test_a_crash_under_the_recorder_is_named_and_its_log_shown(suite, tmp_path):
    (outcome,) = suite(workload("crash", "kill -SEGV $$", measure="record"))
    assert "SIGSEGV (Segmentation fault)" in outcome.problem
    index = (tmp_path / "out" / "index.html").read_text()
    assert "The end of its log" in index and "log is empty" not in index
