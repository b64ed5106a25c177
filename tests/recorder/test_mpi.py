"""Unmodified programs under real Open MPI and MPICH."""

import importlib.util
import os
import re
import shlex
import sys
from collections import Counter

import numpy as np
import pytest
from probing import calls_in, spooling
from support import PROGRAMS, missing, require, run, timeloom
from tables import loose_ends

from timeloom.formats.combine.matching import match_collectives, match_messages
from timeloom.formats.model import NONE, LinkKind, TrackKind
from timeloom.formats.query.links import link_batches
from timeloom.formats.query.trace import Trace
from timeloom.formats.spool.libraries import mpi as reader
from timeloom.formats.spool.reader import build_trace
from timeloom.formats.store.schema import Ends, Links, Members, Readings
from timeloom.recorder.preload import with_probe

both = pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
pytestmark = pytest.mark.usefixtures("mpi_for_anyone")


def launch(mpi, ranks, *command):
    return [require(f"mpirun.{mpi}"), "-np", ranks, *command]


def ring(build, mpi):
    return build("ring.c", "-O2", compiler=f"mpicc.{mpi}")


def wrapped(environment, **additions):
    return with_probe(os.environ | additions, environment["TIMELOOM_ARENA"])


class Seen:
    def __init__(self, path, output=""):
        self.path, self.output = path, output
        summary = calls_in(path)
        self.calls, self.warnings = summary.flat, summary.warnings
        with Trace(path) as trace:
            self.links = Links.joined(list(link_batches(trace, (0, 1 << 62))))
            self.threads = list(trace.threads)
            self.names = [region.name for region in trace.regions]
            self.loose = loose_ends(trace)
        self.ranks = np.array([NONE if thread.rank is None else thread.rank for thread in self.threads])
        self.messages = self.links.where(self.links.kind == LinkKind.MESSAGE)

    def traffic(self):
        """Counts by sender, receiver, tag and bytes."""
        sent = self.messages
        assert (sent.end >= sent.start).all()
        rows = np.array([self.ranks[sent.source], self.ranks[sent.target], sent.tag, sent.bytes])
        return Counter(map(tuple, rows.T.tolist()))


def recorded(folder, command, **additions):
    with spooling(folder) as (spool, environment):
        output = run(*command, env=wrapped(environment, **additions), cwd=folder).stdout
    build_trace(spool, spool.trace)
    return Seen(spool.trace, output)


def ring_calls(ranks, steps):
    once, often = ranks, ranks * steps
    return {"MPI_Init": once, "MPI_Sendrecv": often, "MPI_Allreduce": often, "MPI_Finalize": once}


def ring_traffic(ranks, steps):
    return Counter({(rank, (rank + 1) % ranks, 0, 8): steps for rank in range(ranks)})


def test_record_gives_one_trace_of_all_ranks(build, tmp_path):
    command = launch("openmpi", 4, ring(build, "openmpi"), 5, 0)
    timeloom("record", "-o", tmp_path / "run.h5", "--", *command)
    seen = Seen(tmp_path / "run.h5")
    assert (seen.calls, seen.traffic()) == (ring_calls(4, 5), ring_traffic(4, 5))
    ranks = {(thread.pid, thread.rank) for thread in seen.threads}
    assert len(ranks) == len({pid for pid, _ in ranks})
    assert {rank for _, rank in ranks} == {None, 0, 1, 2, 3}


@both
def test_the_ring_is_counted_exactly_and_waits_for_its_last_rank(build, tmp_path, mpi):
    # The last rank computes for 100 ms longer than any other, and causes 600 ms of waiting in each step.
    seen = recorded(tmp_path, launch(mpi, 4, ring(build, mpi), 3, 100_000))
    assert (seen.calls, seen.traffic(), seen.warnings) == (ring_calls(4, 3), ring_traffic(4, 3), "")
    links = seen.links
    lost = (np.minimum(links.start, links.end) - links.waiting).clip(0)
    assert np.bincount(seen.ranks[links.source], lost).argmax() == 3
    assert {seen.names[region] for region in links.region} == {"MPI_Sendrecv", "MPI_Allreduce"}


