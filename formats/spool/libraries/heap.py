"""The heap's metrics and counter, from the notes that recorder/native/wrappers/heap/heap.h lists."""

from dataclasses import dataclass, field
from itertools import count

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Ints, distinct, joined
from timeloom.formats.model import HEAP_METRICS, Counter, Metric, Notice
from timeloom.formats.spool.blocks import BadBlock
from timeloom.formats.spool.libraries.heap_blocks import ALLOCATED, HEAP, KEPT, Blocks
from timeloom.formats.spool.libraries.heap_stacks import PythonPlaces, Stacks, flattened
from timeloom.formats.spool.notes import Context

_ID_MASK = (1 << HEAP.ID_BITS) - 1
_HIGH_SIZE_BITS = 16  # Above the 41 that lie beside the id. No address space holds a larger block.
_READING_NS = 1_000_000
_STACKS_AT_ONCE = 8192
_COLUMNS = 6  # Time, kind, thread and three values.

UNSEEN = (
    Notice(
        "heap-own-malloc",
        "Processes that have their own malloc: {count}. "
        "The heap's figures lack what it does not pass on to a library's malloc.",
        missing=True,
    ),
    Notice(
        "heap-own-new",
        "Processes whose operator new is not the C++ library's: {count}. "
        "The heap's figures lack what it does not get from malloc.",
        missing=True,
    ),
    Notice("heap-no-tables", "Processes with no memory to spare for recording their heap: {count}.", True),
)
REUSED = Notice(
    "heap-unseen-frees",
    "Blocks that were freed unseen count as live until their address was allocated again: {count}.",
    missing=True,
)
STOPPED = Notice(
    "heap-stopped",
    "The heap's figures end where logging stopped, and heap-live is what was live then.",
    missing=True,
)


@dataclass
class _Image:
    """A process from its fork or exec until its exit or next exec."""

    blocks: Blocks = field(default_factory=Blocks)
    sites: dict[int, int] = field(default_factory=dict)  # By `thread << HEAP.ID_BITS | stack`.
    places: dict[int, tuple[int, int]] = field(default_factory=dict)
    stacks: dict[int, tuple[int, int]] = field(default_factory=dict)
    python: PythonPlaces = field(default_factory=PythonPlaces)


@dataclass
class _Process:
    main_thread: int
    threads: dict[int, int] = field(default_factory=dict)  # Their numbers within the process.
    image: _Image = field(default_factory=_Image)
    latest: int = 0
    peak: int = 0
    at_peak: Ints | None = None  # The rows of the image that rose highest.


