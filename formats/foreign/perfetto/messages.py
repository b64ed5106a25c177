"""The parts of Perfetto's perfetto_trace.proto that are read or written."""

from functools import cache
from types import SimpleNamespace

from timeloom.formats.foreign.reading.protobuf import message_classes

# The number of the fields that hold what only timeloom reads. It lies beyond the ranges that Perfetto uses.
OWN = 29804

BEGIN, END, INSTANT, COUNTER = range(1, 5)  # TrackEvent.type
CLEARED, NEEDS_STATE = 1, 2  # TracePacket.sequence_flags
REALTIME, MONOTONIC, BOOTTIME = 1, 3, 6  # Clocks.
CREATED, RUNNABLE, RUNNING, SLEEPING, UNINTERRUPTIBLE, STOPPED = range(1, 7)  # TaskState.state
NEVER_MERGED = 2  # TrackDescriptor.sibling_merge_behavior
UNITS = {1: "ns", 2: "count", 3: "bytes"}  # CounterDescriptor.unit

# Text is bytes here, as not all of it is valid UTF-8. Ids are signed, so that they fit in arrays.
_MESSAGES = {
    "Trace": "packet=1:TracePacket*",
    "TracePacket": "ftrace_events=1:Bundle process_tree=2:ProcessTree chrome_events=5:ChromeEvents "
    "clock_snapshot=6:ClockSnapshot timestamp=8 process_stats=9:ProcessStats sequence=10:uint32 "
    "track_event=11:TrackEvent interned_data=12:InternedData sequence_flags=13 trace_config=33:bytes "
    "trace_stats=35:TraceStats synchronization_marker=36:bytes state_cleared=41:bool previous_dropped=42 "
    "process_descriptor=43:ProcessDescriptor thread_descriptor=44:ThreadDescriptor system_info=45:SystemInfo "
    "compressed_packets=50:bytes streaming_profile=54:StreamingProfile timestamp_clock_id=58 "
    "defaults=59:Defaults track_descriptor=60:TrackDescriptor module_symbols=61:ModuleSymbols "
    "perf_sample=66:PerfSample machine_id=98 task_state=117:TaskState task_rename=120:TaskRename "
    f"zstd_packets=133:bytes own={OWN} own_links={OWN + 1}:bytes own_run={OWN + 2}:bytes "
    f"own_end={OWN + 3}:bytes",
    "Defaults": "track_event=11:EventDefaults perf_sample=12:PerfSampleDefaults timestamp_clock_id=58",
    "EventDefaults": "track_uuid=11",
    "ClockSnapshot": "clocks=1:Clock* primary_trace_clock=2",
    "Clock": "clock_id=1 timestamp=2 is_incremental=3:bool unit_multiplier_ns=4",
    "SystemInfo": "utsname=1:Utsname",
    "Utsname": "sysname=1:bytes release=3:bytes machine=4:bytes",
    "TraceStats": "buffer_stats=1:BufferStats*",
    "BufferStats": "chunks_overwritten=3 chunks_discarded=18 trace_writer_packet_loss=19",
    "ChromeEvents": "trace_events=1:bytes* metadata=2:ChromeMetadata* ftrace_text=4:bytes* json=5:bytes*",
    "ChromeMetadata": "name=1:bytes string_value=2:bytes",
    # Events.
    "TrackEvent": "timestamp_delta_us=1 thread_time_delta_us=2 category_iids=3:int64* "
    "debug_annotations=4:Annotation* task_execution=5:TaskExecution legacy_event=6:LegacyEvent type=9 "
    "name_iid=10 track_uuid=11 extra_counter_values=12:int64* timestamp_absolute_us=16 "
    "thread_time_absolute_us=17 log_message=21:LogMessage categories=22:bytes* name=23:bytes "
    "counter_value=30 extra_counter_track_uuids=31:int64* source_location=33:SourceLocation "
    "source_location_iid=34 flow_ids_old=36:int64* terminating_flow_ids_old=42:int64* "
    "double_counter_value=44:double extra_double_counter_track_uuids=45:int64* "
    "extra_double_counter_values=46:double* flow_ids=47:sfixed64* terminating_flow_ids=48:sfixed64*",
    "LegacyEvent": "name_iid=1 phase=2 duration_us=3 unscoped_id=6 id_scope=7:bytes bind_id=8 local_id=10 "
    "global_id=11 bind_to_enclosing=12:bool flow_direction=13 pid_override=18:int32 tid_override=19:int32",
    "Annotation": "name_iid=1 bool_value=2:bool uint_value=3:uint64 int_value=4 double_value=5:double "
    "string_value=6:bytes pointer_value=7:uint64 nested_value=8:NestedValue legacy_json_value=9:bytes "
    "name=10:bytes dict_entries=11:Annotation* array_values=12:Annotation* string_value_iid=17 "
    f"own_json={OWN}:bool",
    "NestedValue": "nested_type=1 dict_keys=2:bytes* dict_values=3:NestedValue* array_values=4:NestedValue* "
    "int_value=5 double_value=6:double bool_value=7:bool string_value=8:bytes",
    "TaskExecution": "posted_from_iid=1",
    "LogMessage": "source_location_iid=1 body_iid=2",
    "SourceLocation": "iid=1 file_name=2:bytes function_name=3:bytes line_number=4",
    # Tracks and tasks.
    "TrackDescriptor": "uuid=1 name=2:bytes process=3:ProcessDescriptor thread=4:ThreadDescriptor "
    "parent_uuid=5 chrome_process=6:ChromeProcess chrome_thread=7:ChromeThread counter=8:CounterDescriptor "
    f"static_name=10:bytes atrace_name=13:bytes sibling_merge_behavior=15 own={OWN}",
    "ProcessDescriptor": "pid=1:int32 cmdline=2:bytes* process_name=6:bytes start_timestamp_ns=7",
    "ThreadDescriptor": "pid=1:int32 tid=2:int32 thread_name=5:bytes reference_timestamp_us=6",
    "ChromeProcess": "process_type=1",
    "ChromeThread": "is_sandboxed_tid=3:bool",
    "CounterDescriptor": "type=1 unit=3 unit_multiplier=4 is_incremental=5:bool unit_name=6:bytes "
    f"own={OWN}:bool",
    "ProcessTree": "processes=1:TreeProcess* threads=2:TreeThread*",
    "TreeProcess": "pid=1:int32 ppid=2:int32 cmdline=3:bytes*",
    "TreeThread": "tid=1:int32 name=2:bytes tgid=3:int32",
    "ProcessStats": "processes=1:ProcessMemory*",
    "ProcessMemory": "pid=1:int32 vm_rss_kb=3",
    # The kernel.
    "TaskState": "cpu=1:int32 comm=2:bytes tid=3:int32 state=4",
    "TaskRename": "tid=1:int32 comm=2:bytes",
    "Bundle": "cpu=1 event=2:KernelEvent* lost_events=3:bool compact_sched=4:CompactSched ftrace_clock=5 "
    "ftrace_timestamp=6 boot_timestamp=7",
    "KernelEvent": "timestamp=1 pid=2:int32 print=3:Print sched_switch=4:Switch task_newtask=235:NewTask "
    "task_rename=236:KernelRename",
    "Print": "buf=2:bytes",
    "Switch": "prev_comm=1:bytes prev_pid=2:int32 prev_state=4 next_comm=5:bytes next_pid=6:int32",
    "NewTask": "pid=1:int32 comm=2:bytes clone_flags=3",
    "KernelRename": "pid=1:int32 newcomm=3:bytes",
    "CompactSched": "switch_timestamp=1:int64* switch_prev_state=2:int64* switch_next_pid=3:int32* "
    "intern_table=5:bytes* switch_next_comm_index=6:uint32*",
    # Interned data, and samples.
    "InternedData": "event_categories=1:Text* event_names=2:Text* annotation_names=3:Text* "
    "source_locations=4:SourceLocation* function_names=5:Text* frames=6:Frame* callstacks=7:Callstack* "
    "build_ids=16:Text* mapping_paths=17:Text* source_paths=18:Text* mappings=19:Mapping* "
    "log_bodies=20:Text* annotation_values=29:Text*",
    "Text": f"iid=1 text=2:bytes own={OWN}:bytes",
    "Mapping": "iid=1 build_id=2 path_string_ids=7:int64*",
    "Frame": "iid=1 function_name_id=2 mapping_id=3 rel_pc=4:uint64 source_path_iid=5 line_number=6:uint32 "
    f"own={OWN}:bytes",
    "Callstack": "iid=1 frame_ids=2:int64*",
    "ModuleSymbols": "path=1:bytes build_id=2:bytes address_symbols=3:AddressSymbols*",
    "AddressSymbols": "address=1:uint64 lines=2:Line*",
    "Line": "function_name=1:bytes source_file_name=2:bytes line_number=3:uint32",
    "StreamingProfile": "callstack_iid=1:int64* timestamp_delta_us=2:int64*",
    "PerfSample": "cpu=1:uint32 pid=2:int32 tid=3:int32 callstack_iid=4 timebase_count=6 unwind_error=16 "
    "kernel_records_lost=17:uint32 sample_skipped_reason=18 producer_event=19:bytes",
    "PerfSampleDefaults": "timebase=1:Timebase",
    "Timebase": "period=1 frequency=2 counter=4 name=10:bytes",
}


@cache
def classes() -> SimpleNamespace:
    return message_classes("perfetto", "proto2", _MESSAGES)


def field_number(message: str, field: str) -> int:
    number: int = getattr(classes(), message).DESCRIPTOR.fields_by_name[field].number
    return number


def field_numbers(message: str, fields: str) -> list[int]:
    return [field_number(message, field) for field in fields.split()]


def serialized(message: str, /, **fields: object) -> bytes:
    """Fields that are messages may be given as dicts, and None leaves one out."""
    data: bytes = getattr(classes(), message)(**fields).SerializeToString()
    return data


def utf8(text: str) -> bytes:
    return text.encode(errors="replace")


def text_of(data: bytes) -> str:
    """A trace's strings cannot hold a zero."""
    return data.decode(errors="replace").rstrip("\0").replace("\0", " ")
