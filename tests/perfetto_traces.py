"""Files as Perfetto's SDK, Chrome and Android write them, built with the perfetto package's own messages."""

import zlib

from google.protobuf import text_format
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace
from perfetto.trace_builder.proto_builder import TraceProtoBuilder


def built(*packets):
    """From packets in protobuf's text form, or as dicts. They are on sequence 1 unless they name another."""
    builder = TraceProtoBuilder()
    for fields in packets:
        packet = builder.add_packet()
        packet.trusted_packet_sequence_id = 1
        if isinstance(fields, str):
            text_format.Merge(fields, packet)
        else:
            packet.MergeFrom(type(packet)(**fields))
    return builder.serialize()


def compressed(data):
    return Trace(packet=[{"compressed_packets": zlib.compress(data)}]).SerializeToString()


def event(time, kind, track, rest=""):
    return f"timestamp: {time} track_event {{ type: TYPE_{kind} track_uuid: {track} {rest} }}"


def prints(cpu, *lines):
    """Each line is a time, a thread and a text."""
    events = [{"timestamp": time, "pid": tid, "print": {"buf": f"{text}\n"}} for time, tid, text in lines]
    return {"ftrace_events": {"cpu": cpu, "event": events}}


THREAD = 'track_descriptor { uuid: 1 thread { pid: 10 tid: 11 thread_name: "worker" } }'

SDK = built(
    "clock_snapshot { clocks { clock_id: 6 timestamp: 5000000 } clocks { clock_id: 3 timestamp: 1000000 } "
    "clocks { clock_id: 1 timestamp: 1700000000000000000 } }",
    "sequence_flags: 1 trace_packet_defaults { timestamp_clock_id: 64 "
    "track_event_defaults { track_uuid: 1 } } "
    "clock_snapshot { clocks { clock_id: 3 timestamp: 1000000 } "
    "clocks { clock_id: 64 timestamp: 1000 is_incremental: true unit_multiplier_ns: 1000 } }",
    'timestamp: 0 track_descriptor { uuid: 2 process { pid: 10 process_name: "server" '
    'cmdline: "./server" } }',
    f"timestamp: 1 {THREAD}",
    'track_descriptor { uuid: 3 parent_uuid: 2 name: "sent" '
    "counter { unit: UNIT_SIZE_BYTES unit_multiplier: 1024 is_incremental: true } }",
    'timestamp: 2 sequence_flags: 2 interned_data { event_names { iid: 1 name: "handle" } '
    'debug_annotation_names { iid: 1 name: "url" } debug_annotation_string_values { iid: 4 str: "/a" } } '
    "track_event { type: TYPE_SLICE_BEGIN name_iid: 1 flow_ids: 77 "
    "debug_annotations { name_iid: 1 string_value_iid: 4 } "
    'debug_annotations { name: "deep" dict_entries { name: "list" array_values { int_value: -1 } '
    "array_values { double_value: 0.5 } } } "
    'debug_annotations { name: "at" pointer_value: 255 } }',
    "timestamp: 3 sequence_flags: 2 track_event { type: TYPE_COUNTER track_uuid: 3 counter_value: 2 }",
    "timestamp: 1 sequence_flags: 2 track_event { type: TYPE_COUNTER track_uuid: 3 counter_value: 3 }",
    "timestamp: 3 sequence_flags: 2 track_event { type: TYPE_SLICE_END "
    'debug_annotations { name: "ok" bool_value: true } }',
    'sequence_flags: 1 interned_data { event_names { iid: 1 name: "reply" } }',
    event(5030000, "SLICE_END", 4),
    event(5020000, "SLICE_BEGIN", 4, "name_iid: 1 flow_ids: 77"),
    event(5040000, "INSTANT", 1, 'name: "done" terminating_flow_ids: 77'),
    'track_descriptor { uuid: 4 parent_uuid: 2 name: "queue" }',
)