def _outline(times: Ints, levels: Ints) -> Ints:
    """The positions of the lowest, highest and last level of each short stretch of time."""
    firsts = np.flatnonzero(np.diff(times // _READING_NS, prepend=-1))
    sizes = np.diff(firsts, append=times.size)
    chosen = [firsts + sizes - 1]
    for extreme in (np.minimum, np.maximum):
        reached = np.flatnonzero(levels == np.repeat(extreme.reduceat(levels, firsts), sizes))
        chosen.append(reached[np.searchsorted(reached, firsts)])
    return np.unique(np.concatenate(chosen))


class Reader:
    """Replays each process's notes in time order, since any thread may free another's block."""

    def __init__(self, context: Context) -> None:
        self._context, self._builder = context, context.builder
        self._stacks = Stacks(context.builder, context.frames)
        self._processes: dict[int, _Process] = {}
        self._waiting: dict[int, list[Ints]] = {}  # By main thread, as is that.
        self._pieces: dict[int, bytes] = {}  # Of the NOTE_CODEs among those.
        self._serials = count()
        # For each metric, rows of thread, node, location, blocks and bytes.
        self._rows: tuple[list[Ints], ...] = [], [], []

    def add(self, thread: int, kinds: Ints, times: Ints, values: Ints) -> None:
        reasons = values[0, kinds == HEAP.NOTE_UNSEEN].tolist()
        if (
            kinds.max() > HEAP.NOTE_PYTHON_PLACE
            or not values[0, kinds <= KEPT].all()
            or (values[2, kinds == ALLOCATED] >> _HIGH_SIZE_BITS).any()
            or set(reasons) - {*range(len(UNSEEN))}
        ):
            raise BadBlock
        for reason in reasons:
            self._builder.note(UNSEEN[reason])
        main = self._context.processes.main_thread(thread)
        if main not in self._processes:
            self._processes[main] = _Process(main)
            self._context.processes.hold(main)  # Its curve goes on until the very end.
        threads = self._processes[main].threads
        number = np.full_like(times, threads.setdefault(thread, len(threads)))
        notes = np.vstack([times, kinds, number, values[:3]])
        for note in np.flatnonzero(kinds == HEAP.NOTE_CODE).tolist():  # Their words would not fit in a row.
            notes[5, note] = serial = next(self._serials)
            self._pieces[serial] = values[2:, note].tobytes()
        self._waiting.setdefault(main, []).append(notes)

    def settle(self, time: int) -> None:
        for main, batches in list(self._waiting.items()):
            cuts = [(batch, np.searchsorted(batch[0], time)) for batch in batches]
            self._waiting[main] = [batch[:, cut:] for batch, cut in cuts if cut < batch.shape[1]]
            if not self._waiting[main]:
                del self._waiting[main]
            notes = joined([batch[:, :cut] for batch, cut in cuts if cut], _COLUMNS)
            if len(self._processes[main].threads) > 1:
                notes = notes[:, np.argsort(notes[0], kind="stable")]
            for part in np.split(notes, np.flatnonzero(notes[1] == HEAP.NOTE_STARTED), axis=1):
                if part.size:
                    self._replay(self._processes[main], part)

    def _replay(self, process: _Process, notes: Ints) -> None:
        if notes[1, 0] == HEAP.NOTE_STARTED:
            self._end_image(process, exited=bool(notes[3, 0]))  # An old spool may reuse an id.
            if process.latest:
                self._draw(process, notes[0, :1], np.zeros(1, np.int64))
        image = process.image
        if (notes[1] > KEPT).any():
            for code, position, serial in notes[3:, notes[1] == HEAP.NOTE_CODE].T.tolist():
                image.python.add_piece(code, position, self._pieces.pop(serial))
            tables = image.places, image.stacks, image.python.places
            for kind, table in zip(
                (HEAP.NOTE_PLACE, HEAP.NOTE_STACK, HEAP.NOTE_PYTHON_PLACE), tables, strict=True
            ):
                ids, first, second = notes[3:, notes[1] == kind].tolist()
                table.update(zip(ids, zip(first, second, strict=True), strict=True))
            notes = notes[:, notes[1] <= KEPT]
        if notes.size:
            _, kinds, threads, _, packed, high = notes
            allocated = np.flatnonzero(kinds == ALLOCATED)
            keys, positions = distinct(threads[allocated] << HEAP.ID_BITS | packed[allocated] & _ID_MASK)
            sites = np.array(
                [image.sites.setdefault(key, len(image.sites)) for key in keys.tolist()], np.int64
            )
            notes[4] = packed >> HEAP.ID_BITS & (1 << 64 - HEAP.ID_BITS) - 1 | high << 64 - HEAP.ID_BITS
            notes[5] = 0  # The table of sites grows to hold any number in this row.
            notes[5, allocated] = sites[positions]
            self._draw(process, notes[0], image.blocks.apply(notes[1:]))

    def _draw(self, process: _Process, times: Ints, levels: Ints) -> None:
        times = times.clip(process.latest)
        process.latest, chosen = int(times[-1]), _outline(times, levels)
        counter = self._builder.counter(Counter("heap", "bytes"))
        self._builder.add_readings(process.main_thread, counter, times[chosen], levels[chosen])

    def _end_image(self, process: _Process, exited: bool) -> None:
        """An exec frees everything."""
        image, process.image = process.image, _Image()
        if image.sites:
            keys = np.array(list(image.sites))
            leaves = self._stacks.resolve(
                (keys & _ID_MASK).tolist(), image.stacks, image.places, image.python
            )
            sites = np.vstack([np.array(list(process.threads))[keys >> HEAP.ID_BITS], leaves])
            ever, live, at_peak = (np.vstack([sites, s])[:, s[0] > 0] for s in image.blocks.sums(keys.size))
            self._rows[0].append(ever)
            if exited:
                self._rows[1].append(live)
            if image.blocks.peak > process.peak:
                process.peak, process.at_peak = image.blocks.peak, at_peak
            self._builder.note(REUSED, image.blocks.reused)
        if exited and process.at_peak is not None:
            self._rows[2].append(process.at_peak)
            process.peak, process.at_peak = 0, None

    def finish(self) -> None:
        self.settle(FOREVER)
        for process in self._processes.values():
            self._end_image(process, exited=True)
        self._builder.note(STOPPED, self._context.stopped())
        tree = self._stacks.tree()
        for name, tables in zip(HEAP_METRICS, self._rows, strict=True):
            metric = self._builder.metric(Metric(name, "bytes", "exact"))
            rows = joined(tables, 5)
            rows = rows[:, np.lexsort(rows[2::-1])]
            firsts = np.flatnonzero(np.diff(rows[:3], prepend=-2).any(axis=0))
            if not firsts.size:
                continue
            rows = np.vstack([rows[:3, firsts], np.add.reduceat(rows[3:], firsts, axis=1)])
            cuts = np.union1d(
                np.flatnonzero(np.diff(rows[0])) + 1, np.arange(0, firsts.size, _STACKS_AT_ONCE)
            )
            for threads, nodes, locations, blocks, sizes in np.split(rows, cuts[1:], axis=1):
                stacks = flattened(tree, nodes)
                self._builder.add_stack_totals(int(threads[0]), metric, stacks, blocks, sizes, locations)
