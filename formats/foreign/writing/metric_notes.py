"""A metric described in a comment, for formats that have no field for its basis, form or scale."""

import json
from dataclasses import asdict
from typing import get_args

from timeloom.formats.model import Basis, Form, Metric

_PREFIX = "timeloom metric "


def metric_note(metric: Metric, column: int, counts: int | None = None) -> str:
    """`column` holds the metric's values, and `counts` its calls or samples."""
    return _PREFIX + json.dumps(asdict(metric) | {"column": column, "counts": counts})


def noted_metric(comment: str, columns: int) -> tuple[Metric, int, int | None] | None:
    """What `metric_note` was given, or None for any other comment."""
    if not comment.startswith(_PREFIX):
        return None
    try:
        fields = json.loads(comment.removeprefix(_PREFIX))
        column, counts = fields.pop("column"), fields.pop("counts")
        metric = Metric(**fields)
        (metric.name + metric.unit).encode()
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None
    indices = [column] if counts is None else [column, counts]
    sound = (
        all(type(index) is int and 0 <= index < columns for index in indices)
        and type(metric.scale) is int
        and 0 < metric.scale < 2**62
        and metric.basis in get_args(Basis)
        and metric.form in get_args(Form)
    )
    return (metric, column, counts) if sound else None
