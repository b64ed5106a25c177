"""What stands out in a run, in plain words. The thresholds are those of docs/report.md."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from timeloom.analysis.calls.tails import Tail
from timeloom.analysis.critical.results import Gain, Row
from timeloom.analysis.diff.changes import Change, Diff, mostly_waiting
from timeloom.analysis.gains import Ranking
from timeloom.analysis.memory import Allocations, Growth
from timeloom.analysis.parallel.breakdown import Breakdown
from timeloom.analysis.parallel.imbalance import Imbalance
from timeloom.analysis.parallel.waits import Waits
from timeloom.formats.base.names import display_name, printable
from timeloom.formats.base.units import counted, format_size, format_time, format_value
from timeloom.formats.model import Form
from timeloom.formats.profiles.kinds import TimeKind
from timeloom.formats.profiles.profile import Line, Ranked
from timeloom.formats.profiles.ranking import Part
from timeloom.formats.profiles.waiting import waiting_regions
from timeloom.formats.query.trace import Trace

_HOT = 0.05  # Of the total.
_FEW_SAMPLES = 100
_DISTORTING = 0.25  # Of the total, for our own cost.
_TAIL_TIMES = 10  # The median.
_NOTICEABLE = 0.01  # Of the run's duration.
_COSTLY = 0.05  # Of the run's duration.
_UNEVEN = 0.2  # Of the busiest member's work.
_EFFICIENT = 0.8  # The parallel efficiency that the POP Centre of Excellence takes for acceptable.
_WORTH_IT = 0.02  # Of the run's duration, for a gain.
_WAITING = {
    "lock": "for locks",
    "late-sender": "for messages that were sent late",
    "late-receiver": "for receivers that were not ready",
    "collective": "at barriers and collectives",
    "io": "for I/O",
}
_UNFREED = {
    "definitely lost": "was definitely leaked",
    "leaked bytes": "was never freed, which may include blocks that were still reachable",
    "heap-live": "was not freed by the end, which includes blocks that were still reachable",
    "MEM_LIVE": "was not freed when the profile was written, which includes blocks that were still reachable",
}


class Name(str):
    """A function's name within a sentence, which a page sets apart."""


@dataclass(frozen=True)
class Finding:
    topic: str
    section: str  # The one that holds the evidence.
    parts: Sequence[str]
    basis: str
    tone: Literal["bad", "caution", "plain", "good"] = "plain"

    @property
    def text(self) -> str:
        return "".join(self.parts)

    @property
    def sentence(self) -> str:
        return f"{self.text} ({self.basis})"


def clipped(text: str, most: int = 100) -> str:
    """Users' text on one line, and of bounded length."""
    text = printable(text[: most + 1])
    return text if len(text) <= most else text[: most - 1] + "…"


def named(name: str) -> Name:
    return Name(clipped(display_name(name)))


def listed(items: Sequence[Sequence[str]]) -> list[str]:
    """The parts of `a, b and c`."""
    parts: list[str] = []
    for place, item in enumerate(items):
        parts += ["" if not place else " and " if place == len(items) - 1 else ", ", *item]
    return parts


def lost_data(trace: Trace) -> Iterator[Finding]:
    if status := trace.run.exit_status:
        text = f"The program exited with status {status}, so it may not have done its usual work."
        yield Finding("Failed run", "quality", [text], "exact", "bad")
    if losses := [notice.sentence(count) for notice, count in trace.notices.items() if notice.missing]:
        more = f" It lacks {counted(len(losses) - 1, 'other kind')} of data too." if losses[1:] else ""
        text = f"The trace is incomplete. {clipped(losses[0], 300)}{more}"
        yield Finding("Lost data", "quality", [text], "exact", "caution")


def caveats(section: str, warnings: Sequence[str], basis: str) -> Iterator[Finding]:
    """What could make the other findings mislead belongs beside them."""
    if warnings := list(dict.fromkeys(warnings)):
        more = f" The section has {counted(len(warnings) - 1, 'more warning')}." if warnings[1:] else ""
        yield Finding("Caveat", section, [clipped(warnings[0], 400) + more], basis, "caution")


