"""What can go amiss between the probe and the trace."""

from timeloom.formats.base.c_enums import enums
from timeloom.formats.base.units import format_time
from timeloom.formats.model import Notice

UNATTENDED = Notice(
    "recorder-stopped",
    "The recorder was stopped or stuck, and the program went on without it. Calls of that time are"
    " counted, but their times are only guessed, and the timeline lacks them and their marks."
    " Gaps in threads: {count}.",
    missing=True,
)

_C = enums("arena.h")

# Processes and throttled functions are counted too, and are no caveat.
COUNTS = {
    _C.COUNT_STALLED_US: Notice(
        "stalled-us",
        "Threads waited {count} µs in all for the recorder to empty their rings or apply a filter. Profiles"
        " give that time to [timeloom], and single calls include it.",
    ),
    _C.COUNT_CLOSED_LATE: Notice(
        "closed-late",
        "Calls left by longjmp, an exception or a switch of stacks end late, at their thread's next event:"
        " {count}.",
    ),
    _C.COUNT_UNMATCHED: Notice(
        "stack-switching",
        "The program seems to switch stacks (coroutines, fibers), so call counts are exact but nesting and"
        " times are not. Returns that matched no open call: {count}.",
        missing=True,
    ),
    _C.COUNT_LOST_THREADS: Notice(
        "lost-threads", "Threads not logged to their end, for lack of memory or rings: {count}.", missing=True
    ),
    _C.COUNT_LOST_IN_HANDLERS: Notice(
        "lost-in-handlers",
        "Events lost in signal handlers that interrupted the probe: {count}.",
        missing=True,
    ),
    _C.COUNT_UNDEFINED: Notice(
        "unnamed-functions",
        "The table of functions filled up, so some are summed as [unknown].",
        missing=True,
    ),
    _C.COUNT_OVERWRITTEN: Notice(
        "overwritten-rings", "The program overwrote the probe's memory, so events are lost.", missing=True
    ),
    _C.COUNT_UNFOLLOWED: Notice(
        "unfollowed-programs",
        "Programs or libraries that the probe could not get into, so their calls are missing: {count}.",
        missing=True,
    ),
    _C.COUNT_CUT_REGIONS: Notice(
        "cut-regions", "Regions that were still open when their function returned end with it: {count}."
    ),
    _C.COUNT_STRAY_LEAVES: Notice(
        "stray-leaves", "Calls of timeloom_leave that named no open region were ignored: {count}."
    ),
    _C.COUNT_DISPLACED: Notice(
        "another-profiler",
        "Python 3.11 allows one profiler, so calls are missing while the program ran its own. Python"
        " 3.12 allows both. Gaps: {count}.",
        missing=True,
    ),
    _C.COUNT_UNSUPPORTED_PYTHONS: Notice(
        "unsupported-python",
        "Logging Python's calls needs CPython 3.11 or later, with the GIL. Processes with another: {count}.",
        missing=True,
    ),
    _C.COUNT_UNLOGGED_PYTHONS: Notice(
        "unlogged-python",
        "Python interpreters whose calls are missing, as they are subinterpreters or other tools hold"
        " sys.monitoring's ids 3 and 4: {count}.",
        missing=True,
    ),
    _C.COUNT_OVER_LIMIT: Notice(
        "over-limit", "Events that did not fit within the size limit are lost: {count}.", missing=True
    ),
    _C.COUNT_UNATTENDED: UNATTENDED,
    _C.COUNT_FOLDED_NAMES: Notice(
        "too-many-names",
        "The table of names filled up. Later names that differ only in their numbers share a row such as"
        " `request-*`, and then all share [more names]. Uses of such names: {count}.",
        missing=True,
    ),
    _C.COUNT_LOST_AT_START: Notice(
        "lost-at-start", "Calls that the loader made before libc was ready are missing: {count}.", True
    ),
    _C.COUNT_LOST_PROCESS_RECORDS: Notice(
        "lost-process-records", "Starts and ends of processes that found no space: {count}."
    ),
    _C.COUNT_LOST_THREAD_RECORDS: Notice(
        "lost-thread-records",
        "Starts and joins of threads that found no space, and that the critical path cannot follow: {count}.",
    ),
}
# What goes on doing harm. Under `record --last`, the others count only if they fall in what is kept.
_LASTING = {
    _C.COUNT_LOST_THREADS, _C.COUNT_UNDEFINED, _C.COUNT_UNFOLLOWED, _C.COUNT_DISPLACED,
    _C.COUNT_UNSUPPORTED_PYTHONS, _C.COUNT_UNLOGGED_PYTHONS,
}  # fmt: skip


