"""Imbalance, waits and messages, as the commands of those names give them."""

from dataclasses import asdict
from typing import Any

import numpy as np

from timeloom.analysis.activity import logged_path
from timeloom.analysis.parallel.imbalance import Share, Workload, absence
from timeloom.analysis.parallel.stretches import VIEWED_BLOCKS, Reading
from timeloom.analysis.parallel.traffic import traffic
from timeloom.analysis.parallel.waits import KINDS, Loss, MpiCall, Wait, waits_and_threads
from timeloom.formats.base.arrays import FOREVER
from timeloom.formats.base.names import display_name
from timeloom.formats.base.units import format_size, format_time, format_value
from timeloom.formats.model import METRIC_KINDS, NONE, LinkKind
from timeloom.formats.query.links import link_block
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Links
from timeloom.viewer.app.panels.figures import function, threads_by_name
from timeloom.viewer.reports.parallel import awaited_activity, wait_location

_REGIONS = 50
_BARS = 64
_SUMS = 6
_LISTED = 10
_SIDE = 64
_SAMPLED_BLOCKS = 12
_ESTIMATED = "Estimated from a part of the range's links. Narrow the range, or use timeloom {}."


def _ranks(trace: Trace) -> int:
    return len({thread.rank for thread in trace.threads} - {None})


def _some_links(trace: Trace) -> tuple[Links, bool]:
    """Some of the links, and whether there are others."""
    reading = Reading.of(trace, (0, FOREVER), _SAMPLED_BLOCKS)
    return Links.joined([link_block(trace, block) for block in reading.blocks.tolist()]), reading.estimated


def has_several_threads(trace: Trace) -> bool:
    threads, kinds = trace.track_rows.thread, trace.track_rows.kind
    return np.unique(threads[np.isin(kinds, METRIC_KINDS) & ~trace.task_lanes[threads]]).size > 1


def has_waits(trace: Trace) -> bool:
    links, more = _some_links(trace)
    return bool(((links.kind != LinkKind.FLOW) & ((links.waiting != NONE) | more)).any())


def has_messages(trace: Trace) -> bool:
    links, more = _some_links(trace)
    return bool((links.kind == LinkKind.MESSAGE).any()) or (more and _ranks(trace) > 1)


