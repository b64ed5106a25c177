"""The repairs and losses of reading Perfetto's protobuf. Those of nesting are as for Chrome JSON."""

from collections.abc import Mapping

from timeloom.formats.model import Notice

BROKEN = Notice("broken_file", "The file is damaged. All that came before the damage was read.", True)
UNREADABLE = Notice("unreadable_packets", "Packets that could not be read were left out: {count}.", True)
NO_STATE = Notice(
    "stateless_packets", "Packets whose names and clocks were lost before them were left out: {count}.", True
)
DROPPED = Notice("dropped_packets", "The tracer's buffers overflowed, so some events are missing.", True)
NO_NAME = Notice("unknown_names", "Slices whose name is not in the file count as [unknown]: {count}.")
NO_CLOCK = Notice(
    "unrelated_clocks", "Events on a clock that the file relates to no other may be out of place: {count}."
)
NO_TRACK = Notice("unknown_counters", "Readings of counters that the file lacks were left out: {count}.")
OTHER_MACHINES = Notice("other_machines", "Packets of other machines were left out: {count}.", True)
OTHER_FIELDS = Notice(
    "other_fields", "Events with typed fields of the program's own keep only their other arguments: {count}."
)
EXTRA_COUNTERS = Notice(
    "extra_counters", "Counter values within events, such as a thread's CPU time, were left out: {count}."
)
KERNEL_EVENTS = Notice(
    "kernel_events", "The kernel's events other than switches and atrace's were left out: {count}."
)
LOST_SAMPLES = Notice("lost_samples", "Samples that the tracer lost or skipped: {count}.", True)

_COSTS = {
    5: "Chrome's oldest events",
    37: "heap profiles",
    53: "GPU work",
    95: "ETW events",
    135: "stack samples",
}
_OTHERS = {
    7: "system statistics", 38: "battery counters", 39: "Android's log", 40: "power rails",
    52: "GPU counters", 56: "heap graphs", 73: "memory dumps", 76: "frame timelines",
}  # fmt: skip
# Packets about the tracing itself, or that only describe others.
_SILENT = {
    33, 34, 36, 46, 47, 48, 49, 51, 64, 67, 69, 70, 72, 78, 82, 86, 89, 90, 109, 113, *range(123, 129),
}  # fmt: skip


def left_out(counts: Mapping[int, int]) -> dict[Notice, int]:
    """From how many packets have each field that is not read."""
    found = {}
    for name, kinds, missing in (("costly_packets", _COSTS, True), ("other_packets", _OTHERS, False)):
        fields = [each for each in sorted(counts) if (each in _COSTS) == missing and each not in _SILENT]
        titles = ", ".join(dict.fromkeys(kinds.get(each, "other kinds") for each in fields))
        notice = Notice(name, f"Packets of {titles} were left out: {{count}}.", missing)
        found[notice] = sum(counts[each] for each in fields)
    return found