def counted(counts: list[int], earlier: list[int]) -> dict[Notice, int]:
    """Both are as `enum count` orders them."""
    past = {kind: count for kind, count in enumerate(earlier) if kind not in _LASTING}
    return {COUNTS[kind]: count - past.get(kind, 0) for kind, count in enumerate(counts) if kind in COUNTS}


_UNSEEN = {
    _C.UNSEEN_FOREIGN: ("foreign-program", "is built for another architecture or libc"),
    _C.UNSEEN_NO_ACCESS: (
        "unreachable-program",
        "ran as another user or in a container, out of the recorder's reach",
    ),
    _C.UNSEEN_OWN_HOOKS: ("own-hooks", "defines __cyg_profile_func_enter itself"),
    _C.UNSEEN_APART: (
        "bypassed-probe",
        "was opened with dlmopen or RTLD_DEEPBIND, and reaches some functions past the probe",
    ),
    _C.UNSEEN_LATE_PYTHON: (
        "late-python",
        "was opened with dlopen, too late for the probe to follow its interpreter",
    ),
    _C.UNSEEN_UNPATCHED: (
        "unpatched",
        "could not be patched, as the system forbids changing code, a hardware shadow stack is on, or there"
        " was no space near it",
    ),
    _C.UNSEEN_ALTERED: ("altered-code", "was not patched, as its code in memory differs from its file's"),
    _C.UNSEEN_RUNNING: (
        "already-running",
        "was not patched, as other threads may have been running its code",
    ),
}


def unseen(reason: int, name: str) -> Notice:
    """Raises KeyError for a reason that no probe gives."""
    code, cause = _UNSEEN[reason]
    return Notice(code, f"{name} {cause}, so calls of it are missing.", missing=True)


SPILLED = Notice(
    "spilled-counts",
    "There was no space for the paths and threads of some calls, so they are under [more paths] in the first"
    " thread: {count}.",
)
FLAT_SUMMARY = Notice(
    "flat-summary", "Time under [more paths] may be missing from the inclusive times of its callers."
)


def logging_stopped(time: int, unattended: bool) -> Notice:
    cause = "as the recorder was stopped or stuck" if unattended else "at the size limit"
    return Notice(
        "logging-stopped",
        f"Logging stopped at {format_time(time)}, {cause}. Later calls are counted exactly, and"
        " their times are estimated. Only the first slow ones are on the timeline, and marks are missing.",
        missing=True,
    )


def lagging(lag: int) -> Notice:
    text = (
        f"The recorder was stopped or behind, so calls or samples of the last {format_time(lag)} are missing."
    )
    return Notice("recorder-behind", text, missing=True)


INTERRUPTED = Notice(
    "interrupted", "The recorder died before the run ended, so the rest of the run is missing.", missing=True
)
EVENTS_CUT_OFF = Notice(
    "events-cut-off", "The spool's events end early, so later calls are missing.", missing=True
)
EVENTS_DAMAGED = Notice(
    "events-damaged",
    "The spool's events are damaged, so the last {count} bytes of them were left out.",
    missing=True,
)
SAMPLES_MISSING = Notice(
    "samples-missing", "The spool has no file of samples, so they are missing.", missing=True
)
