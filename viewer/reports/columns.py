"""Plain tables whose columns line up."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from timeloom.formats.base.names import printable
from timeloom.formats.base.units import format_value
from timeloom.formats.model import NONE

UNKNOWN = "-"
_GAP = "  "


@dataclass(frozen=True)
class Column:
    """Neighbours with the same `group` share a heading above their titles."""

    title: str
    cells: Sequence[str]
    group: str = ""
    left: bool = False


def figures(values: Iterable[float | None], unit: str = "count") -> list[str]:
    return [UNKNOWN if value is None else format_value(value, unit) for value in values]


def shares(values: Iterable[float | None], total: float) -> list[str]:
    return [UNKNOWN if value is None or not total else f"{100 * value / total:.1f}%" for value in values]


def indented(parents: dict[int, int]) -> dict[int, str]:
    """Depth first, each node's leading lines, two characters a level. Siblings keep their order."""
    children, lines = defaultdict(list), {}
    for node, parent in parents.items():
        children[parent].append(node)
    pending = [(node, "", "") for node in reversed(children[NONE])]
    while pending:
        node, lines[node], below = pending.pop()
        for child in reversed(children[node]):
            last = child == children[node][-1]
            pending.append((child, below + ("└ " if last else "├ "), below + ("  " if last else "│ ")))
    return lines


def aligned(columns: Sequence[Column]) -> Iterator[str]:
    texts = [[printable(cell) for cell in (column.title, *column.cells)] for column in columns]
    widths = [max(map(len, cells)) for cells in texts]
    headings, first = [], 0
    for index, column in enumerate(columns, 1):
        if index == len(columns) or columns[index].group != column.group:
            span = sum(widths[first:index]) + len(_GAP) * (index - first - 1)
            heading = f" {printable(column.group)} " if column.group else ""
            widths[first] += max(0, len(heading) - span)
            headings.append(heading.center(span, "-" if heading else " "))
            first = index
    if any(column.group for column in columns):
        yield _GAP.join(headings).rstrip()
    for cells in zip(*texts, strict=True):
        padded = (
            cell.ljust(width) if column.left else cell.rjust(width)
            for cell, width, column in zip(cells, widths, columns, strict=True)
        )
        yield _GAP.join(padded).rstrip()