ANDROID = built(
    prints(1, (130, 21, "E|20"), (150, 22, "F|20|load|7"), (155, 22, "C|20|depth|3")),
    prints(
        0, (105, 21, "B|20|draw"), (110, 21, "S|20|load|7"), (112, 21, "S|20|load|7"), (115, 21, "I|20|tick")
    ),
    'ftrace_events { cpu: 0 compact_sched { intern_table: ["swapper", "render"] switch_timestamp: [100, 20] '
    "switch_prev_state: [0, 256] switch_next_pid: [21, 0] switch_next_prio: [1, 1] "
    "switch_next_comm_index: [1, 0] } }",
    'ftrace_events { cpu: 2 event { timestamp: 125 sched_switch { next_pid: 21 next_comm: "render" } } '
    'event { timestamp: 140 pid: 21 sched_switch { prev_pid: 21 prev_comm: "render" prev_state: 1 '
    'next_pid: 22 next_comm: "loader" } } '
    'event { timestamp: 160 pid: 22 sched_switch { prev_pid: 22 prev_comm: "loader" prev_state: 16 '
    'next_pid: 21 next_comm: "render" } } '
    "event { timestamp: 161 cpu_idle { state: 1 } } }",
    'process_tree { processes { pid: 20 ppid: 1 cmdline: "/system/bin/app" cmdline: "-v" } '
    "threads { tid: 22 tgid: 20 } }",
    "timestamp: 150 process_stats { processes { pid: 20 vm_rss_kb: 4 } }",
    "timestamp: 150 android_log {}",
)

_STACKS = (
    'interned_data { function_names { iid: 1 str: "main" } function_names { iid: 2 str: "_Z4workv" } '
    'mapping_paths { iid: 1 str: "bin" } mapping_paths { iid: 2 str: "app" } build_ids { iid: 1 str: "id" } '
    "mappings { iid: 1 build_id: 1 path_string_ids: [1, 2] } "
    "frames { iid: 1 function_name_id: 1 mapping_id: 1 rel_pc: 16 } "
    "frames { iid: 2 function_name_id: 2 mapping_id: 1 rel_pc: 32 } "
    "frames { iid: 3 mapping_id: 1 rel_pc: 48 } "
    "callstacks { iid: 1 frame_ids: [1, 2] } callstacks { iid: 2 frame_ids: [1, 3] } }"
)
SAMPLED = built(
    "clock_snapshot { clocks { clock_id: 6 timestamp: 0 } clocks { clock_id: 3 timestamp: 0 } }",
    f"sequence_flags: 1 {_STACKS} "
    "trace_packet_defaults { perf_sample_defaults { timebase { frequency: 100 counter: SW_CPU_CLOCK } } }",
    "timestamp: 1000 perf_sample { pid: 10 tid: 11 callstack_iid: 1 timebase_count: 5 }",
    "timestamp: 2000 perf_sample { pid: 10 tid: 11 callstack_iid: 2 timebase_count: 9 }",
    f"trusted_packet_sequence_id: 2 sequence_flags: 1 {_STACKS} "
    "thread_descriptor { pid: 10 tid: 12 reference_timestamp_us: 3 }",
    "trusted_packet_sequence_id: 2 "
    "streaming_profile_packet { callstack_iid: [1, 1] timestamp_delta_us: [1, 2] }",
    'module_symbols { path: "/bin/app" build_id: "id" address_symbols { address: 48 '
    'lines { function_name: "inner" source_file_name: "a.c" line_number: 7 } '
    'lines { function_name: "outer" } } }',
)

LEGACY = built(
    "incremental_state_cleared: true thread_descriptor { pid: 10 tid: 11 reference_timestamp_us: 100 }",
    *(
        f'track_event {{ timestamp_delta_us: {delta} categories: "c" name: "{name}" {rest} '
        f"legacy_event {{ phase: {ord(phase)} {legacy} }} }}"
        for delta, phase, name, legacy, rest in (
            (0, "B", "outer", "", ""),
            (1, "X", "whole", "duration_us: 2 bind_id: 5 flow_direction: FLOW_OUT", ""),
            (
                3,
                "b",
                "request",
                "local_id: 1",
                """debug_annotations { name: "j" legacy_json_value: '[1]' }""",
            ),
            (1, "C", "level", "", 'debug_annotations { name: "value" int_value: 6 }'),
            (1, "E", "outer", "", ""),
            (1, "X", "far", "duration_us: 1 tid_override: 12 bind_id: 5 flow_direction: FLOW_IN", ""),
            (2, "e", "request", "local_id: 1", ""),
        )
    ),
)