def _moved(row: Change, unit: str) -> list[str]:
    how = (row.status or f"{row.relative or 0:+,.0%}") + ", waiting" * mostly_waiting(row)
    return [
        named(row.name),
        f" ({'+' if row.change > 0 else '-'}{format_value(abs(row.change), unit)}, {how})",
    ]


def regressions(diff: Diff) -> Iterator[Finding]:
    """The total comes first, because a function's share can fall while the program gets slower."""
    total, unit, metric = diff.total, diff.unit, clipped(diff.metric)
    old, new = format_value(total.base, unit), format_value(total.new, unit)
    parts = [f"Total {metric} is unchanged at {new}."]
    if total.change:
        moved = f"{'rose' if total.change > 0 else 'fell'} from {old} to {new}"
        moved += "" if total.relative is None else f" ({total.relative:+,.1%})"
        judged = {True: "", False: ", which is within the noise", None: ""}[total.significant]
        parts = [f"Total {metric} {moved}{judged}."]
    least = _NOTICEABLE * abs(total.base)
    rows = [row for row in diff.rows if row.significant is not False and abs(row.change) > least]
    rises, falls = [row for row in rows if row.change > 0], [row for row in rows if row.change < 0]
    shown = (rises or falls)[:3]
    if shown:
        lead = f" The largest {'rise' if rises else 'fall'}{'s are' if shown[1:] else ' is'} in "
        parts += [lead, *listed([_moved(row, unit) for row in shown]), "."]
    worse = bool(rises) or bool(total.significant and total.change > least)
    better = bool(falls) or bool(total.significant and total.change < -least)
    if diff.method == "unknown":
        parts.append(" The noise is unknown, so repeat the runs before trusting this.")
        yield Finding("Change", "changes", parts, diff.basis)
    elif diff.method == "sampling" and (worse or better):
        parts.append(" That exceeds the sampling error, but the noise between runs is unknown.")
        yield Finding("Change", "changes", parts, diff.basis, "caution" if worse else "plain")
    elif worse:
        yield Finding("Regression", "changes", parts, diff.basis, "bad")
    elif total.change > least:
        yield Finding("Change", "changes", parts, diff.basis, "caution")
    else:
        better = better and total.change <= 0
        yield Finding("Improvement" if better else "No regression", "changes", parts, diff.basis, "good")


def _shares(lines: Sequence[Line], whole: float) -> list[str]:
    def share(line: Line) -> list[str]:
        place = [", in ", named(line.within), "" if line.within_all else " and others"] if line.within else []
        return [named(line.row.name), f" ({line.cost / whole:.0%}", *place, ")"]

    return listed(list(map(share, lines)))


def hot_functions(ranked: Ranked, form: Form) -> Iterator[Finding]:
    flat, whole = ranked.profile, ranked.whole
    work, waits, own = ([line for line in ranked.lines if line.part == part] for part in Part)
    if flat.total <= 0 or not ranked.lines:
        return
    total = f"{clipped(flat.metric)} ({format_value(whole, flat.unit)})"
    hot, waits = ([line for line in lines[:3] if line.cost >= _HOT * whole] for lines in (work, waits))
    if form == "maxima":
        parts = [named(work[0].row.name), f" has the highest {total}."]
    elif hot:
        lead = "The largest shares of {} are in " if hot[1:] else "The largest share of {} is in "
        parts = [lead.format(total), *_shares(hot, whole), "."]
    elif work:
        share = f", has {work[0].cost / whole:.1%}."
        parts = [f"No function's work dominates {total}: the largest, ", named(work[0].row.name), share]
    else:
        parts = [f"None of {total} is work."]
    if waits:
        parts += [" Apart from work, threads waited in ", *_shares(waits, whole), "."]
    rough = flat.basis == "sampled" and flat.total_samples is not None and flat.total_samples < _FEW_SAMPLES
    if own and own[0].cost >= _DISTORTING * whole and not rough:
        parts.append(f" Recording took {own[0].cost / whole:.0%}; `timeloom estimate` proposes a filter.")
    if rough:
        parts.append(f" With only {counted(flat.total_samples or 0, 'sample')}, this is rough.")
    yield Finding("Hot functions", "profile", parts, flat.basis)


