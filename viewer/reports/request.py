"""What a profile report is asked for."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from timeloom.formats.base.names import short_name
from timeloom.formats.base.units import counted, format_time, format_value
from timeloom.formats.model import HEAP_METRICS, PROBE, UNLOGGED, State
from timeloom.formats.profiles.profile import Line, Profile, Ranked, Row, profile, ranked
from timeloom.formats.profiles.ranking import Ranking
from timeloom.formats.profiles.sampled_time import time_in_state
from timeloom.formats.query.selection import Selection, regions_in_module
from timeloom.formats.query.trace import Trace

THROTTLED = " †"  # Follows a throttled function's name.
THROTTLING = "Throttled: all its calls were counted, and the time of most is estimated."
NESTED = " ↻"  # Follows the name of a function that is also further up, where recursion is folded.
NESTING = (
    "Inner calls of a function that is further up, with only their own cost. What they call is beside them."
)
FOLDED_RECURSION = "Recursion is folded: a function's inner calls are left out of the paths."
SAMPLED_ROWS = "Sampled rows are code that is not logged. Their time is also in the row that they are in."
_WORTH_SAYING = 0.01  # Of the whole.


@dataclass(frozen=True)
class Request:
    """With no `top`, a report for people chooses how many rows to show. A `top` of 0 means all."""

    trace: Trace
    selection: Selection = field(default_factory=Selection)
    by: str = "function"
    module: str | None = None
    top: int | None = None
    sort: str = "work"

    def profile(self, metric: str | None = None, top: int | None = None) -> Profile:
        """In the order that was asked for, unless it is of another metric."""
        selection = replace(self.selection, metric=metric) if metric else self.selection
        result = profile(
            self.trace, selection, self.by, self.module, top or None, "work" if metric else self.sort
        )
        self._add_instructions([] if metric else result.rows)
        return result

    def ranked(self, top: int | None) -> Ranked:
        found = ranked(self.trace, self.selection, self.by, self.module, top)
        self._add_instructions([line.row for line in found.lines])
        return found

    def _add_instructions(self, rows: list[Row]) -> None:
        if self.by == "address" and rows:
            from timeloom.analysis.assembly import add_instructions  # Only this needs a disassembler.

            add_instructions(self.trace, self.parted_selection(), rows)

    def parted_selection(self) -> Selection:
        """The selection whose rows `profile` gives: none has functions both in the module and outside it."""
        if self.module is None:
            return self.selection
        return self.selection.parted(regions_in_module(self.trace, self.module))

    def most_rows(self, default: int) -> int | None:
        return default if self.top is None else self.top or None

    def heading(self, result: Profile, ranking: Ranking | None = None) -> str:
        """What was summed, and to what."""
        parts = [f"{format_value(result.total, result.unit)} of {result.metric} ({result.basis})"]
        if result.unit not in ("ns", "bytes", "count", "none"):
            parts[0] = parts[0].replace(" of ", f" {result.unit} of ", 1)
        if result.total_samples is not None:
            noun = "block" if result.metric in HEAP_METRICS else "sample"
            parts.append(f"in {counted(result.total_samples, noun)}")
        start, end = self.selection.window
        if not self.selection.is_whole(self.trace):
            parts.append(f"from {format_time(start)} until {format_time(min(end, self.trace.duration))}")
        threads = {self.trace.tracks[track].thread for track in self.selection.tracks(self.trace).tolist()}
        if len(threads) > 1:
            parts.append(f"summed over {counted(len(threads), 'thread')}")
        if self.module:
            parts.append(f"in {self.module}")
        if ranking and ranking.beside > _WORTH_SAYING * ranking.whole:
            parts[-1] += f", and {format_time(ranking.beside)} of CPU time in threads that log no calls"
        return " ".join(parts)

    def unseen_waiting(self) -> Iterator[str]:
        """For samples of CPU time: the threads' other time, where there is much of it."""
        metric = self.selection.chosen_metric(self.trace)
        if metric.form != "samples" or not metric.follows_time or self.module:
            return
        running, blocked, preempted = (
            int(time_in_state(self.trace, self.selection, state).sum()) for state in State
        )
        if blocked + preempted > running / 10:
            yield (
                f"Samples do not see waiting off the CPU. Threads ran for {format_time(running)}, were"
                f" blocked for {format_time(blocked)} and were preempted for {format_time(preempted)}."
            )


def line_columns(result: Profile, lines: list[Line]) -> dict[str, tuple[list[float | None], str]]:
    """The figures beside the lines' cost, with their units. None is for one that does not apply."""
    rows = [line.row for line in lines]
    columns: dict[str, tuple[list[float | None], str]] = {
        "inclusive": (
            [None if result.by in ("thread", "process") else row.inclusive for row in rows],
            result.unit,
        ),
        "calls": ([None if row.name in (PROBE.name, UNLOGGED.name) else row.calls for row in rows], "count"),
        # A line that holds only a part of a row's cost has no count of samples of its own.
        "blocks" if result.metric in HEAP_METRICS else "samples": (
            [line.row.exclusive_samples if line.cost == line.row.exclusive else None for line in lines],
            "count",
        ),
    }
    return {name: column for name, column in columns.items() if any(value is not None for value in column[0])}


def place_of(line: Line) -> str:
    """Follows the name of code that is only sampled."""
    return f" (in {short_name(line.within)}{'' if line.within_all else ' and others'})" if line.within else ""


def throttling_note(throttled: bool) -> list[str]:
    return [f"{THROTTLED.strip()} {THROTTLING}"] * throttled


def nesting_note(nested: bool) -> list[str]:
    return [f"{NESTED.strip()} {NESTING}"] * nested


def left_out(shown: int, count: int) -> list[str]:
    return [f"... and {counted(count - shown, 'more row')}; --top 0 shows all"] if shown < count else []