def _extremes(shares: list[Share]) -> list[Share]:
    """All in their own order, or else those with the most and the least work."""
    if len(shares) <= _BARS:
        return shares
    ranked = sorted(shares, key=lambda share: -share.work)
    return ranked[: _BARS // 2] + ranked[-_BARS // 2 :]


def imbalance_query(trace: Trace, selection: Selection, options: dict[str, Any]) -> dict[str, Any]:
    """Options: `by`, and the `region` whose bars are shown."""
    metric, ranked = selection.chosen_metric(trace), _ranks(trace) > 1
    if metric.form == "maxima":
        return {"empty": "This metric is a maximum, so it is no measure of work."}
    workload = Workload(trace, selection, "thread" if options.get("by") == "thread" else None, VIEWED_BLOCKS)
    result = workload.result(_REGIONS)
    answer = {"by": result.by, "ranked": ranked, "metric": {"title": metric.name, "basis": result.basis}}
    if not result.rows:
        return {**answer, "empty": absence(result.by, metric.name)}

    def amount(value: float) -> dict[str, Any]:
        return {"value": value, "text": format_value(value, metric.unit)}

    regions = workload.regions()
    region = options["region"] if options.get("region") in regions else regions[0]
    mean, shares = workload.spread(region).mean, workload.shares(region)
    notes, members = [], threads_by_name(trace, result.by)
    if Reading.of(trace, selection.window, VIEWED_BLOCKS).estimated and result.basis != metric.basis:
        notes.append(_ESTIMATED.format("imbalance"))
    return {
        **answer,
        "notes": notes,
        "subject": {**function(trace, region), "mean": amount(mean), "members": len(shares)},
        "bars": [
            {
                "who": str(share.who),
                "threads": members[str(share.who)],
                "work": amount(share.work),
                "waiting": amount(share.waiting),
            }
            for share in _extremes(shares)
        ],
        "rows": [
            {
                **function(trace, each),
                "cells": [
                    {**amount(row.saving), "share": row.saving / (result.rows[0].saving or 1)},
                    *map(amount, (row.min, row.mean)),
                    {**amount(row.max), "hint": f"On {row.most}"},
                ],
            }
            for each, row in zip(regions, result.rows, strict=False)
        ],
    }


def _loss(loss: Loss, total: int) -> dict[str, Any]:
    name = str(loss.whom) if loss.whom else display_name(loss.where) if loss.where else None
    return {
        "kind": loss.kind,
        "name": name,
        "waits": loss.waits,
        "bytes": None if loss.bytes is None else format_size(loss.bytes),
        "lost": {"value": loss.lost, "text": format_time(loss.lost), "share": loss.lost / (total or 1)},
    }


def _unexplained(call: MpiCall, total: int) -> dict[str, Any]:
    time = {
        "value": call.unexplained,
        "text": format_time(call.unexplained),
        "share": call.unexplained / total,
    }
    return {"name": call.where, "of": format_time(call.time), "time": time}


def _wait(trace: Trace, wait: Wait, thread: int) -> dict[str, Any]:
    end = wait.start + wait.lost
    path = logged_path(trace, thread, wait.start, end)
    call = {"depth": len(path) - 1, "region": path[-1]} if path else {}
    return {
        "place": {"thread": thread, "start": wait.start, "end": end, **call},
        "lost": format_time(wait.lost),
        "start": format_time(wait.start),
        "thread": str(wait.thread),
        "where": wait_location(wait),
        "whom": wait.whom and str(wait.whom),
        "doing": awaited_activity(wait) if wait.doing or wait.state else None,
        "path": wait.doing and " > ".join(map(display_name, wait.doing.path[-12:])),
    }


def waits_query(trace: Trace, selection: Selection, options: dict[str, Any]) -> dict[str, Any]:
    """Option: the `kind` to list."""
    kinds = [kind for kind in KINDS if kind == options.get("kind")]
    result, threads = waits_and_threads(trace, selection, kinds, _LISTED, VIEWED_BLOCKS)
    notes = [_ESTIMATED.format("waits") + " A longer wait may be missing."] * (result.basis != "exact")
    if not result.kinds and not result.mpi:
        return {"notes": notes, "empty": "No wait was logged in this range and these threads."}
    total = sum(loss.lost for loss in result.places)
    return {
        "basis": result.basis,
        "notes": notes,
        "listed": result.listed,
        "kinds": [_loss(loss, total if loss.kind in result.listed else FOREVER) for loss in result.kinds],
        "places": [_loss(loss, total) for loss in result.places[:_SUMS]],
        "causes": [_loss(loss, total) for loss in result.causes[:_SUMS]],
        "unexplained": [_unexplained(call, sum(c.time for c in result.mpi)) for call in result.mpi[:_SUMS]],
        "longest": [_wait(trace, *each) for each in zip(result.longest, threads, strict=True)],
    }


def messages_query(trace: Trace, selection: Selection, _: dict[str, Any]) -> dict[str, Any]:
    found = traffic(trace, selection, _LISTED, VIEWED_BLOCKS)
    result = found.result
    notes = [_ESTIMATED.format("messages")] * (result.basis != "exact")
    if not result.messages:
        return {"notes": notes, "empty": "No message was sent in this range and these threads."}
    labels, cells = found.binned(_SIDE)
    return {
        "basis": result.basis,
        "notes": notes + result.warnings[len(trace.warnings) :],
        "by": result.by,
        "labels": labels,
        "messages": result.messages,
        "bytes": format_size(result.bytes),
        "cells": [[*cell, format_size(cell[-1])] for cell in cells.T.tolist()],
        "pairs": [{**asdict(pair), "text": format_size(pair.bytes)} for pair in result.pairs],
    }
