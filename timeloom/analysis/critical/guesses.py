"""Who ended a wait, where the trace does not say so outright."""

import numpy as np

from timeloom.analysis.critical.axis import Axis, Spans
from timeloom.analysis.critical.needs import Needs, Why, unwaited
from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.base.jit import kernel
from timeloom.formats.model import NONE
from timeloom.formats.query.trace import Trace

_AT_ONCE = 1_000_000  # In ns, the most that a woken thread takes to run where a CPU is free.
_SOON = 25_000_000  # Where none is, or where a process has first to give back its memory.
_MANY_NAPS, _IDLE = 8, 0.9  # A thread that sleeps so often, and for so much of its life, may be polling.


def _parents(trace: Trace) -> Ints:
    places = {process: place for place, process in enumerate(trace.processes)}
    return np.array([places.get(process.parent, NONE) for process in trace.processes], np.int64)  # type: ignore[arg-type]


def _creators(trace: Trace) -> Ints:
    """For each thread, its process's main one; for that, its parent's. NONE for a lane."""
    mains = np.full(len(trace.processes) + 1, NONE)
    mains[trace.thread_processes] = trace.thread_mains
    is_main = trace.thread_mains == np.arange(trace.thread_count)
    creators = np.where(is_main, mains[_parents(trace)[trace.thread_processes]], trace.thread_mains)
    return np.where([thread.lane is None for thread in trace.threads], creators, NONE)


def unrecorded_starts(trace: Trace, born: Flags, scheduled: Flags) -> Needs:
    """Only the scheduler's states show when a thread really began."""
    creators, (starts, ends) = _creators(trace), trace.lifetimes
    threads = np.flatnonzero(
        (scheduled | trace.is_recording) & ~born & (creators != NONE)
        & (starts[creators] < starts) & (starts <= ends[creators])
    )  # fmt: skip
    return unwaited(Why.START, creators[threads], starts[threads], threads, starts[threads])


def _through_blocks(axis: Axis, needs: Needs, blocks: Spans, patience: Ints | int) -> tuple[Needs, Ints]:
    """The needs that began in a block which ended promptly, as waits in it; and the places of the blocks."""
    keys = axis.keys(needs.target, needs.start)
    places = blocks.around(keys)
    since, until = (np.append(each, 0)[places] - axis.shifts[needs.target] for each in blocks)
    prompt = (places != NONE) & (since < needs.start) & (until - needs.start <= patience)
    prompt &= needs.end - until <= _SOON
    return needs.changed(waiting=since, end=until).where(prompt), places[prompt]


def _unrecorded_ends(trace: Trace, needs: Needs) -> tuple[Needs, Ints]:
    """From each thread whose end nobody is known to have needed, to its creator; and how long that takes."""
    creators, ends = _creators(trace), trace.lifetimes[1]
    births = needs.where((needs.why == Why.START) & (needs.end <= trace.lifetimes[0, needs.target]))
    creators[births.target] = births.source
    creators[needs.source[needs.why == Why.END]] = NONE
    threads = np.flatnonzero(creators != NONE)
    of_process = trace.thread_processes[threads] != trace.thread_processes[creators[threads]]
    found = unwaited(Why.END, threads, ends[threads], creators[threads], ends[threads])
    return found, np.where(of_process, _SOON, _AT_ONCE)


@kernel
def _latest_runners(
    times: Ints, lows: Ints, highs: Ints, threads: Ints, lives: Ints, running: Ints, waits: Ints, found: Ints
) -> None:
    """For each time, of threads[low:high] the one at work then, or shortly before, that stops the soonest.

    `lives` has each thread's start, end and shift.
    """
    for row in range(times.size):
        soonest = np.int64(2**62)
        for thread in threads[lows[row] : highs[row]]:
            if not lives[0, thread] < times[row] <= lives[1, thread] + _AT_ONCE:
                continue
            key = min(times[row], lives[1, thread]) + lives[2, thread]
            run = np.searchsorted(running[0], key) - 1
            if run < 0 or running[1, run] <= lives[0, thread] + lives[2, thread]:
                continue
            stop, wait = running[1, run] - lives[2, thread], np.searchsorted(waits[0], key) - 1
            if times[row] - _AT_ONCE <= stop < soonest and (wait < 0 or waits[1, wait] <= key):
                soonest, found[0, row], found[1, row] = stop, thread, min(stop, times[row])


def _descendants(trace: Trace) -> tuple[Ints, Ints, Ints]:
    """The threads in an order in which those of a process's descendants are together; and where those are."""
    parents = _parents(trace).tolist()
    sizes, places, taken = [1] * len(parents) + [0], [0] * len(parents) + [NONE], [1] * (len(parents) + 1)
    for process in reversed(range(len(parents))):  # A parent comes before its children.
        sizes[parents[process]] += sizes[process]
    for process, parent in enumerate(parents):
        places[process] = places[parent] + taken[parent]
        taken[parent] += sizes[process]
    own = np.array(places[:-1], np.int64)
    threads = np.argsort(own[trace.thread_processes], kind="stable")
    sorted_places = own[trace.thread_processes][threads]
    return threads, np.searchsorted(sorted_places, own + 1), np.searchsorted(sorted_places, own + sizes[:-1])


