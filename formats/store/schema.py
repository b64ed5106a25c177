"""Every table of a trace, with its columns and their limits. docs/format.md says what they mean.

A new column is one line here. Give it `before`, since stored traces lack it.
"""

from dataclasses import fields
from enum import IntEnum

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Ints
from timeloom.formats.model import (
    KIND_BITS,
    NONE,
    LaneKind,
    LinkKind,
    Need,
    RegionKind,
    TrackKind,
    TransferKind,
)
from timeloom.formats.run import Run
from timeloom.formats.store.table import Column, Real, Table, Text, flag, instant, one_of, row_of

FORMAT_NAME = "timeloom"
SIGNATURE = b"\x89HDF\r\n\x1a\n"

EVENT_BLOCK = 65536
SAMPLE_BLOCK = 4096
LINK_BLOCK = 4096
FANOUT = 8  # Nodes of one tier under a node of the next.
MOST_TIERS = 24
BUCKETS = 64  # A node is drawn in this many buckets, or up to twice as many.
DRAWN_DEPTH = 1024  # Deeper calls are stored and profiled, but left out of the level of detail.
RAW = -1  # The shift of a block that is too small to be worth a level of detail.

# The fields of a Run that are attributes of the file's root, and what each is where it is absent.
ATTRIBUTES = {each.name: each.default for each in fields(Run) if isinstance(each.default, str | int | None)}


# Definitions. Most have the columns of the model's class of that name.


class Command(Table, group="command"):
    word = Text()


class Settings(Table, group="settings"):
    name = Text()
    value = Text()


class Probed(Table, group="probed"):
    name = Text()


class Patched(Table, group="patched"):
    path = Text(before="")


class CallCosts(Table, group="call_costs"):
    name = Text()
    picoseconds = Column(-(10**12), 10**12)


class EventCounts(Table, group="event_counts"):
    name = Text(before="")
    value = Column(0, 2**63 - 1, before=0)
    millionths = Column(0, 10**6 + 1, before=0)  # Its coverage.


class Modules(Table, group="modules"):
    path = Text()
    build_id = Text()


class Notices(Table, group="notices"):
    name = Text()
    text = Text()
    count = Column()
    missing = flag()


class Metrics(Table, group="metrics"):
    name = Text()
    unit = Text()
    basis = Text()
    form = Text()
    scale = Column()


class Counters(Table, group="counters"):
    name = Text()
    unit = Text()
    cumulative = flag()


class Regions(Table, group="regions"):
    name = Text()
    symbol = Text()
    module = Text()
    file = Text()
    line = Column()
    kind = one_of(RegionKind)


class Locations(Table, group="locations"):
    address = Column()  # In two's complement, as the kernel's need all 64 bits.
    file = Text()
    line = Column()
    user = row_of("regions", none=True, before=NONE)
    user_file = Text(before="")
    user_line = Column(before=0)


class Processes(Table, group="processes"):
    host = Text()
    pid = Column()
    name = Text()
    parent = row_of("processes", none=True)
    ppid = Column(optional=True)
    rank = Column(optional=True)
    start = instant()
    end = instant()
    exit_status = Column(optional=True)


class ProcessCommands(Table, group="commands"):
    process = row_of("processes")
    word = Text()


class Threads(Table, group="threads"):
    process = row_of("processes", none=True, before=NONE)
    tid = Column()
    name = Text()
    start = instant()
    end = instant()
    # These repeat its process's, for those who read the file with other tools.
    host = Text()
    pid = Column()
    rank = Column(optional=True)


class Resumptions(Table, group="resumptions"):
    region = row_of("regions")
    count = Column(0)


class Lanes(Table, group="lanes"):
    thread = row_of("threads")
    kind = one_of(LaneKind)
    owner = row_of("threads", none=True, optional=True)


class Strings(Table, group="strings"):
    text = Text()
    end = Column(0)  # The byte of `text` at which the next string begins.


class Tracks(Table, group="tracks"):
    thread = row_of("threads")
    kind = one_of(TrackKind)
    metric = Column()
    count = Column()
    depth = Column(0)


class Paths(Table, group="paths"):
    parent = row_of("paths", none=True)
    region = row_of("regions")
    depth = Column(0)
    recursive = flag()


class Stacks(Table, group="stacks"):
    parent = row_of("stacks", none=True)
    region = row_of("regions")
    depth = Column(0)
    recursive = flag()


class Transfers(Table, group="transfers"):
    kind = one_of(TransferKind)
    source_path = row_of("paths", none=True)
    source_region = row_of("regions", none=True)
    path = row_of("paths", none=True)
    region = row_of("regions", none=True)


# What tracks hold, block by block.


class Timed(Table):
    """The file has each row's time as the time since the row before, or since the start of its block."""

    time = instant(stored="delta")


class Events(Timed, group="events"):
    chunk = EVENT_BLOCK
    code = Column(0, 1 << KIND_BITS, "regions")


class Arguments(Table, group="arguments"):
    event = Column(0, EVENT_BLOCK)  # Its place in its block.
    string = row_of("strings")  # A JSON object.


