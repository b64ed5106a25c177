"""Where a row has something to show: the levels of a flame chart in a window, and the peak of a curve."""

from typing import Any

import numpy as np

from timeloom.viewer.timeline.raster import Window
from timeloom.viewer.timeline.rows.flame import SAMPLED
from timeloom.viewer.timeline.rows.kind import RowKind, Viewport

_COLUMNS = 256
_DEEPEST = 256
_STRAY = 0.02  # A level of samples that fills less of the row's busy columns needs no space.
_TRUNK = 0.9  # A level in which one function fills this share of them says little.


def flame_levels(kind: RowKind, key: int, start: int, end: int, metric: str | None) -> tuple[int, int]:
    """How many of the first levels hold one function throughout, and how many levels there are to show."""
    window = Window(start, end, _COLUMNS)
    drawing = kind.draw(Viewport(key, window, range(_DEEPEST), metric))
    boxes, cells, palette = drawing["boxes"], drawing["cells"], drawing["palette"]
    if not palette:
        return 0, 0
    filled = np.zeros((_DEEPEST, len(palette)))  # The columns of each entry in each level.
    widths = np.diff(boxes[:, :2].clip(start, end)).ravel() / window.step
    np.add.at(filled, (boxes[:, 2].astype(np.int64), boxes[:, 3].astype(np.int64)), widths)
    if cells.size:
        np.add.at(filled, (np.nonzero(cells)[0], cells[cells > 0] - 1), 1)
    busy, logged = filled.sum(axis=1).max(), np.array([style != SAMPLED for _, style, *_ in palette])
    needed = filled[:, logged].any(axis=1) | (filled.sum(axis=1) > _STRAY * busy)
    trunk = np.append(filled.max(axis=1) >= _TRUNK * busy, False).argmin()
    return int(trunk), int(np.flatnonzero(needed).max(initial=-1)) + 1


def peak(kind: RowKind, key: int) -> dict[str, Any]:
    """When a level first was at its highest; or the thousandth of the run in which a rate was."""
    start, end = 0, max(kind.trace.duration, 1)
    while True:
        window = Window(start, end, min(1000, end - start))
        drawing = kind.draw(Viewport(key, window, range(0), None))
        values = drawing.get("high", drawing["values"])
        if np.isnan(values).all():
            return {"time": None}
        column = int(np.nanargmax(values))
        if drawing["rate"] or window.step <= 1:
            return {"time": int(start + (column + 0.5) * window.step)}
        # A column's readings are bucketed, so one may belong to its neighbour.
        start, end = (
            max(int(start + (column - 1) * window.step), 0),
            min(int(start + (column + 2) * window.step), end),
        )
