"""A thread's markers, with the starts and ends that belong together joined. Times are ms."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from timeloom.formats.foreign.firefox.layout import LATEST_MS, MarkerSchema, Table, item
from timeloom.formats.model import UNKNOWN

_INSTANT, _INTERVAL, _START, _END = range(4)
_OLD_PHASES = {"start": _START, "end": _END}
_INTERNED = ("unique-string", "flow-id", "terminating-flow-id")
_STACKS = ("stack", "cause")  # Indices into tables, which would mean nothing to a user.
NETWORK = "Network"


@dataclass(slots=True)
class Marker:
    """An instant has no `end`. An interval that began too early or ended too late has an infinite one."""

    name: str
    start: float
    end: float | None
    payload: dict[str, Any]


def _time(value: Any) -> float | None:
    return value if isinstance(value, int | float) and abs(value) < LATEST_MS / 4 else None


def interned_keys(schemas: Sequence[MarkerSchema]) -> dict[str, list[str]]:
    """By a payload's type, the keys whose values are indices of strings."""
    return {
        schema.name: [
            str(each.get("key")) for each in schema.fields + schema.data if each.get("format") in _INTERNED
        ]
        for schema in schemas
    }


def _payload(data: Any, strings: Sequence[str], interned: dict[str, list[str]]) -> dict[str, Any]:
    if not isinstance(data, dict):
        return {}
    payload = {key: value for key, value in data.items() if not (key in _STACKS and isinstance(value, dict))}
    for key in interned.get(str(data.get("type")), ()):
        if (text := item(strings, payload.get(key))) is not None:
            payload[key] = text
    return payload


def _old_times(time: Any, payload: dict[str, Any]) -> tuple[int, Any, Any]:
    """Before 2020 a marker had one time, and its payload said the rest."""
    if "startTime" in payload and "endTime" in payload:
        return _INTERVAL, payload["startTime"], payload["endTime"]
    return _OLD_PHASES.get(str(payload.pop("interval", "")), _INSTANT), time, time


def markers(table: Table, strings: Sequence[str], interned: dict[str, list[str]]) -> Iterator[Marker | None]:
    """None stands for one with no usable time. An end closes the latest start of its name."""
    names = table.values("name")
    columns = (table.values(key, len(names)) for key in ("phase", "startTime", "endTime", "time", "data"))
    opened, requests = defaultdict[str, list[Marker]](list), dict[str, Marker]()
    for index, phase, start, end, time, data in zip(names, *columns, strict=True):
        name, payload = item(strings, index) or UNKNOWN.name, _payload(data, strings, interned)
        if phase is None:
            phase, start, end = _old_times(time, payload)
        start = -math.inf if phase == _END else _time(start)
        end = math.inf if phase == _START else start if phase == _INSTANT else _time(end)
        if start is None or end is None or end < start:
            yield None
            continue
        marker = Marker(name, start, None if phase == _INSTANT else end, payload)
        request = str(payload.get("id")) if payload.get("type") == NETWORK and phase == _INTERVAL else None
        if phase == _START:
            opened[name].append(marker)
        elif request and payload.get("status") == "STATUS_START" and request not in requests:
            requests[request] = marker
        else:
            first = (
                opened[name].pop() if phase == _END and opened[name] else requests.pop(request or "", None)
            )
            if first and first.start <= end:
                marker.start, marker.payload = first.start, first.payload | payload
            elif first:
                yield first
            yield marker
    yield from requests.values()
    for unended in opened.values():
        yield from unended
