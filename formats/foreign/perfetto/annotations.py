"""Arguments as debug annotations."""

import json
from typing import Any

from timeloom.formats.foreign.perfetto.messages import serialized, utf8

_DEEPEST = 30  # What nests deeper is written as JSON, as protobuf's readers stop at 100 levels.


def _annotation(value: object, depth: int) -> dict[str, Any]:
    match value:
        case bool():
            return {"bool_value": value}
        case int() if -(2**63) <= value < 2**64:
            return {"int_value" if value < 2**63 else "uint_value": value}
        case float():
            return {"double_value": value}
        case str():
            return {"string_value": utf8(value)}
        case dict() if value and depth < _DEEPEST:
            return {"dict_entries": _entries(value, depth + 1)}
        case list() if value and depth < _DEEPEST:
            return {"array_values": [_annotation(each, depth + 1) for each in value]}
    # The field for JSON would crash some builds of Perfetto's engine.
    return {"string_value": json.dumps(value).encode(), "own_json": True}


def _entries(arguments: dict[str, Any], depth: int) -> list[dict[str, Any]]:
    return [{"name": utf8(name), **_annotation(value, depth)} for name, value in arguments.items()]


def annotated(arguments: dict[str, Any]) -> bytes:
    """As fields of a TrackEvent."""
    return serialized("TrackEvent", debug_annotations=_entries(arguments, 0))