def _woken_by_children(trace: Trace, axis: Axis, blocks: Spans, running: Spans, waits: Spans) -> Needs:
    """A launcher hears from its children through sockets and signals that are not logged."""
    targets, (threads, lows, highs) = axis.threads(blocks.starts), _descendants(trace)
    since, until = (keys - axis.shifts[targets] for keys in blocks)
    own, found = trace.thread_processes[targets], np.full((2, targets.size), NONE)
    lives = np.array([axis.starts, axis.ends, axis.shifts])
    _latest_runners(until, lows[own], highs[own], threads, lives, np.array(running), np.array(waits), found)
    needs = unwaited(Why.GUESS, found[0], found[1], targets, until).changed(waiting=since)
    return needs.where((found[0] != NONE) & needs.waited)


def _told_to_stop(
    axis: Axis, joins: Needs, blocks: Spans, unexplained: Spans, waits: Spans
) -> tuple[Needs, Ints]:
    """A helper that ends only because its joiner asks it to, by waking it or by a flag that it polls.

    Returns the needs, and the keys from which nothing earlier in those threads matters.
    """
    helper, lives = joins.source, axis.ends - axis.starts
    first, after = (np.searchsorted(blocks.ends, keys[helper], "right") for keys in (axis.firsts, axis.lasts))
    since, until = (np.append(each, NONE)[after - 1] - axis.shifts[helper] for each in blocks)
    waited = waits.around(axis.keys(joins.target, until))  # A joiner asks nothing while it waits.
    asked = np.where(
        waited == NONE, joins.waiting, np.append(waits.starts, 0)[waited] - axis.shifts[joins.target]
    )
    slept = np.append(0, np.cumsum(blocks.ends - blocks.starts))
    naps, slept = after - first, slept[after] - slept[first]
    polls = (naps >= _MANY_NAPS) & (slept >= _IDLE * lives[helper]) & ((until - since) * naps < 2 * slept)
    woken = unexplained.hold(since + axis.shifts[helper])
    told = np.abs(until - asked) < np.where(polls, slept // naps.clip(1) + _AT_ONCE, _AT_ONCE * woken)
    told &= (naps > 0) & (since < asked) & (joins.start - until < _AT_ONCE)
    told &= 2 * lives[helper] > lives[joins.target]
    needs = unwaited(Why.GUESS, joins.target, np.minimum(asked, until), helper, until)
    needs = needs.changed(waiting=since).where(told)
    return needs, axis.keys(needs.target, needs.start)


def _woken_by_ranks(trace: Trace, axis: Axis, blocks: Spans) -> Needs:
    """MPI keeps threads that sleep until their rank has something to tell its launcher."""
    threads, mains = axis.threads(blocks.starts), trace.thread_mains
    slept = np.bincount(threads, blocks.ends - blocks.starts, trace.thread_count)
    helps = np.array([thread.rank is not None for thread in trace.threads]) & (mains != np.arange(mains.size))
    helps &= slept > _IDLE * (axis.ends - axis.starts)
    since, until = (keys - axis.shifts[threads] for keys in blocks)
    needs = unwaited(Why.GUESS, mains[threads], until, threads, until).changed(waiting=since)
    return needs.where(helps[threads] & (until <= axis.ends[mains[threads]]))


def waits_of(axis: Axis, needs: Needs) -> Spans:
    waited = needs.where(needs.waited)
    return Spans.union(axis.keys(waited.target, waited.waiting), axis.keys(waited.target, waited.start))


def guessed_waits(
    trace: Trace, axis: Axis, needs: Needs, blocks: Spans, running: Spans, accounted: Spans
) -> tuple[Needs, Ints]:
    """Waits for the blocks that no need explains, and the keys at which a thread starts afresh.

    `accounted` are the sleeps and the calls on files, which no other thread ends.
    """
    waited = needs.where(needs.waited)
    explained = Spans.union(axis.keys(waited.target, waited.waiting), axis.keys(waited.target, waited.end))
    left = blocks.where(~explained.hold(blocks.ends - 1) & ~accounted.hold(blocks.ends - 1))
    within = trace.thread_processes[needs.source] == trace.thread_processes[needs.target]
    joins = needs.where((needs.why == Why.END) & within & (needs.source != needs.target))
    known = waits_of(axis, needs)
    told, afresh = _told_to_stop(axis, joins, blocks.where(~explained.hold(blocks.ends - 1)), left, known)
    left = left.where(~waits_of(axis, told).hold(left.starts))
    found = [told]
    # With --locks, a wait for a signal of the same process would have been logged.
    late = (needs.why == Why.SIGNAL) & ~(within & trace.run.logs_locks)
    late |= np.isin(needs.why, (Why.END, Why.PIPE, Why.FLOW))
    late &= ~needs.waited & (needs.source != needs.target)
    for candidates, patience in ((needs.where(late), _SOON), _unrecorded_ends(trace, needs)):
        waits, places = _through_blocks(axis, candidates, left, patience)
        found.append(waits)
        left = left.where(np.bincount(places, minlength=left.starts.size) == 0)
    found.append(_woken_by_ranks(trace, axis, left))
    if len(trace.processes) > 1:
        left = left.where(~waits_of(axis, found[-1]).hold(left.starts))
        found.append(_woken_by_children(trace, axis, left, running, known))
    return Needs.joined(found), afresh
