"""The repairs and losses of reading Chrome JSON."""

from timeloom.formats.foreign.reading import stack_trees
from timeloom.formats.model import Notice

UNREADABLE = Notice(
    "unreadable_events", "Events or stretches of text that could not be read were left out: {count}.", True
)
UNCLOSED = Notice("unclosed_array", "The array of events has no closing bracket, so it may be cut short.")
UNTIMED = Notice("untimed_events", "Events with no usable time or length were left out: {count}.", True)
OTHER_PHASES = Notice("other_events", "Events that hold no cost, such as objects, were left out: {count}.")
OTHER_FIGURES = Notice(
    "other_figures", "Memory dumps and samples with no stack were left out: {count}.", True
)
OTHER_DATA = Notice(
    "other_data", "Sections beside the events (system traces, power) were left out: {count}.", True
)
OVERFLOWED = Notice("buffer_overflow", "VizTracer's buffer overflowed, so the oldest calls are lost.", True)
NEGATIVE = Notice("negative_slices", "Slices that end before they begin were given no length: {count}.", True)
NO_BEGINNING = Notice("unmatched_ends", "Ends of slices with no beginning were left out: {count}.", True)
RENAMED = Notice("renamed_ends", "Ends closed the innermost open slice, though named otherwise: {count}.")
SWAPPED = Notice("swapped_ends", "Ends were moved ahead of a beginning at the same time: {count}.")
NO_END = Notice("unfinished_slices", "Slices with no end are marked unfinished: {count}.")
OVERLAPPING = Notice(
    "overlapping_slices",
    "Slices that outlast the one around them are on lanes of their own, and both count in full: {count}.",
)
BAD_ARGUMENTS = Notice("unreadable_arguments", "Arguments that could not be read were left out: {count}.")
TOO_SHORT = Notice(
    "short_slices",
    "clang left out its shortest slices, at least {count}, so calls are too few and their time counts to "
    "their callers. -ftime-trace-granularity=0 keeps all.",
    True,
)
LOOSE_FLOWS = Notice("unmatched_flows", "Flow events with no other end were left out: {count}.")
NOT_NUMBERS = Notice("unreadable_readings", "Counter values that are not numbers were left out: {count}.")
NO_STACK = stack_trees.NO_STACK
