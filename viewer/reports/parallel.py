"""Imbalance, waits and messages, for people and for spreadsheets."""

from collections.abc import Iterator, Sequence
from typing import Any

from timeloom.analysis.parallel.imbalance import Imbalance
from timeloom.analysis.parallel.traffic import COUNT, SIZE, Messages, Traffic
from timeloom.analysis.parallel.waits import Loss, Wait, Waits
from timeloom.formats.base.names import display_name, printable, short_name
from timeloom.formats.base.units import counted, format_size
from timeloom.formats.profiles.spreadsheet import csv_line
from timeloom.viewer.reports.columns import UNKNOWN, Column, aligned, figures, shares
from timeloom.viewer.reports.request import left_out

_BAR = 30  # Characters.
_SIDE = 12  # Of a matrix.


def imbalance_lines(result: Imbalance) -> Iterator[str]:
    rows, unit = result.rows, result.unit
    yield printable(f"work by {result.by}, in {result.metric} ({result.basis}), without waiting")
    yield ""
    yield from aligned(
        [
            Column("saving", figures((row.saving for row in rows), unit)),
            *(Column(key, figures((getattr(r, key) for r in rows), unit)) for key in ("min", "mean", "max")),
            Column(f"{result.by}s", figures(row.members for row in rows)),
            Column("most on", [str(row.most) for row in rows], left=True),
            Column("region", [short_name(row.name) for row in rows], left=True),
        ]
    )
    yield from left_out(len(rows), result.row_count)
    if each := result.shares:
        most = max(share.work for share in each) or 1
        yield ""
        yield from aligned(
            [
                Column(result.by, [str(share.who) for share in each], left=True),
                Column("waiting", figures((share.waiting for share in each), unit)),
                Column("work", figures((share.work for share in each), unit)),
                Column("", ["#" * round(_BAR * share.work / most) for share in each], left=True),
            ]
        )


def imbalance_csv(result: Imbalance) -> Iterator[str]:
    """A row for each region or, where one was asked for, for each of its members."""
    who, facts = ("host", "pid", "tid", "rank"), [result.metric, result.unit, result.basis]
    keys = ("work", "waiting") if result.shares else ("members", "min", "mean", "max", "saving")
    yield csv_line(["name", *keys, *who, "metric", "unit", "basis"])
    rows: list[tuple[str, Any, Any]] = [(result.rows[0].name, share, share.who) for share in result.shares]
    for name, row, member in rows or [(row.name, row, row.most) for row in result.rows]:
        yield csv_line([name, *(getattr(row, k) for k in keys), *(getattr(member, k) for k in who), *facts])


def _losses(losses: Sequence[Loss], total: int, *last: Column) -> Iterator[str]:
    columns = [Column("lost", figures((loss.lost for loss in losses), "ns"))]
    if total:
        columns.append(Column("share", shares((loss.lost for loss in losses), total)))
    columns.append(Column("waits", figures(loss.waits for loss in losses)))
    if any(loss.bytes is not None for loss in losses):
        columns.append(Column("bytes", figures((loss.bytes for loss in losses), "bytes")))
    return aligned([*columns, Column("kind", [loss.kind for loss in losses], left=True), *last])


def awaited_activity(wait: Wait) -> str:
    """What the awaited thread was doing."""
    remarks = [wait.doing.basis] if wait.doing and wait.doing.basis != "exact" else []
    remarks += [wait.state] if wait.state and (wait.state != "running" or not wait.doing) else []
    if not wait.doing:
        return ", ".join(remarks) or UNKNOWN
    return display_name(wait.doing.name) + (f" ({', '.join(remarks)})" if remarks else "")


def wait_location(wait: Wait) -> str:
    place = " > ".join(display_name(name) for name in (wait.within, wait.where) if name) or UNKNOWN
    return place if wait.bytes is None else f"{place}, {format_size(wait.bytes)}"


def waits_lines(result: Waits, top: int | None) -> Iterator[str]:
    yield from (f"time lost in waiting, summed over threads ({result.basis})", "")
    yield from _losses(result.kinds, 0) if result.kinds else ["None was found."]
    if unlisted := [loss.kind for loss in result.kinds if loss.kind not in result.listed]:
        yield f"Left out below: {', '.join(unlisted)}. See {' '.join(f'--kind {kind}' for kind in unlisted)}."
    total, places, causes = sum(loss.lost for loss in result.places), result.places[:top], result.causes[:top]
    if places:
        names = [short_name(loss.where or UNKNOWN) for loss in places]
        yield from ("", "where:", *_losses(places, total, Column("region", names, left=True)))
        yield from left_out(len(places), len(result.places))
    if causes:
        names = [str(loss.whom or UNKNOWN) for loss in causes]
        yield from ("", "for whom:", *_losses(causes, total, Column("waited for", names, left=True)))
        yield from left_out(len(causes), len(result.causes))
    if calls := result.mpi[:top]:
        yield from ("", "MPI time that no wait explains:")
        yield from aligned(
            [
                Column("unexplained", figures((call.unexplained for call in calls), "ns")),
                Column("of", figures((call.time for call in calls), "ns")),
                Column("call", [call.where for call in calls], left=True),
            ]
        )
        yield from left_out(len(calls), len(result.mpi))
    if longest := result.longest:
        yield from ("", "the longest:")
        yield from aligned(
            [
                Column("lost", figures((wait.lost for wait in longest), "ns")),
                Column("start", figures((wait.start for wait in longest), "ns")),
                Column("thread", [str(wait.thread) for wait in longest], left=True),
                Column("in", list(map(wait_location, longest)), left=True),
                Column("waited for", [str(w.whom or UNKNOWN) for w in longest], left=True),
                Column("which was in", list(map(awaited_activity, longest)), left=True),
            ]
        )


def traffic_lines(traffic: Traffic, counts: bool, top: int | None = None) -> Iterator[str]:
    result, (labels, cells) = traffic.result, traffic.binned(_SIDE)
    texts = figures(cells[COUNT].tolist()) if counts else figures(cells[SIZE].tolist(), "bytes")
    matrix = dict(zip(map(tuple, cells[:COUNT].T.tolist()), texts, strict=True))
    yield f"{counted(result.messages, 'message')}, {format_size(result.bytes)} ({result.basis})"
    yield ""
    places, heading = range(len(labels)), f"{'messages' if counts else 'bytes'} to {result.by}"
    columns = [Column(labels[to], [matrix.get((n, to), ".") for n in places], heading) for to in places]
    yield from aligned([Column(f"from {result.by}", labels), *columns])
    pairs = result.pairs[:top]
    yield from ("", "the busiest pairs:")
    yield from aligned(
        [
            Column("bytes", figures((pair.bytes for pair in pairs), "bytes")),
            Column("messages", figures(pair.messages for pair in pairs)),
            Column("mean", figures((pair.bytes / pair.messages for pair in pairs), "bytes")),
            Column("from", [str(pair.sender) for pair in pairs]),
            Column("to", [str(pair.receiver) for pair in pairs]),
        ]
    )
    yield from left_out(len(pairs), traffic.cells.shape[1])


def messages_csv(result: Messages) -> Iterator[str]:
    yield "sender,receiver,messages,bytes,by"
    for pair in result.pairs:
        yield csv_line([pair.sender, pair.receiver, pair.messages, pair.bytes, result.by])
