"""Imbalance, waits and messages, as the commands of those names give them."""

from typing import Any

import numpy as np

from timeloom.analysis.activity import logged_path
from timeloom.analysis.parallel.imbalance import Share, Workload, absence
from timeloom.analysis.parallel.stretches import VIEWED_BLOCKS, Reading
from timeloom.analysis.parallel.traffic import traffic
from timeloom.analysis.parallel.waits import KINDS, Loss, Wait, waits
from timeloom.formats.base.arrays import FOREVER
from timeloom.formats.base.names import display_name
from timeloom.formats.base.units import format_size, format_time, format_value
from timeloom.formats.model import METRIC_KINDS, NONE, LinkKind
from timeloom.formats.query.links import Links, link_block
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.viewer.app.panels.figures import function
from timeloom.viewer.reports.parallel import meanwhile, whereabouts

_REGIONS = 50
_BARS = 64
_SUMS = 6
_SIDE = 64
_GLANCED_BLOCKS = 12
_ESTIMATED = "Estimated from a part of the range's links. Narrow the range, or use timeloom {}."


def _ranks(trace: Trace) -> int:
    return len({thread.rank for thread in trace.threads} - {None})


def _glance(trace: Trace) -> tuple[Links, bool]:
    """Some of the links, and whether there are others."""
    reading = Reading.of(trace, (0, FOREVER), _GLANCED_BLOCKS)
    return Links.joined([link_block(trace, block) for block in reading.blocks.tolist()]), reading.estimated


def has_several_threads(trace: Trace) -> bool:
    threads, kinds = trace.track_rows[:2]
    return np.unique(threads[np.isin(kinds, METRIC_KINDS)]).size > 1


def has_waits(trace: Trace) -> bool:
    links, more = _glance(trace)
    return bool(((links.kind != LinkKind.FLOW) & ((links.waiting != NONE) | more)).any())


def has_messages(trace: Trace) -> bool:
    links, more = _glance(trace)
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
    result = workload.report(_REGIONS)
    answer = {"by": result.by, "ranked": ranked, "metric": {"title": metric.name, "basis": result.basis}}
    if not result.rows:
        return {**answer, "empty": absence(result.by, metric.name)}

    def amount(value: float) -> dict[str, Any]:
        return {"value": value, "text": format_value(value, metric.unit)}

    region = options.get("region")
    chosen = (
        [row for row in workload.report(1, region).rows if row.members > 1] if type(region) is int else []
    )
    subject = (chosen or result.rows)[0]
    shares = workload.shares(subject.region)
    notes = []
    if Reading.of(trace, selection.window, VIEWED_BLOCKS).estimated and result.basis != metric.basis:
        notes.append(_ESTIMATED.format("imbalance"))
    return {
        **answer,
        "notes": notes,
        "subject": {**function(trace, subject.region), "mean": amount(subject.mean), "members": len(shares)},
        "bars": [
            {"who": share.who.label, "work": amount(share.work), "waiting": amount(share.waiting)}
            for share in _extremes(shares)
        ],
        "rows": [
            {
                **function(trace, row.region),
                "cells": [
                    {**amount(row.saving), "share": row.saving / (result.rows[0].saving or 1)},
                    *map(amount, (row.min, row.mean)),
                    {**amount(row.max), "hint": f"On {row.most.label}"},
                ],
            }
            for row in result.rows
        ],
    }


def _loss(loss: Loss, total: int) -> dict[str, Any]:
    name = loss.whom.label if loss.whom else display_name(loss.where) if loss.where else None
    return {
        "kind": loss.kind,
        "name": name,
        "waits": loss.waits,
        "bytes": None if loss.bytes is None else format_size(loss.bytes),
        "lost": {"value": loss.lost, "text": format_time(loss.lost), "share": loss.lost / (total or 1)},
    }


def _wait(trace: Trace, wait: Wait) -> dict[str, Any]:
    end = wait.start + wait.lost
    path = logged_path(trace, wait.index, wait.start, end)
    call = {"depth": len(path) - 1, "region": path[-1]} if path else {}
    return {
        "place": {"thread": wait.index, "start": wait.start, "end": end, **call},
        "lost": format_time(wait.lost),
        "start": format_time(wait.start),
        "thread": wait.thread.label,
        "where": whereabouts(wait),
        "whom": wait.whom and wait.whom.label,
        "doing": meanwhile(wait) if wait.doing or wait.state else None,
        "path": wait.doing and " > ".join(map(display_name, wait.doing.path[-12:])),
    }


def waits_query(trace: Trace, selection: Selection, options: dict[str, Any]) -> dict[str, Any]:
    """Option: the `kind` to list."""
    kinds = [kind for kind in KINDS if kind == options.get("kind")]
    result = waits(trace, selection, kinds, most_blocks=VIEWED_BLOCKS)
    notes = [_ESTIMATED.format("waits") + " A longer wait may be missing."] * (result.basis != "exact")
    if not result.kinds:
        return {"notes": notes, "empty": "No wait was logged in this range and these threads."}
    total = sum(loss.lost for loss in result.places)
    return {
        "basis": result.basis,
        "notes": notes,
        "listed": result.listed,
        "kinds": [_loss(loss, total if loss.kind in result.listed else FOREVER) for loss in result.kinds],
        "places": [_loss(loss, total) for loss in result.places[:_SUMS]],
        "causes": [_loss(loss, total) for loss in result.causes[:_SUMS]],
        "longest": [_wait(trace, wait) for wait in result.longest],
    }


def messages_query(trace: Trace, selection: Selection, _: dict[str, Any]) -> dict[str, Any]:
    result = traffic(trace, selection, VIEWED_BLOCKS)
    notes = [_ESTIMATED.format("messages")] * (result.basis != "exact")
    if not result.messages:
        return {"notes": notes, "empty": "No message was sent in this range and these threads."}
    labels, cells = result.binned(_SIDE)
    return {
        "basis": result.basis,
        "notes": notes + result.warnings[len(trace.warnings) :],
        "by": result.by,
        "labels": labels,
        "messages": result.messages,
        "bytes": format_size(result.bytes),
        "cells": [[*cell, format_size(cell[-1])] for cell in cells.T.tolist()],
        "pairs": [{**pair, "text": format_size(pair["bytes"])} for pair in result.pairs(10)],
    }
