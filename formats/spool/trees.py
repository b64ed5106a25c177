"""Counted calls, their times and summaries, from snapshots of the trees of recorder/native/probe/tree.c."""

import sys
from dataclasses import dataclass, field

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Ints, sum_by_key
from timeloom.formats.base.c_enums import enums
from timeloom.formats.base.errors import DamagedError
from timeloom.formats.build.builder import NEVER_RETURNED, Builder
from timeloom.formats.model import (
    MORE_PATHS_INDEX,
    NONE,
    PROBE_INDEX,
    SLOW_CALL,
    UNKNOWN_INDEX,
    Transfer,
    TransferKind,
)
from timeloom.formats.spool import blocks, notices
from timeloom.formats.spool.blocks import BadBlock
from timeloom.formats.spool.clock import Clock

_C = enums("arena.h")


def _varints(body: memoryview, count: int) -> Ints:
    data = np.frombuffer(body, np.uint8).astype(np.int64)
    ends = np.flatnonzero(data < 0x80)[:count] + 1
    if count < 0 or len(ends) < count:
        raise BadBlock
    if not count:
        return ends
    starts = np.concatenate([[0], ends[:-1]])
    places = np.arange(ends[-1]) - np.repeat(starts, ends - starts)
    if places.max() > 8:
        raise BadBlock
    values: Ints = np.add.reduceat((data[: ends[-1]] & 0x7F) << 7 * places, starts)
    return values


def _region(key: int, regions: Ints) -> int:
    if key == _C.MORE_KEY:
        return MORE_PATHS_INDEX
    if key >> 1 >= len(regions) or (region := int(regions[key >> 1])) == NONE:
        raise BadBlock
    return region


def _kind(number: int) -> TransferKind:
    if number > TransferKind.STALL:
        raise BadBlock
    return TransferKind(number)


def _take_out(ticks: Ints, step: int) -> int:
    """From the row that has had a step of the clock. Returns the step if none has, or else 0."""
    if step <= 0 or not ticks.size or ticks.max() < 0.9 * step:
        return step
    ticks[ticks.argmax()] -= min(step, int(ticks.max()))
    return 0


@dataclass(slots=True)
class _Node:
    parent: "_Node | None"
    region: int
    logged: bool
    caller: int  # The region of the nearest logged node from here up.
    flat: bool  # Whether it is past the limits of the tree.
    depth: int
    path: int | None = None  # Known once a row needs it, so that the trace has no empty paths.
    logged_path: int = NONE  # The path as the events have it, without the counted callers.
    source: "_Node | None" = (
        None  # If it is a transfer to its parent: the logged call that gives the time up.
    )
    kind: TransferKind = TransferKind.COUNTED


@dataclass(slots=True)
class _Tree:
    thread: int
    nodes: list[_Node] = field(default_factory=list)
    figures: Ints = field(default_factory=lambda: np.zeros((2, 0), np.int64))  # Calls and ticks, by node.
    current: int = _C.ROOT_NODE  # The innermost counted call. It has been open since `since` at least.
    since: int = 0
    seen: int = 0  # The ticks of the last snapshot.
    charged: tuple[int, int] = (0, 0)  # In a summary, the moment up to which its nodes have had their time.
    excess: int = 0  # The ticks of a step, while the row that has them is yet to come.


