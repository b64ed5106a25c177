"""Real MPI jobs, recorded rank by rank and merged."""

import os
from collections import Counter

import h5py
import numpy as np
import pytest
from support import OPEN_MPI, TIMELOOM, lacking, require, run, timeloom, timeloom_json

from timeloom.formats.base.arrays import FOREVER
from timeloom.formats.model import LinkKind
from timeloom.formats.opening import open_any
from timeloom.formats.query.links import link_batches
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Links

pytestmark = pytest.mark.long

STEPS = 30


def rank_command(build, folder):
    ring = build("ring.c", "-O2", compiler="mpicc.openmpi")
    return TIMELOOM, "record", "--no-sample", "--session-dir", folder, "--", ring, STEPS, 100


def traffic(trace):
    links = Links.joined(list(link_batches(trace, (0, FOREVER))))
    assert (links.end >= links.start).all()
    sent, ranks = links.where(links.kind == LinkKind.MESSAGE), np.array([t.rank for t in trace.threads])
    return Counter(zip(ranks[sent.source], ranks[sent.target], sent.bytes, strict=True))


def test_a_job_merges_with_every_message_and_none_early(build, tmp_path):
    folder, merged = tmp_path / "job", tmp_path / "all.h5"
    run(require("mpirun.openmpi"), "-np", 3, *rank_command(build, folder), env=os.environ | OPEN_MPI)
    timeloom("convert", folder, "-o", merged)
    with Trace(merged) as trace:
        assert traffic(trace) == {(rank, (rank + 1) % 3, 8): STEPS for rank in range(3)}
        assert not [notice for notice in trace.notices if "unmatched" in notice.name or "rank" in notice.name]
    next(folder.glob("*-rank1-*.h5")).unlink()
    info = timeloom_json("info", folder)
    assert (info["complete"], info["clocks"]["error"]) == (False, 0)
    assert timeloom_json("messages", folder)["messages"] == STEPS
    assert "Missing, with no trace: rank 1 of 3." in info["warnings"]


def test_two_hosts_whose_clocks_differ_merge_in_the_right_order(build, tmp_path):
    """Rank 1 has a host name and a monotonic clock of its own. No namespace has its own wall clock."""
    apart = require("unshare"), "--uts", "--time", "--monotonic", 5000, "--fork"
    if run(*apart, "true", status=None).returncode:
        lacking("namespaces for the host name and the time are not allowed")
    rank, renamed = rank_command(build, tmp_path), ("sh", "-c", 'hostname other && exec "$@"', "sh")
    both = "-np", 1, *rank, ":", "-np", 1, *apart, *renamed, *rank
    run(require("mpirun.openmpi"), *both, env=os.environ | OPEN_MPI)
    with h5py.File(next(tmp_path.glob("other-rank1-*.h5")), "r+") as file:
        file.attrs["started"] -= 90 * 10**9
    with open_any(tmp_path) as trace:
        assert traffic(trace) == {(0, 1, 8): STEPS, (1, 0, 8): STEPS}
        assert trace.run.clocks == 2
        assert "from messages" in trace.run.clock_alignment
        assert trace.run.clock_error > 0
