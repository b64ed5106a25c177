"""Follows the sample file of a spool, while it grows or after it was cut off."""

import numpy as np
from numpy.typing import NDArray

from timeloom.formats.base.parts import Part
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import Notice
from timeloom.formats.perf import abi
from timeloom.formats.perf.abi import Field, Record
from timeloom.formats.perf.checksums import CheckedFile
from timeloom.formats.perf.counters import add_counters
from timeloom.formats.perf.cpu_time import CpuTime
from timeloom.formats.perf.decoder import Decoder
from timeloom.formats.perf.layout import text_of
from timeloom.formats.perf.multiplexing import Shares
from timeloom.formats.perf.processes import ProcessTable
from timeloom.formats.perf.records import Ints, Records, damaged
from timeloom.formats.perf.states import States
from timeloom.formats.symbols.kernel import KernelSymbols
from timeloom.formats.symbols.resolver import Symbols

_PIECE, _USUAL_PIECE = 4 << 20, 1 << 19  # All the processes of a piece are held at once.
_UNREAD_WORTH_SAYING = 0.05
_UNSEEN_WORTH_SAYING, _LEAST_UNSEEN_NS = 0.25, 50_000_000

UNWRITTEN = Notice(
    "samples-unwritten",
    "Samples dropped because the disk was full or --max-size was reached: {count}.",
    missing=True,
)
UNWRITTEN_SWITCHES = Notice(
    "switches-unwritten",
    "Thread switches dropped for lack of space, so that later thread states are unknown: {count}.",
    missing=True,
)
CUT_OFF = Notice("samples-cut-off", "Sampling was cut off, so the last samples may be missing.", missing=True)
DAMAGED = Notice(
    "samples-damaged",
    "The spool's samples are damaged, so {count} bytes of them were left out.",
    missing=True,
)


