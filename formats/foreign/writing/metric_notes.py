"""A metric described in a comment, for formats that have no field for its basis, form or scale."""

import json
from contextlib import suppress
from dataclasses import asdict

import msgspec

from timeloom.formats.model import Metric

_PREFIX = "timeloom metric "


def metric_note(metric: Metric, column: int, counts: int | None = None) -> str:
    """`column` holds the metric's values, and `counts` its calls or samples."""
    return _PREFIX + json.dumps(asdict(metric) | {"column": column, "counts": counts})


def described_metric(fields: object) -> Metric | None:
    """None unless they are a valid one's."""
    with suppress(msgspec.ValidationError):
        metric = msgspec.convert(fields, Metric)
        return metric if 0 < metric.scale < 2**62 else None
    return None


def noted_metric(comment: str, columns: int) -> tuple[Metric, int, int | None] | None:
    """What `metric_note` was given, or None for any other comment."""
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        match comment.startswith(_PREFIX) and msgspec.json.decode(comment.removeprefix(_PREFIX)):
            case {"column": int(column), "counts": int() | None as counts, **fields}:
                if (
                    0 <= column < columns
                    and 0 <= (counts or 0) < columns
                    and (metric := described_metric(fields))
                ):
                    return metric, column, counts
    return None