class Samples(Timed, group="samples"):
    stack = row_of("stacks")
    value = Column()
    depth = Column(0)  # So many regions were open,
    below = Column(0)  # and so many of the stack's last frames hang under them.
    location = row_of("locations", none=True)


class Spans(Timed):
    """A figure, the last column, that fell within the `span` ns before `time`."""

    span = instant()


class Counts(Spans, group="counts"):
    path = row_of("paths")
    region = row_of("regions")
    caller = row_of("regions", none=True)
    calls = Column(0)


class Amounts(Spans, group="amounts"):
    transfer = row_of("transfers")
    amount = Column(0)


class Readings(Timed, group="readings"):
    reading = Real()


class Frames(Table, group="frames"):
    parent = row_of("frames", none=True)
    region = row_of("regions")
    path = row_of("paths")
    start = instant()


class Returns(Table, group="returns"):
    frame = row_of("frames", none=True)
    end = instant()
    unfinished = flag()
    step = Column(0, 1 << KIND_BITS, before=0)


# What passes between threads.


class Links(Table, group="links"):
    """Each leaves the thread `source` at `start` and reaches `target` at `end`. NONE means unknown."""

    chunk = LINK_BLOCK
    kind = one_of(LinkKind)
    source = row_of("threads")
    start = instant()
    target = row_of("threads")
    end = instant()
    waiting = Column(-FOREVER)  # Since when the target waited for it, which may be before the trace.
    region = row_of("regions", none=True)  # Names it.
    bytes = Column()
    tag = Column()
    communicator = Column()
    posted = Column(-FOREVER, before=NONE)  # When a non-blocking receive began,
    completed = Column(NONE, before=NONE)  # and when a non-blocking send ended.

    @property
    def earliest(self) -> Ints:
        """Where clocks disagree, a link can end before it starts."""
        return np.minimum(
            np.minimum(self.start, self.end), np.where(self.waiting == NONE, self.end, self.waiting)
        )

    @property
    def latest(self) -> Ints:
        return np.maximum(self.start, self.end)


class LinkBlocks(Table, group="link_blocks"):
    count = Column(1, LINK_BLOCK + 1)
    earliest = Column(-FOREVER)
    latest = instant()


class Ends(Table):
    """The sending ends of messages, or the receiving ends. Those stored have a peer in another trace."""

    communicator = Column()
    sender = Column()  # Any number that is the same for all threads of one rank.
    receiver = Column()
    tag = Column()
    posted = Column()  # When the operation was started. That, not its completion, decides what it matches.
    thread = row_of("threads")
    time = Column(NONE)  # Of sending, or of arrival. NONE for a receive that takes a message unseen.
    waiting = Column(NONE)  # Since when the thread waited for it to complete,
    region = row_of("regions", none=True)  # in this call.
    bytes = Column()
    other = Column(NONE, before=NONE)  # Its other moment: when a send completed, or a receive was posted.

    @property
    def times(self) -> tuple[Ints, ...]:
        return self.time, self.waiting, self.other


class Sends(Ends, group="loose/sends"):
    pass


class Receives(Ends, group="loose/receives"):
    pass


class Role(IntEnum):
    """Whom a member of a collective operation waits for."""

    NEEDS_ALL = 0  # It cannot finish before all have arrived, as in a barrier.
    MAY_WAIT = 1  # It may wait for any of the others, as in a scan.
    GIVES = 2  # It waits for nobody, as one that is not the root of a reduction.
    ROOT = 3  # The root of a broadcast: the others wait for it alone.


class Members(Table, group="loose/members"):
    """One row for each process's part in a collective operation."""

    communicator = Column()
    process = Column()
    size = Column()  # Of the communicator.
    operation = Column()  # Any number on which the members must agree.
    role = one_of(Role)
    thread = row_of("threads")
    arrival = Column(NONE)
    waiting = Column(NONE)  # The arrival, or for a non-blocking operation the start of the wait.
    end = Column(NONE)
    region = row_of("regions", none=True)

    @property
    def times(self) -> tuple[Ints, ...]:
        return self.arrival, self.waiting, self.end


class Collectives(Table, group="collectives"):
    """Each rank's part in each collective operation of MPI, whether or not it waited."""

    communicator = Column(before=0)
    turn = Column(0, before=0)  # Its number among the communicator's.
    role = Column(0, len(Role), before=0)
    thread = row_of("threads", before=0)
    start = instant(before=0)
    end = instant(before=0)
    region = row_of("regions", none=True, before=NONE)  # The call that started it.
    bytes = Column(before=NONE)


Loose = Ends | Members
LOOSE: tuple[type[Loose], ...] = Sends, Receives, Members


# What orders threads' work, beyond the waits that links show.


class Dependencies(Table, group="dependencies"):
    """`target` could not pass `end` before `source` had reached `start`, whether or not it had to wait."""

    kind = Column(0, len(Need), before=0)
    source = row_of("threads", before=0)
    start = instant(before=0)
    target = row_of("threads", before=0)
    end = instant(before=0)
    waiting = instant(before=0)  # Since when it had nothing else to do. That is `end` if it never waited.


