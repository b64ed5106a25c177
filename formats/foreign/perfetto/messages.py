"""The parts of Perfetto's perfetto_trace.proto that are read or written."""

from functools import cache
from types import SimpleNamespace

from timeloom.formats.foreign.reading.protobuf import message_classes

# The number of the fields that hold what only timeloom reads. It lies beyond the ranges that Perfetto uses.
OWN = 29804

BEGIN, END, INSTANT, COUNTER = range(1, 5)  # TrackEvent.type
CLEARED, NEEDS_STATE = 1, 2  # TracePacket.sequence_flags
REALTIME, MONOTONIC, BOOTTIME = 1, 3, 6  # Clocks.
RUNNABLE, RUNNING, SLEEPING = 2, 3, 4  # TaskState.state
NEVER_MERGED = 2  # TrackDescriptor.sibling_merge_behavior
UNITS = {1: "ns", 2: "count", 3: "bytes"}  # CounterDescriptor.unit

# Text is bytes here, as not all of it is valid UTF-8. Ids are signed, so that they fit in arrays.
_MESSAGES = {
    "Trace": "packet=1:TracePacket*",
    "TracePacket": "process_tree=2:ProcessTree clock_snapshot=6:ClockSnapshot timestamp=8 "
    "sequence=10:uint32 track_event=11:TrackEvent interned_data=12:InternedData sequence_flags=13 "
    "defaults=59:Defaults track_descriptor=60:TrackDescriptor perf_sample=66:PerfSample "
    "task_state=117:TaskState task_rename=120:TaskRename "
    f"own={OWN} own_links={OWN + 1}:bytes own_run={OWN + 2}:bytes",
    "Defaults": "timestamp_clock_id=58 perf_sample=12:PerfSampleDefaults",
    "ClockSnapshot": "clocks=1:Clock* primary_trace_clock=2",
    "Clock": "clock_id=1 timestamp=2 is_incremental=3:bool unit_multiplier_ns=4",
    "TrackEvent": "debug_annotations=4:Annotation* type=9 name_iid=10 track_uuid=11 categories=22:bytes* "
    "name=23:bytes double_counter_value=44:double flow_ids=47:sfixed64*",
    "Annotation": "name_iid=1 bool_value=2:bool uint_value=3:uint64 int_value=4 double_value=5:double "
    "string_value=6:bytes legacy_json_value=9:bytes name=10:bytes dict_entries=11:Annotation* "
    f"array_values=12:Annotation* own_json={OWN}:bool",
    "TrackDescriptor": "uuid=1 name=2:bytes process=3:ProcessDescriptor thread=4:ThreadDescriptor "
    f"parent_uuid=5 counter=8:CounterDescriptor sibling_merge_behavior=15 own={OWN}",
    "ProcessDescriptor": "pid=1:int32 cmdline=2:bytes* process_name=6:bytes start_timestamp_ns=7",
    "ThreadDescriptor": "pid=1:int32 tid=2 thread_name=5:bytes",
    "CounterDescriptor": f"unit=3 unit_name=6:bytes own={OWN}:bool",
    "ProcessTree": "processes=1:TreeProcess*",
    "TreeProcess": "pid=1:int32 ppid=2:int32 cmdline=3:bytes*",
    "TaskState": "cpu=1:int32 comm=2:bytes tid=3 state=4",
    "TaskRename": "tid=1 comm=2:bytes",
    "InternedData": "event_names=2:Text* function_names=5:Text* frames=6:Frame* callstacks=7:Callstack* "
    "build_ids=16:Text* mapping_paths=17:Text* source_paths=18:Text* mappings=19:Mapping*",
    "Text": f"iid=1 text=2:bytes own={OWN}:bytes",
    "Mapping": "iid=1 build_id=2 path_string_ids=7:int64*",
    "Frame": "iid=1 function_name_id=2 mapping_id=3 rel_pc=4:uint64 source_path_iid=5 line_number=6:uint32 "
    f"own={OWN}:bytes",
    "Callstack": "iid=1 frame_ids=2:int64*",
    "PerfSample": "cpu=1:uint32 pid=2:uint32 tid=3:uint32 callstack_iid=4 timebase_count=6",
    "PerfSampleDefaults": "timebase=1:Timebase",
    "Timebase": "period=1 frequency=2 counter=4 name=10:bytes",
}


@cache
def classes() -> SimpleNamespace:
    return message_classes("perfetto", "proto2", _MESSAGES)


def field_number(message: str, field: str) -> int:
    number: int = getattr(classes(), message).DESCRIPTOR.fields_by_name[field].number
    return number


def serialized(message: str, /, **fields: object) -> bytes:
    """Fields that are messages may be given as dicts, and None leaves one out."""
    data: bytes = getattr(classes(), message)(**fields).SerializeToString()
    return data


def utf8(text: str) -> bytes:
    return text.encode(errors="replace")
