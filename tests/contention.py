"""Made-up parallel runs whose waits are known."""

from drawn import HOSTILE, MS
from synthetic import add_events, add_samples

from timeloom.formats.build.builder import Builder
from timeloom.formats.model import NONE, LinkKind, Metric, Region
from timeloom.formats.store.schema import Links


def link(kind, source, start, target, end, waiting, region=NONE, size=NONE):
    return kind, source, start, target, end, waiting, region, size, 0, 0


def write_links(path, rows, threads=4, ranks=True):
    with Builder(path) as builder:
        for n in range(threads):
            builder.threads[builder.thread("host", 100 + n, 100 + n)].process.rank = n if ranks else None
        builder.add_links(Links.of_rows(rows))
    return path


def write_ranks(path, ranks=4):
    """Rank r computes for 10(r + 1) ms, and all meet at an allreduce. Then each sends to the next."""
    meet = 10 * ranks * MS
    with Builder(path) as builder:
        cpu, rows = builder.metric(Metric("cpu-clock", "ns", "sampled")), []
        reduce = builder.region(Region("MPI_Allreduce"))
        for rank in range(ranks):
            thread, done = builder.thread("host", 100 + rank, 100 + rank), 10 * (rank + 1) * MS
            builder.threads[thread].process.rank = rank
            calls = [(0, "main"), (0, HOSTILE), (done, None), (done, "MPI_Allreduce"), (meet + MS, None)]
            add_events(builder, thread, [*calls, (meet + 3 * MS, None)])
            times = range(MS // 2, meet, MS)
            add_samples(builder, thread, cpu, [(t, MS, ["spin" if t < done else "poll"]) for t in times])
            if rank < ranks - 1:
                rows.append(link(LinkKind.COLLECTIVE, ranks - 1, meet, rank, meet + MS, done, reduce))
            to, size = (rank + 1) % ranks, 1000 * (rank + 1)
            rows.append(link(LinkKind.MESSAGE, rank, meet + MS, to, meet + 2 * MS, NONE, size=size))
        builder.add_links(Links.of_rows(rows))
    return path
