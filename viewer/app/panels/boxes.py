"""Where a flame graph's boxes go."""

import heapq
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from timeloom.analysis.branches import Children

MOST_BOXES = 3000
NARROWEST = 1 / 500  # Of the focus.

# Makes a box from its node, its parent's box, and its left edge and width as fractions. Gives its number.
Add = Callable[[int, int, float, float], int]


def lay_out(
    children: Children,
    sizes: NDArray[Any],
    name: Callable[[int], str],
    focus: int,
    box: int,
    whole: float,
    add: Add,
) -> list[str]:
    """Adds all below the node `focus`, whose `box` fills the width and stands for `whole`. Returns notes."""
    pending, added = [(-1.0, focus, box, 0.0)] if whole else [], 0
    while pending and added < MOST_BOXES:  # Widest first, so a cut takes the thinnest.
        _, node, box, left = heapq.heappop(pending)
        nodes = children(node)
        for child in sorted(nodes[sizes[nodes] >= whole * NARROWEST].tolist(), key=name):
            width = float(sizes[child]) / whole
            heapq.heappush(pending, (-width, child, add(child, box, left, width), left))
            left, added = left + width, added + 1
    cut = any(children(node).size for _, node, _, _ in pending)
    return [f"Only the widest {MOST_BOXES:,} boxes are shown. Click one to see more below it."] * cut