def tail_latencies(trace: Trace, tails: Sequence[Tail]) -> Iterator[Finding]:
    """A recursion's outer calls are long by nature, and so is a wait."""
    waiting = waiting_regions(trace)
    for tail in tails:
        call = tail.slowest
        if tail.recursive or waiting[tail.region] or call.unfinished:
            continue
        if call.duration < _TAIL_TIMES * tail.p50 or call.duration - tail.p50 < _NOTICEABLE * trace.duration:
            continue
        if trace.throttled[tail.region] and 2 * (call.preempted or 0) > call.duration:
            continue  # Among so many calls, some must meet a preemption.
        parts = [
            named(trace.regions[tail.region].name),
            f" usually takes {format_time(tail.p50)}, but the slowest of its {tail.calls:,} calls "
            f"took {format_time(call.duration)}",
        ]
        if call.child and 2 * call.child.inclusive > call.duration:
            parts += [", mostly in ", named(call.child.name)]
        for state, time in (("blocked", call.blocked), ("preempted", call.preempted)):
            if time and 2 * time > call.duration:
                parts.append(f". It was {state} for {format_time(time)} of that")
        yield Finding("Tail latency", "tails", [*parts, "."], tail.basis, "caution")
        return


def memory_growth(growths: Sequence[Growth]) -> Iterator[Finding]:
    if not growths:
        return
    growth = max(growths, key=lambda each: (each.rate or 0, each.peak))
    subject, peak = f"The {clipped(growth.name)} of {clipped(str(growth.who))}", format_size(growth.peak)
    if growth.rate:
        text = f"{subject} kept growing, by about {format_size(growth.rate)} a second, and reached {peak}."
        yield Finding("Memory growth", "memory", [text], "estimated", "caution")
    else:
        yield Finding("Memory", "memory", [f"{subject} peaked at {peak}."], growth.basis)


def leaks(heaps: Sequence[Allocations]) -> Iterator[Finding]:
    """By the metric that says most surely that its bytes are lost."""
    known = {heap.metric: heap for heap in heaps}
    for metric in [metric for metric in _UNFREED if metric in known][:1]:
        heap = known[metric]
        if not heap.sites:
            yield Finding("Leaks", "memory", [f"No block counts as {metric}."], heap.basis, "good")
            return
        site = heap.sites[0]
        parts = [
            f"{format_size(heap.total)} {_UNFREED[metric]}. "
            f"The largest part, {format_size(site.bytes)}, came from ",
            named(site.name),
            ".",
        ]
        yield Finding("Leaks", "memory", parts, heap.basis, "bad" if metric == "definitely lost" else "plain")


def efficiency(result: Breakdown) -> Iterator[Finding]:
    balance, overall = result.load_balance, result.parallel_efficiency
    if balance is None or overall is None:
        return
    text = f"The {result.by}s compute for {overall:.0%} of the run. The load balance is {balance:.0%}"
    for name, kind in (("MPI", TimeKind.MPI), ("waiting in OpenMP", TimeKind.OPENMP)):
        if (share := result.totals[kind] / sum(result.totals)) >= _NOTICEABLE:
            text += f", and {name} takes {share:.0%} of their time"
    yield Finding(
        "Efficiency", "breakdown", [f"{text}."], result.basis, "caution" if overall < _EFFICIENT else "good"
    )


def waiting(trace: Trace, waits: Waits) -> Iterator[Finding]:
    """Conditions and sleeps are idleness, and no loss."""
    for loss in [k for k in waits.kinds if k.kind in _WAITING and k.lost >= _COSTLY * trace.duration][:2]:
        parts = [f"Threads lost {format_time(loss.lost)} in all, in {counted(loss.waits, 'wait')} "]
        parts.append(_WAITING[loss.kind])
        place = next((each for each in waits.places if each.kind == loss.kind), None)
        if place and place.where and 2 * place.lost > loss.lost:
            parts += [", mostly in ", named(place.where)]
        cause = next((each for each in waits.causes if each.kind == loss.kind), None)
        if cause and cause.whom and 2 * cause.lost > loss.lost:
            parts.append(f". {cause.lost / loss.lost:.0%} of that was for {clipped(str(cause.whom))}")
        yield Finding("Waiting", "waits", [*parts, "."], waits.basis, "caution")


