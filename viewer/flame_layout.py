"""Where a flame graph's boxes go, for the viewer's panels and for the report."""

import heapq
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from numpy.typing import NDArray

from timeloom.analysis.branches import Children
from timeloom.formats.base.arrays import Ints
from timeloom.formats.model import NONE

MOST_BOXES = 3000
NARROWEST = 1 / 500  # Of the focus.
CUT_NOTE = f"Only the widest {MOST_BOXES:,} boxes are shown. Click one to see more below it."


class FlameBox(NamedTuple):
    """`parent` is a place among the boxes. `left` and `width` are fractions."""

    node: int
    parent: int
    depth: int
    left: float = 0
    width: float = 1


class FlameLayout(NamedTuple):
    boxes: list[FlameBox]  # The first stands for the total, and its node is NONE.
    focused: int  # The place of the deepest box that was given the whole width.
    cut: bool  # Whether a box that is wide enough was left out.


def flame_layout(
    children: Children,
    sizes: NDArray[Any],
    total: float,
    keys: Ints,
    name: Callable[[int], str],
    focus: Iterable[int] = (),
    most: int = MOST_BOXES,
    deepest: float = float("inf"),
) -> FlameLayout:
    """`sizes` and `keys` are by node, and `name` is by key. `focus` has the keys of a path from a root."""
    boxes = [FlameBox(NONE, NONE, 0)]
    for key in focus:
        nodes = children(boxes[-1].node)
        nodes = nodes[(keys[nodes] == key) & (sizes[nodes] > 0)]
        if not nodes.size:  # The nearest caller that has a cost takes its place.
            break
        boxes.append(FlameBox(int(nodes[0]), len(boxes) - 1, len(boxes)))
        total = float(sizes[nodes[0]])
    focused, cut = len(boxes) - 1, False
    pending: list[tuple[float, FlameBox]] = []
    while total > 0:
        box = boxes[-1]
        nodes, left = children(box.node), box.left
        for node in sorted(
            nodes[sizes[nodes] >= total * NARROWEST].tolist(), key=lambda n: name(int(keys[n]))
        ):
            width = float(sizes[node]) / total
            if box.depth < deepest:
                heapq.heappush(pending, (-width, FlameBox(node, len(boxes) - 1, box.depth + 1, left, width)))
            left, cut = left + width, cut or box.depth >= deepest
        if not pending or len(boxes) > focused + most:
            break
        boxes.append(heapq.heappop(pending)[1])  # The widest first, so that a cut takes the thinnest.
    return FlameLayout(boxes, focused, cut or bool(pending))