class Trees:
    """Those of all streams. For a `summary` it keeps totals until `finish`; otherwise it passes counts on."""

    def __init__(self, builder: Builder, summary: bool, clock: Clock) -> None:
        self._builder, self._summary, self._clock = builder, summary, clock
        self._trees: dict[int, _Tree] = {}
        self._totals: dict[int, list[Ints]] = {}  # By thread: paths, regions, calls and ticks.
        self._flattened = False
        self._calls = self._ticks = 0.0  # Of all trees.

    def _admit(self, calls: float, ticks: float) -> None:
        """No sum of the figures that come in may overflow."""
        calls, ticks = self._calls + calls, self._ticks + ticks
        if max(calls, ticks) >= FOREVER:
            raise BadBlock
        self._calls, self._ticks = calls, ticks

    def read(self, body: memoryview, thread: int, span: tuple[int, int], regions: Ints) -> None:
        stream, start, seen, since, current, new, rows = blocks.TREE.unpack_from(body)
        values = _varints(body[blocks.TREE.size :], 2 * new + 3 * rows)
        tree = self._trees.setdefault(stream, _Tree(thread, charged=(start, span[0])))
        if self._summary:
            tree.figures = np.pad(tree.figures, [(0, 0), (0, new)])
        for parent, key in values[: 2 * new].reshape(-1, 2).tolist():
            tree.nodes.append(self._node(tree.nodes, parent, key, regions))
        indices, calls, ticks = values[2 * new :].reshape(-1, 3).T
        if rows and indices.max() >= len(tree.nodes):
            raise BadBlock
        if not self._summary:
            _take_out(ticks, self._clock.excess((start, span[0]), (seen, span[1])))
        elif since and any(not tree.nodes[index].source for index in indices.tolist()):
            self._charge(tree, ticks, since)
        self._admit(calls.sum(dtype=float), ticks.sum(dtype=float))
        tree.current, tree.since, tree.seen = current, since, seen
        if self._summary:
            tree.figures[:, indices] += calls, ticks
            return
        moved = [
            (self._transfer(node.kind, node.source, node.parent), count)
            for index, count in zip(indices.tolist(), ticks.tolist(), strict=True)
            if count and (node := tree.nodes[index]).source and node.parent
        ]
        self._add_transfers(thread, span, moved)
        counted = [
            (self._path(node), node.region, node.caller, count)
            for index, count in zip(indices.tolist(), calls.tolist(), strict=True)
            if count and (node := tree.nodes[index]).parent and not node.logged
        ]
        if counted:
            self._builder.add_counts(thread, span, *np.array(counted).T)

    def _charge(self, tree: _Tree, ticks: Ints, since: int) -> None:
        """The call that was running got a step forwards as its time, and across a step back no time."""
        before = tree.charged
        if since == before[0]:
            self._clock.check_moves(since)
        else:
            tree.charged = self._clock.moment(since)
        excess = self._clock.excess(before, tree.charged)
        tree.excess = _take_out(ticks, tree.excess + max(0, excess))
        if excess < 0 and _C.ROOT_NODE < tree.current < len(tree.nodes):
            lost = max(0, since - before[0] - excess - int(ticks.sum()))
            self._admit(0, lost)
            tree.figures[1, tree.current] += lost

    def _transfer(self, kind: TransferKind, source: _Node, counted: _Node) -> Transfer:
        return Transfer(kind, self._path(source), source.region, self._path(counted), counted.region)

    def _add_transfers(self, thread: int, span: tuple[int, int], moved: list[tuple[Transfer, int]]) -> None:
        """`moved` is in ticks. A long call's time is known only at its end, so it reaches further back."""
        if any(each.kind == TransferKind.COUNTED and each.region == NONE for each, _ in moved):
            raise BadBlock
        times = (
            np.rint(np.array([ticks for _, ticks in moved], float) * self._clock.tick_ns)
            .clip(0, span[1])
            .astype(np.int64)
        )
        transfers = [self._builder.transfer(transfer) for transfer, _ in moved]
        self._builder.add_transfers(thread, span[1], times.clip(span[1] - span[0]), transfers, times)

    def read_transfers(self, body: memoryview, thread: int, span: tuple[int, int], regions: Ints) -> None:
        """Those of a tree that did not fit, which have no paths."""
        rows = _varints(body[blocks.TREE.size :], 4 * blocks.TREE.unpack_from(body)[-1]).reshape(-1, 4)
        self._admit(0, rows[:, 3].sum(dtype=float))
        moved = []
        for number, counted, logged, ticks in rows.tolist():
            source, target = (_region(key, regions) if key else NONE for key in (logged, counted))
            moved.append((Transfer(_kind(number), NONE, source, NONE, target), ticks))
        self._add_transfers(thread, span, [] if self._summary else moved)

    @staticmethod
    def _node(nodes: list[_Node], index: int, key: int, regions: Ints) -> _Node:
        if len(nodes) <= _C.ROOT_NODE:
            return _Node(None, NONE, False, NONE, False, 0, path=NONE)
        if index >= len(nodes):
            raise BadBlock
        parent = nodes[index]
        if key == _C.MORE_KEY:
            return _Node(parent, MORE_PATHS_INDEX, False, parent.caller, True, parent.depth)
        if parent.source:
            raise BadBlock
        if key >= _C.KEY_TRANSFER:
            source, kind = divmod(key - _C.KEY_TRANSFER, 1 << _C.TRANSFER_BITS)
            if source >= len(nodes):
                raise BadBlock
            return _Node(parent, PROBE_INDEX, True, NONE, False, 1, source=nodes[source], kind=_kind(kind))
        region, logged = _region(key, regions), bool(key & _C.KEY_LOGGED)
        return _Node(
            parent, region, logged, region if logged else parent.caller, parent.flat, parent.depth + 1
        )

    def _path(self, wanted: _Node) -> int:
        chain, above = [], wanted
        while above.path is None and above.parent:
            chain.append(above)
            above = above.parent
        path = NONE if above.path is None else above.path
        for node in reversed(chain):
            if above.flat:
                pass
            elif node.logged and not self._summary:
                path = node.logged_path = self._builder.path(above.logged_path, node.region)
            else:
                path, node.logged_path = self._builder.path(path, node.region), above.logged_path
            node.path, above = path, node
        self._flattened |= wanted.flat
        return path

    def _ticks_between(self, start: tuple[int, int], end: int) -> int:
        return max(0, end - start[0] - self._clock.excess(start, self._clock.moment(end)))

    def slow_calls(self, stream: int, ticks: int) -> tuple[int, list[int]]:
        """The counted calls that have long been open as a thread ends: their starts in ticks, and regions."""
        tree, regions = self._trees.get(stream), []
        if not tree or self._summary or tree.current >= len(tree.nodes):
            return ticks, []
        node = tree.nodes[tree.current]
        is_slow = (
            self._ticks_between(self._clock.moment(tree.since), ticks) * self._clock.tick_ns >= SLOW_CALL
        )
        while is_slow and node.parent and not node.logged:
            regions += [node.region] * (node.region != MORE_PATHS_INDEX)
            if node.flat:
                break
            node = node.parent
        return tree.since, regions[::-1]

    def end(self, stream: int, ticks: int, in_order: bool) -> None:
        tree = self._trees.pop(stream, None)
        if not tree or not self._summary:
            return
        if _C.ROOT_NODE < tree.current < len(tree.nodes):
            since = tree.charged if tree.charged[0] == tree.since else self._clock.moment(tree.since)
            owed = self._ticks_between(since, ticks)
            self._admit(0, owed)
            tree.figures[1, tree.current] += owed
            self._builder.note(NEVER_RETURNED, 0 if in_order else tree.nodes[tree.current].depth)
        used = [
            index for index in np.flatnonzero(tree.figures.any(axis=0)).tolist() if tree.nodes[index].parent
        ]
        if used:
            names = np.array([(self._path(tree.nodes[index]), tree.nodes[index].region) for index in used])
            self._totals.setdefault(tree.thread, []).append(np.vstack([names.T, tree.figures[:, used]]))

    def read_spilled(self, body: memoryview, thread: int, end: int, regions: Ints) -> None:
        """Totals of functions, whose threads and paths are unknown."""
        rows = int.from_bytes(body[:8], sys.byteorder)
        numbers, counted, _, ticks = _varints(body[8:], 4 * rows).reshape(-1, 4).T
        self._admit(counted.sum(dtype=float), ticks.sum(dtype=float))
        named = np.where(numbers < len(regions), regions[numbers % len(regions)], NONE)
        named[named == NONE] = UNKNOWN_INDEX
        paths = np.full(rows, self._builder.path(NONE, MORE_PATHS_INDEX))
        if self._summary:
            self._totals.setdefault(thread, []).append(np.array([paths, named, counted, ticks]))
            self._flattened = True
        else:
            columns = np.array([paths, named, np.full(rows, NONE), counted])
            self._builder.add_counts(thread, (0, end), *columns[:, counted > 0])
        self._builder.note(notices.SPILLED, int(counted.sum()))

    def read_resumed(self, body: memoryview, regions: Ints) -> None:
        numbers, counts = _varints(body[8:], 2 * int.from_bytes(body[:8], sys.byteorder)).reshape(-1, 2).T
        self._admit(counts.sum(dtype=float), 0)
        for number, count in zip(numbers.tolist(), counts.tolist(), strict=True):
            if number < len(regions) and regions[number] != NONE:
                self._builder.resumptions[int(regions[number])] += count

    def finish(self) -> None:
        tick_ns = self._clock.tick_ns
        try:
            for stream, tree in list(self._trees.items()):
                self.end(stream, tree.seen, in_order=False)
            self._admit(0, self._ticks * max(0, tick_ns - 1))
        except BadBlock:
            raise DamagedError(
                "the spool is damaged: its times do not fit in 64 bits. Record again."
            ) from None
        for thread, parts in self._totals.items():
            paths, regions, calls, own = sum_by_key(np.hstack(parts), keys=2)
            self._builder.add_call_totals(thread, paths, regions, calls, np.rint(own * tick_ns))
        self._builder.note(notices.FLAT_SUMMARY, self._summary and self._flattened)
