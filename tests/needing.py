"""A recording's dependencies, with threads in place of their indices."""

from types import SimpleNamespace

from support import timeloom

from timeloom.formats.model import Need
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Dependencies


def needs_in(path, *command, options=(), **more):
    """What the program printed, and the dependencies in the order of their ends."""
    done = timeloom("record", "-o", path / "run.h5", *options, "--", *command, **more)
    with Trace(path / "run.h5") as trace:
        rows = [
            SimpleNamespace(
                kind=Need(kind), source=trace.threads[source], start=start,
                target=trace.threads[target], end=end, waiting=waiting,
            )
            for kind, source, start, target, end, waiting in trace.store.read(Dependencies).matrix.T.tolist()
        ]  # fmt: skip
    assert all(max(row.start, row.waiting) <= row.end for row in rows)
    return done.stdout, sorted(rows, key=lambda row: row.end)
