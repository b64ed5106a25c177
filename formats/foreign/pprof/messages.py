"""The protobuf messages of pprof's profile.proto."""

from functools import cache
from typing import Any

from timeloom.formats.foreign.reading.protobuf import message_classes

# Strings are indices into `string_table`, whose entries are bytes here because not all are valid UTF-8.
_MESSAGES = {
    "Profile": "sample_type:ValueType* sample:Sample* mapping:Mapping* location:Location* function:Function* "
    "string_table:bytes* drop_frames keep_frames time_nanos duration_nanos period_type:ValueType period "
    "comment:int64* default_sample_type",
    "ValueType": "type unit",
    "Sample": "location_id:uint64* value:int64* label:Label*",
    "Label": "key str num num_unit",
    "Mapping": "id:uint64 memory_start:uint64 memory_limit:uint64 file_offset:uint64 filename build_id "
    "has_functions:bool has_filenames:bool has_line_numbers:bool has_inline_frames:bool",
    "Location": "id:uint64 mapping_id:uint64 address:uint64 line:Line*",
    "Line": "function_id:uint64 line",
    "Function": "id:uint64 name system_name filename start_line",
}


@cache
def profile_class() -> Any:
    """The other messages are made through its fields."""
    return message_classes("pprof", "proto3", _MESSAGES).Profile