def test_counts_agree_with_eztraces(build, tmp_path):
    program = ring(build, "openmpi")
    run(*launch("openmpi", 2, require("eztrace"), "-t", "openmpi", program, 7, 0), cwd=tmp_path)
    printed = run(require("otf2-print"), *tmp_path.glob("*_trace/*.otf2")).stdout
    theirs = Counter(re.findall(r'^ENTER .*Region: "(MPI_(?:Sendrecv|Allreduce))', printed, re.M))
    seen = recorded(tmp_path, launch("openmpi", 2, program, 7, 0))
    assert theirs == {name: seen.calls[name] for name in ("MPI_Sendrecv", "MPI_Allreduce")}


@both
@pytest.mark.parametrize("binding", ["HEADER", "MODULE", "F08"])
def test_each_fortran_binding_is_counted_once(build, tmp_path, mpi, binding):
    program = build("mpi_ring.F90", f"-D{binding}", compiler=f"mpif90.{mpi}")
    seen = recorded(tmp_path, launch(mpi, 2, program))
    assert "checksum 11" in seen.output
    assert (seen.calls, seen.traffic(), seen.warnings) == (ring_calls(2, 5), ring_traffic(2, 5), "")


@both
def test_mpi4py_is_followed_into_its_private_library(tmp_path, mpi):
    if not importlib.util.find_spec("mpi4py"):
        missing("mpi4py")
    library = {"openmpi": "libmpi.so.40", "mpich": "libmpich.so.12"}[mpi]
    aliases = tmp_path / "lib"
    aliases.mkdir()
    if mpi == "mpich":  # mpi4py's wheel asks for it by the name that it has outside Debian.
        found = run(require("gcc"), f"-print-file-name={library}").stdout.strip()
        (aliases / "libmpi.so.12").symlink_to(found)
    command = launch(mpi, 2, sys.executable, PROGRAMS / "mpi_ring.py")
    seen = recorded(tmp_path, command, MPI4PY_MPIABI=mpi, LD_LIBRARY_PATH=str(aliases))
    assert "checksum 11" in seen.output
    assert (seen.calls["MPI_Sendrecv"], seen.calls["MPI_Allreduce"], seen.warnings) == (10, 10, "")
    (pickled,) = (seen.traffic() - ring_traffic(2, 5)).elements()
    assert pickled[:3] == (0, 1, 7)
    assert seen.traffic().total() == 11


@both
def test_every_way_to_send_and_receive_is_matched(build, tmp_path, mpi):
    seen = recorded(tmp_path, launch(mpi, 4, build("mpi_tour.c", "-pthread", compiler=f"mpicc.{mpi}")))
    assert (seen.warnings, seen.output.count("gathered 3210")) == ("", 4)
    counts = dict.fromkeys([*range(1, 10), 21, 22, 23, 33, 34, 35], 1) | {20: 3}
    counts |= dict.fromkeys(range(10, 18), 40) | dict.fromkeys(range(40, 43), 20)
    expected = {(rank, (rank + 1) % 4, tag, tag): n for rank in range(4) for tag, n in counts.items()}
    expected |= {(rank, rank ^ 2, 30, 30): 1 for rank in range(4)}
    expected |= {(rank, rank ^ 2, tag, tag): 1 for rank in (1, 3) for tag in (31, 32)}
    expected |= {(rank, 3 - rank, 36, 36): 1 for rank in range(4)}
    assert seen.traffic() == expected

    sent = seen.messages
    ends = ["Wait", "Waitall", "Waitany", "Waitsome", "Test", "Testall", "Testany", "Testsome"]
    for tag, name in [*enumerate(ends, 10), (22, "Probe"), (23, "Mprobe")]:
        own = sent.where(sent.tag == tag)
        assert {seen.names[region] for region in own.region} == {f"MPI_{name}"}
        assert set(own.waiting == NONE) == {name.startswith("Test")}
    # The world, two halves, and one for each tag from 31 to 36.
    assert len(set(sent.communicator)) == 9
    # These receives were completed last to first, so the first send goes to the last that ended.
    backwards = sent.where((sent.tag == 10) & (seen.ranks[sent.target] == 0))
    assert (np.diff(backwards.end[np.argsort(backwards.start)]) < 0).all()

    with Trace(seen.path) as trace:
        assert [counter.name for counter in trace.counters] == ["MPI collective bytes"]
        assert sum(track.kind == TrackKind.COUNTER for track in trace.tracks) == 4
        totals = Counter(trace.store.read(Readings).reading.tolist())
    assert (max(totals), totals[88], totals[68]) == (88 + 4, 1, 3)


