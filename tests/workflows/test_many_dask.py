"""A real Dask scheduler and two workers, as processes on the loopback address."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import missing
from synthetic import random_events, write_trace

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.profiles.profile import profile
from timeloom.workflows.diff import diff_paths
from timeloom.workflows.many import dask as many_dask
from timeloom.workflows.many.summing import summed
from timeloom.workflows.many.workers import Workers
from timeloom.workflows.report import write_report

pytestmark = pytest.mark.long

FILES = 24


def until(condition):
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def address_in(file):
    try:
        return json.loads(file.read_text())["address"]
    except (OSError, ValueError):
        return None


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The address, a client, and the workers' processes by their pid."""
    try:
        import distributed
    except ImportError:
        missing("distributed")
    folder, processes = tmp_path_factory.mktemp("dask"), []

    def start(role, *options):
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", "--host", "127.0.0.1"]
        command += [
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
            "--scheduler-file",
            "scheduler.json",
        ]
        with (folder / "log").open("a") as log:
            processes.append(subprocess.Popen([*command, *options], cwd=folder, stdout=log, stderr=log))

    try:
        start("scheduler", "--port", "0")
        for _ in range(2):
            start("worker", "--no-nanny", "--nthreads", "1", "--local-directory", str(folder))
        address = until(lambda: address_in(folder / "scheduler.json"))
        with distributed.Client(address, set_as_default=False, timeout=300) as client:
            client.wait_for_workers(2, timeout=300)
            yield address, client, {process.pid: process for process in processes[1:]}
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(many_dask, "CONNECT_SECONDS", 300)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for number in range(FILES):
        write_trace(folder / f"{number:02}.h5", random_events(number, 200, deepest=5))
    (folder / "damaged.h5").write_bytes((folder / "00.h5").read_bytes()[:2000])
    return folder


def result(paths, **options):
    with Workers(**options) as workers, summed(paths, workers=workers) as trace:
        return profile(trace), profile(trace, by="path")


@contextmanager
def changed(client, statement, undo):
    client.run(exec, statement, {})
    try:
        yield
    finally:
        client.run(exec, undo, {})


def test_a_worker_with_another_version_is_refused(cluster, runs):
    address, client, _ = cluster
    statement = "import timeloom as t; t.real, t.__version__ = t.__version__, '0.0.1'"
    with (
        changed(client, statement, "import timeloom as t; t.__version__ = t.real"),
        pytest.raises(TimeloomError, match=r"worker at tcp://127.0.0.1:\d+ has timeloom 0.0.1"),
    ):
        summed([runs], scheduler=address)


def test_a_worker_that_cannot_see_a_file_says_so(cluster, runs, tmp_path):
    (file := tmp_path / "here.h5").write_bytes((runs / "00.h5").read_bytes())

    @contextmanager
    def vanishing(*_):  # By now the client has seen it.
        file.unlink()
        yield

    with pytest.raises(TimeloomError, match=r"a Dask worker on .* cannot see .*here\.h5"):
        result([file], scheduler=cluster[0], progress=vanishing)


def test_a_diff_and_a_report_are_the_same_on_dask(cluster, runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sides = Path("base"), Path("new")
    for side, names in zip(sides, (("00", "01", "02"), ("03", "04", "damaged")), strict=True):
        side.mkdir()
        for name in names:
            shutil.copy(runs / f"{name}.h5", side)
    with Workers(cluster[0]) as workers:
        assert diff_paths(*sides, workers=workers) == diff_paths(*sides)
        write_report(sides[1], Path("dask.html"), sides[0], workers=workers)
    write_report(sides[1], Path("local.html"), sides[0])
    assert Path("dask.html").read_text() == Path("local.html").read_text()


def test_dask_gives_the_local_result_even_if_a_worker_is_killed_half_way(
    cluster, runs, tmp_path, monkeypatch
):
    address, client, workers = cluster
    monkeypatch.chdir(runs.parent)  # The workers' folder is another.
    paths = [runs.relative_to(runs.parent)]
    expected = result(paths)
    assert any("damaged.h5" in warning for warning in expected[0].warnings)
    assert result(paths, scheduler=address) == expected

    # Whoever comes to the middle file gives its pid and waits, so the kill cannot come too late.
    gate = f"""
import os, time
from timeloom.workflows.many import summing as many
def gated(path, real=many.open_any):
    if path.name == "12.h5" and not os.path.lexists({str(tmp_path / "pid")!r}):
        os.symlink(str(os.getpid()), {str(tmp_path / "pid")!r})
        time.sleep(600)
    return real(path)
many.open_any = gated
"""
    client.run(exec, gate, {})
    with ThreadPoolExecutor(1) as background:
        running = background.submit(result, paths, scheduler=address)
        until(lambda: (tmp_path / "pid").is_symlink() or running.done())
        victim = workers[int(os.readlink(tmp_path / "pid"))]
        os.kill(victim.pid, signal.SIGKILL)
        assert running.result() == expected
    assert victim.wait() == -signal.SIGKILL and len(client.nthreads()) == 1


def test_a_scheduler_with_no_workers_gets_a_sentence(cluster, runs, monkeypatch):
    address, client, workers = cluster
    for worker in workers.values():
        worker.kill()
    until(lambda: not client.nthreads())
    monkeypatch.setattr(many_dask, "WORKERLESS_SECONDS", 0)
    with pytest.raises(TimeloomError, match="has no workers"):
        summed([runs], scheduler=address)


@pytest.mark.parametrize("listening", [False, True])
def test_a_scheduler_that_does_not_answer_gets_a_sentence(cluster, runs, monkeypatch, listening):
    monkeypatch.setattr(many_dask, "CONNECT_SECONDS", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listening:
            silent.listen()
        with pytest.raises(TimeloomError, match="no Dask scheduler answers"):
            summed([runs], scheduler=f"tcp://127.0.0.1:{silent.getsockname()[1]}")


def test_without_dask_the_error_names_the_extra(runs, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(TimeloomError, match=r"timeloom\[dask\]"):
        summed([runs], scheduler="tcp://127.0.0.1:0")


def test_a_cluster_that_adapts_from_no_workers_gets_some(tmp_path):
    distributed = pytest.importorskip("distributed")
    files = [write_trace(tmp_path / f"{seed}.h5", random_events(seed, 50)) for seed in range(3)]
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": str(tmp_path)}
    with distributed.LocalCluster(n_workers=0, threads_per_worker=1, **options) as cluster:
        cluster.adapt(minimum=0, maximum=1)
        with summed(files, scheduler=cluster.scheduler_address) as there, summed(files) as here:
            assert profile(there).records() == profile(here).records()