def uneven_work(trace: Trace, result: Imbalance, busiest: int) -> Iterator[Finding]:
    """`busiest` is the thread with the most work in the first row."""
    if result.unit != "ns" or not trace.duration:
        return
    if result.basis == "sampled" and trace.samples < _FEW_SAMPLES:
        return
    for row in result.rows[:1]:
        peers = sum(thread.process is trace.threads[busiest].process for thread in trace.threads)
        if result.by == "thread" and peers < row.members:  # Unrelated processes have no work to share.
            continue
        if row.saving >= max(_UNEVEN * row.max, _NOTICEABLE * trace.duration):
            text = (
                f" is spread unevenly over {row.members:,} {result.by}s: {clipped(str(row.most))} works for "
                f"{format_time(row.max)}, and the mean is {format_time(row.mean)}. An even split would save "
                f"up to {format_time(row.saving)}."
            )
            yield Finding("Imbalance", "imbalance", [named(row.name), text], result.basis, "caution")


def _does_it(row: Row) -> bool:
    return 2 * row.on_path >= row.inclusive


def _first_choice(gains: Sequence[tuple[Gain, Row]]) -> Gain:
    """A caller gains what its callees do, so one that does the work itself is the better advice."""
    best = gains[0][0]
    least = max(best.gain / 3, _WORTH_IT * (best.gain + best.predicted))
    return next((gain for gain, row in gains if _does_it(row) and gain.gain >= least), best)


def _advice(ranked: Ranking) -> list[str]:
    whole, first = ranked.duration, _first_choice(ranked.gains)
    if first.gain < _WORTH_IT * whole:
        little = f" would gain only {first.gain / whole:.1%} of the run."
        return ["No single function holds the run up: halving ", named(first.name), little]
    parts = [
        "Make ",
        named(first.name),
        f" faster: if it took half the time, the run would take about {format_time(first.predicted)} instead"
        f" of {format_time(whole)}, a gain of {first.gain / whole:.0%}.",
    ]
    others = [
        [named(gain.name), f" ({gain.gain / whole:.0%})"]
        for gain, row in ranked.gains
        if gain is not first and gain.gain >= _WORTH_IT * whole and _does_it(row)
    ][:2]
    if others:
        parts += [" Next come " if others[1:] else " Next comes ", *listed(others), "."]
    for gain, row in ranked.gains:
        if row is ranked.largest and gain.gain < _NOTICEABLE * whole:
            little = "under 1%" if gain.gain >= _NOTICEABLE * whole / 10 else "nothing"
            time = f" has the most time, {format_time(row.total)} on all threads,"
            parts += [" ", named(row.name), f"{time} but halving it would gain {little}."]
    return parts


def worth_fixing(ranked: Ranking) -> Iterator[Finding]:
    """The gains are those of halving."""
    topic, section, unsure = (
        "Critical path",
        "critical",
        "This trace cannot tell for sure what to make faster. ",
    )
    if ranked.astray:
        parts = [unsure, " ".join(ranked.gaps)]
        if ranked.gains and not ranked.mostly_unknown:
            first = _first_choice(ranked.gains)
            guess = f" might gain {first.gain / ranked.duration:.0%}."
            parts += [" Going by the rest, halving ", named(first.name), guess]
        yield Finding(topic, section, parts, "estimated", "caution")
    elif ranked.doubts:
        gain = next(gain for gain, _ in ranked.gains if gain.name in ranked.doubts)
        lengths = f"{format_time(gain.predicted)} instead of {format_time(ranked.duration)}"
        doubt = f" took half the time, the run might take {lengths}. {ranked.doubts[gain.name]}"
        yield Finding(topic, section, [unsure, "If ", named(gain.name), doubt], "estimated", "caution")
    elif ranked.gains:
        yield Finding(topic, section, [*_advice(ranked), *(f" {gap}" for gap in ranked.gaps)], "estimated")


def by_importance(findings: Sequence[Finding]) -> list[Finding]:
    """A comparison is what was asked for, so it leads. Then the whole job, what is wrong, and the caveats."""
    tones, leading = ["bad", "caution", "plain", "good"], {"changes": 0, "critical": 1, "breakdown": 2}
    return sorted(
        findings,
        key=lambda each: (leading.get(each.section, 3), each.topic == "Caveat", tones.index(each.tone)),
    )
