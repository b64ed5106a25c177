"""Running a program under the wrappers of locks and I/O, and reading its links."""

import os
from collections import namedtuple
from types import SimpleNamespace

from probing import built, draining
from support import run

from timeloom.formats.base.arrays import FOREVER
from timeloom.formats.model import LinkKind
from timeloom.formats.query.links import link_batches
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Links
from timeloom.recorder.preload import with_probe

Link = namedtuple("Link", [column.name for column in Links.numbers])


def links_in(path):
    """With threads as objects, and regions by name."""
    with Trace(path) as trace:
        rows = [Link(*row) for batch in link_batches(trace, (0, FOREVER)) for row in batch.matrix.T.tolist()]
        return [
            row._replace(
                kind=LinkKind(row.kind),
                source=trace.threads[row.source],
                target=trace.threads[row.target],
                region=trace.regions[row.region].name,
            )
            for row in sorted(rows, key=lambda row: row.waiting)
        ]


def rows_in(path, table):
    """Holds or dependencies, by their ends, with threads as objects."""
    with Trace(path) as trace:
        rows, columns = trace.store.read(table).matrix.T.tolist(), table.numbers
        found = [
            SimpleNamespace(
                **{
                    c.name: trace.threads[n] if c.of == "threads" else n
                    for c, n in zip(columns, row, strict=True)
                }
            )
            for row in rows
        ]
    return sorted(found, key=lambda row: row.end)


def part(thread):
    return "main" if thread.tid == thread.pid else thread.name


def waited(folder, parts, *command, **options):
    with draining(folder) as (spool, drain):
        environment = with_probe(os.environ, drain.address, ["waits"]) | {"TIMELOOM_WAITS": parts}
        output = run(*command, env=environment, cwd=folder, **options).stdout
    return SimpleNamespace(**vars(built(spool)), links=links_in(spool.trace), path=spool.trace, output=output)
