"""The protobuf messages of pprof's profile.proto, described here so that no generated file is kept."""

from functools import cache
from typing import Any

# A field is its name and type, and is numbered from 1 by its position. A star marks one that repeats.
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
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="profile.proto", package="pprof", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, text in enumerate(fields.split(), 1):
            field_name, _, kind = text.removesuffix("*").partition(":")
            label = kinds.LABEL_REPEATED if text.endswith("*") else kinds.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=number, label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".pprof.{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{(kind or 'int64').upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("pprof.Profile"))