class SampleFeed:
    """`origin` is the kernel's CLOCK_MONOTONIC, in ns, at trace time 0. A `summary` misses no switches."""

    def __init__(
        self,
        parts: list[Part],
        builder: Builder,
        symbols: Symbols,
        processes: ProcessTable,
        origin: int,
        summary: bool = False,
    ) -> None:
        self._summary = summary
        self._builder = builder
        self._decoder = Decoder(builder, symbols, processes, origin, live=True)
        self._states = States(builder, self._decoder.tasks, origin)
        self._shares = Shares()
        self._cpu_time: CpuTime | None = None  # Where cycles trigger the samples, and no clock is read.
        self._sampled_ns = 0
        self._file = CheckedFile(parts)
        self._waiting = b""  # Taken from the file, and not yet added.
        self._ended = self._cut = False
        self._totals = b""  # A value and an id for each counter.

    def advance(self) -> int | None:
        """Adds a bounded piece. Returns the time before which all are in; None if nothing is new."""
        return self._decoder.floor if self._feed(whole_rounds=True) else None

    def cut(self) -> None:
        """Read no more: `finish` ends the trace here."""
        self._cut = True

    def finish(self) -> None:
        """Adds all the rest, and notes what was lost."""
        while self._feed(whole_rounds=True) or self._feed(whole_rounds=False):
            pass
        if not (self._cut or self._ended or self._waiting):
            tail = self._file.tail()
            self._add(Records.split(tail, 0, len(tail))[0])
            self._ended = False  # Only a record that was checked can say so.
        self._states.end(self._decoder.floor)
        for first in (layout.attributes for layout in self._decoder.layouts.all[:1]):
            whole = first.inherit and (first.is_clock or first.is_cycles) and not self._decoder.lost
            unwillingly = (
                first.exclude_kernel and "u" not in self._decoder.layouts.all[0].name.partition(":")[2]
            )
            if whole and self._states.reach_the_end and not self._states.note_unsampled() and unwillingly:
                self._note_unseen_kernel()
        self._decoder.note_losses()
        self._decoder.stacks.python.note_losses()
        self._note_unread()
        for notice in self._shares.notices([layout.name for layout in self._decoder.layouts.all]):
            self._builder.note(notice)
        samples, switches, left_out = self._file.losses()
        self._builder.note(UNWRITTEN, samples)
        self._builder.note(UNWRITTEN_SWITCHES, 0 if self._summary else switches)
        self._builder.note(DAMAGED, left_out)
        if not (self._ended or samples or left_out):
            self._builder.note(CUT_OFF)

    def _note_unseen_kernel(self) -> None:
        ran, seen = self._states.running_time, self._cpu_time.total if self._cpu_time else self._sampled_ns
        if (
            seen
            and ran - seen > max(_LEAST_UNSEEN_NS, _UNSEEN_WORTH_SAYING * ran)
            and not any(self._file.losses())
        ):
            text = (
                f"Samples leave out the kernel, and with it {1 - seen / ran:.0%} of the running time."
                " To see it, record as root or set kernel.perf_event_paranoid to 1."
            )
            self._builder.note(Notice("much-in-kernel", text, missing=True))

    def _note_unread(self) -> None:
        pairs = np.frombuffer(self._totals, "<i8", len(self._totals) // 16 * 2)
        for event, share in self._decoder.unread(pairs[::2], pairs[1::2]).items():
            if event > 0 and share > _UNREAD_WORTH_SAYING:
                name = self._decoder.layouts.all[event].name
                text = f"No sample came to read {share:.0%} of {name}, so it is left out. Raise -F."
                self._builder.note(Notice(f"unread:{name}", text))

    def _feed(self, whole_rounds: bool) -> bool:
        if self._cut:
            return False
        if not self._decoder.layouts.all and not abi.MAGIC.startswith(
            self._file.first.read(0, len(abi.MAGIC))
        ):
            raise damaged("the spool's `samples` does not begin as a sample file does")
        data = self._waiting = self._waiting + self._file.take(_PIECE - len(self._waiting))
        records, _ = Records.split(data, 0, len(data))
        if whole_rounds:
            # A round's last record says how to scale its samples, so they wait for it if they can.
            closing = np.flatnonzero(records.types == Record.ROUND)
            closing = closing[: max(1, int(np.searchsorted(records.ends[closing], _USUAL_PIECE)))]
            if len(closing) or len(data) < _PIECE:
                records = records[: closing[-1] + 1 if len(closing) else 0]
        if not len(records):
            return False
        self._waiting = data[int(records.ends[-1]) :]
        self._add(records)
        return True

    def _add_cpu_time(self) -> None:
        first, *others = self._decoder.layouts.all
        if not first.attributes.is_cycles or any(other.attributes.is_clock for other in others):
            self._sampled_ns += first.attributes.is_clock * sum(
                int(s.values.sum()) for s in self._decoder.triggered
            )
            return
        for samples in self._decoder.triggered:
            if not self._cpu_time:
                self._cpu_time = CpuTime(self._builder, first.name)
                self._decoder.tasks.processes.on_end.append(self._cpu_time.forget)
            self._cpu_time.add(samples, self._states.running_times(samples.thread, samples.times))

    def _add(self, records: Records) -> None:
        decoder = self._decoder
        decoder.layouts.learn(records)
        if not (decoder.layouts.all and len(records)):
            return
        for event in range(len(decoder.layouts.all)):
            decoder.metric(event)  # In the order typed, and even if no sample ever comes.
        for _, _, body in records.of_type(Record.BOOT).each():
            decoder.stacks.kernel = KernelSymbols(text_of(body))
        decoder.stacks.python.learn(records)
        rounds = records.of_type(Record.ROUND)
        factors = [self._shares.next_round(body[8:]) for _, _, body in rounds.each()]
        factors.append(self._shares.latest)

        def scale(event: int, offsets: Ints) -> NDArray[np.float64] | None:
            scales = np.array([by_event.get(event, 1.0) for by_event in factors])
            return scales[np.searchsorted(rounds.offsets, offsets)] if scales.max() > 1 else None

        decoder.add(records, scale)
        samples, layout = records.of_type(Record.SAMPLE), decoder.layouts.all[0]
        self._states.add(records, layout.column(samples, Field.TID), layout.column(samples, Field.TIME))
        self._add_cpu_time()
        add_counters(self._builder, decoder.tasks.processes, records, decoder.origin)
        if len(rounds):
            decoder.floor = max(decoder.floor, int(rounds.word(1)[-1]) - decoder.origin)
        self._totals += b"".join(body for _, _, body in records.of_type(Record.TOTALS).each())
        if len(end := records.of_type(Record.END)):
            self._ended = True
            decoder.lost += int(end.word(1).sum())  # Rings that overflowed too late for the kernel to say so.