class Holds(Table, group="holds"):
    """A thread had a lock from `start` to `end`."""

    thread = row_of("threads", before=0)
    start = instant(before=0)
    end = instant(before=0)
    lock = Column(0, before=0)  # The `tag` that links of its process have for it.
    shared = Column(0, 2, before=0)  # Whether other readers could have it too.


class TaskSteps(Table, group="task_steps"):
    """An event loop's `thread` ran a task from `start` to `end`. It could have begun at `ready`."""

    thread = row_of("threads", before=0)
    start = instant(before=0)
    end = instant(before=0)
    lane = row_of("threads", none=True, before=NONE)  # The task's, if it has one.
    suspended = instant(none=True, before=NONE)  # The end of the task's step before.
    ready = instant(before=0)
    waker = row_of("threads", none=True, before=NONE)  # Whose code made it ready then. NONE: a timer or I/O.


Ordering = Dependencies | Holds | TaskSteps
ORDERINGS: tuple[type[Ordering], ...] = Dependencies, Holds, TaskSteps


# What a node says about its stretch of a track. Each is in `tiers/N/GROUP`, and if it has keys also in
# `totals/GROUP`.


class RegionSums(Table, group="regions"):
    keys = maxima = 1
    region = row_of("regions")
    calls = Column(0, only_in_tiers=True)
    exclusive = instant(only_in_tiers=True)
    inclusive = instant(only_in_tiers=True)
    callees = Column(0, only_in_tiers=True)
    longest = instant(only_in_tiers=True)


class PathSums(Table, group="paths"):
    keys = 1
    path = row_of("paths")
    calls = Column(0, only_in_tiers=True)
    exclusive = instant(only_in_tiers=True)


class StackSums(Table, group="stacks"):
    keys = 1
    stack = row_of("stacks")
    samples = Column()
    value = Column()


class PlaceSums(Table, group="places"):
    keys = 2
    region = row_of("regions")
    location = row_of("locations", none=True)
    samples = Column()
    value = Column()


class CountSums(Table, group="unlogged"):
    keys = 2
    region = row_of("regions")
    caller = row_of("regions", none=True)
    calls = Column()


class AmountSums(Table, group="moved"):
    keys = 1
    transfer = row_of("transfers")
    amount = Column(0)


class DrawnCalls(Table, group="calls"):
    end = instant()
    duration = instant()
    depth = Column(0, DRAWN_DEPTH)
    region = row_of("regions")
    unfinished = flag()


class Picks(Table, group="picks"):
    """Samples to draw."""

    time = instant()
    stack = row_of("stacks")
    value = Column()
    depth = Column(0)
    below = Column(0)


class Levels(Table, group="levels"):
    """A counter: the time and value of each bucket's last reading, and the bucket's extremes."""

    time = instant()
    last = Real()
    low = Real()
    high = Real()


SUMMARIES: tuple[type[Table], ...] = (
    DrawnCalls, Picks, Levels, RegionSums, PathSums, StackSums, PlaceSums, CountSums, AmountSums,
)  # fmt: skip


# A profile with no stacks is in `totals/GROUP` alone. NONE is an unknown figure.


class FunctionSums(Table, group="functions"):
    keys = 1
    region = row_of("regions")
    exclusive = Column()
    inclusive = Column()
    calls = Column()
    samples = Column()


class ArcSums(Table, group="arcs"):
    keys = 2
    callee = row_of("regions")
    caller = row_of("regions", none=True)
    exclusive = Column()
    inclusive = Column()
    calls = Column()


class OfTrack(Table):
    """The further column that each table has in `totals`."""

    track = row_of("tracks")


class Nodes(Table, group="nodes"):
    track = row_of("tracks")
    tier = Column(0, MOST_TIERS)
    start = instant()
    end = instant()
    shift = Column(RAW, 63)
    first = Column(NONE)
    count = Column(0)
    frame = row_of("frames", none=True)
    first_argument = Column(0, before=0)
    arguments = Column(0, before=0)


# For each node, the first of its rows in each summary's table, and their count.
Extents: type[Table] = type(
    "Extents",
    (Table,),
    {
        f"{summary.group}_{part}": Column(0, before=0 if summary is AmountSums else None)
        for summary in SUMMARIES
        for part in ("first", "count")
    },
    group="extents",
)

TOTALLED = *(summary for summary in SUMMARIES if summary.keys), FunctionSums, ArcSums
TABLES = {
    table.group: table
    for table in globals().copy().values()
    if isinstance(table, type) and issubclass(table, Table) and table.group
    if table not in (*SUMMARIES, *TOTALLED)
}


def tier_group(tier: int, summary: type[Table]) -> str:
    return f"tiers/{tier}/{summary.group}"


def totals_group(summary: type[Table]) -> str:
    return f"totals/{summary.group}"


def bucket_shift(width: int) -> int:
    """Buckets are `1 << shift` ns wide: the widest that are no wider than `width`."""
    return max(0, int(width).bit_length() - 1)
