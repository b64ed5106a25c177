"""Arguments as debug annotations, and back."""

import json
import math
from typing import Any

import msgspec

from timeloom.formats.foreign.perfetto.messages import serialized, text_of, utf8
from timeloom.formats.foreign.perfetto.sequences import Interned

_DICT, _ARRAY = 1, 2  # NestedValue.nested_type
_PLAIN = {"bool_value", "uint_value", "int_value", "double_value", "string_value"}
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


def _json(text: bytes) -> object:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return text_of(text)


def _plain(field: str, value: Any) -> object:
    """JSON has no place for numbers that are not finite."""
    if field == "string_value":
        return value.decode(errors="replace")
    return str(value) if field == "double_value" and not math.isfinite(value) else value


def _nested(nested: Any) -> object:
    if nested.nested_type == _DICT:
        return dict(zip(map(text_of, nested.dict_keys), map(_nested, nested.dict_values), strict=False))
    if nested.nested_type == _ARRAY:
        return list(map(_nested, nested.array_values))
    return next(
        (_plain(field.name, value) for field, value in nested.ListFields() if field.name in _PLAIN), None
    )


def _value(annotation: Any, interned: Interned) -> object:
    for field, value in annotation.ListFields():
        match name := field.name:
            case "string_value" if annotation.own_json:
                return _json(value)
            case _ if name in _PLAIN:
                return _plain(name, value)
            case "string_value_iid":
                return interned.text("annotation_values", value)
            case "pointer_value":
                return hex(value)
            case "legacy_json_value":
                return _json(value)
            case "nested_value":
                return _nested(value)
            case "dict_entries":
                return _named(value, interned)
            case "array_values":
                return [_value(each, interned) for each in value]
    return None


def _named(annotations: Any, interned: Interned) -> dict[str, object]:
    return {
        interned.text("annotation_names", each.name_iid) if each.name_iid else text_of(each.name): _value(
            each, interned
        )
        for each in annotations
    }


def _source(place: Any) -> str:
    line = f":{place.line_number}" if place.line_number else ""
    return f"{text_of(place.function_name)} {text_of(place.file_name)}{line}".strip()


def arguments_of(event: Any, interned: Interned) -> dict[str, object]:
    """Its annotations, and what the SDK's typed fields say of logs and of places in the source."""
    found = _named(event.debug_annotations, interned)
    if event.HasField("log_message"):
        found.setdefault("message", interned.text("log_bodies", event.log_message.body_iid))
    if event.HasField("source_location"):
        found.setdefault("source", _source(event.source_location))
    places = {
        "source": event.source_location_iid or event.log_message.source_location_iid,
        "posted from": event.task_execution.posted_from_iid,
    }
    for name, iid in places.items():
        if iid and (place := interned.get("source_locations", iid)) is not None:
            found.setdefault(name, _source(place))
    return found