@both
def test_two_jobs_at_once_are_kept_apart(build, tmp_path, mpi):
    # Open MPI's launchers would race to make one folder for their sessions.
    jobs = [
        ["env", f"TMPDIR={tmp_path / name}", *launch(mpi, 2, ring(build, mpi), steps, 1000)]
        for name, steps in (("a", 5), ("b", 9))
    ]
    for name in "ab":
        (tmp_path / name).mkdir()
    script = " & ".join(shlex.join(map(str, job)) for job in jobs) + " && wait $!"
    seen = recorded(tmp_path, ["sh", "-c", script])
    sent = seen.messages
    pairs = Counter(zip(sent.communicator, sent.source, sent.target, strict=True))
    assert (sorted(pairs.values()), len(set(sent.communicator)), seen.warnings) == ([5, 5, 9, 9], 2, "")


@both
def test_ranks_recorded_apart_keep_ends_that_match_later(build, tmp_path, mpi):
    folders = [tmp_path / name for name in "ab"]
    for folder in folders:
        folder.mkdir()
    with spooling(folders[0]) as first, spooling(folders[1]) as second:
        parts = [
            ["env", *(f"{name}={wrapped(environment)[name]}" for name in ("LD_PRELOAD", "TIMELOOM_ARENA"))]
            for _, environment in (first, second)
        ]
        program = [ring(build, mpi), 5, 0]
        run(*launch(mpi, 1, *parts[0], *program, ":", "-np", 1, *parts[1], *program))
    halves = []
    for spool, _ in (first, second):
        build_trace(spool, spool.trace)
        halves.append(Seen(spool.trace))
    assert [(half.warnings, len(half.links), half.ranks.max()) for half in halves] == [("", 0, 0), ("", 0, 1)]

    def united(name):
        return np.hstack([getattr(half.loose, name).matrix for half in halves])

    links, notices = match_messages(Ends(united("sends")), Ends(united("receives")))
    unmatched = [count for notice, count in notices.items() if notice.name.startswith("unmatched")]
    assert (links.bytes[links.kind == LinkKind.MESSAGE].tolist(), unmatched) == ([8] * 10, [0, 0])
    members = Members(united("members"))
    assert sorted(members.process) == [0] * 5 + [1] * 5
    assert not {notice.name: n for notice, n in match_collectives(members)[1].items()}[
        "unmatched_collectives"
    ]


@pytest.mark.parametrize("linked", [False, True])
def test_a_users_own_tool_keeps_working(build, tmp_path, linked):
    if linked:
        command = [build("ring.c", str(PROGRAMS / "mpi_tool.c"), compiler="mpicc.mpich")]
    else:
        tool = build("mpi_tool.c", "-shared", "-fPIC")
        command = ["sh", "-c", f'LD_PRELOAD="$LD_PRELOAD:{tool}" exec "$@"', "sh", ring(build, "mpich")]
    seen = recorded(tmp_path, launch("mpich", 2, *command, 5, 0))
    assert seen.output.count("the tool saw 5") == 2
    assert (seen.calls, seen.traffic()) == (ring_calls(2, 5), ring_traffic(2, 5))


def test_an_unknown_mpi_has_its_calls_timed_and_a_notice(build, tmp_path):
    library = build("mpi_tool.c", "-DALONE", "-shared", "-fPIC")
    flags = run(require("mpicc.mpich"), "-compile-info").stdout.split()
    program = build("ring.c", *(flag for flag in flags if flag.startswith("-I")), str(library))
    seen = recorded(tmp_path, [program, 5, 0])
    assert (seen.calls, len(seen.links)) == (ring_calls(1, 5), 0)
    assert seen.warnings == reader.UNKNOWN_MPI.sentence(1)
