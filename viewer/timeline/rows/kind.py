"""What every kind of timeline row provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from timeloom.formats.query.trace import Trace
from timeloom.viewer.timeline.raster import Window


@dataclass(frozen=True, slots=True)
class Row:
    """A strip of the timeline. `key` tells it from the other rows of its kind."""

    key: int
    thread: int
    levels: int  # Its full height, in lines of text.
    usual: int  # The levels that are shown until the user asks for all.
    title: str = ""  # Empty for the row that stands for the thread itself.
    states: bool = False  # Whether it begins with a strip of the thread's states.
    asked: bool = False  # Whether it is a curve that the program asked for, which shows from the start.


@dataclass(frozen=True, slots=True)
class Viewport:
    """The part of one row that is asked for."""

    key: int
    window: Window
    levels: range
    metric: str | None
    by_kind: bool = False  # Whether colours stand for kinds of time, and not for functions.


class RowKind(ABC):
    """One instance serves all tabs that show a trace, from several threads at once."""

    painter: ClassVar[str]  # The module in app/static/painters that paints what `draw` returns.

    def __init__(self, trace: Trace) -> None:
        self.trace = trace

    @abstractmethod
    def rows(self) -> list[Row]:
        """Every row of this kind in the trace."""

    @abstractmethod
    def draw(self, viewport: Viewport) -> dict[str, Any]:
        """Arrays and plain values for the painter. Their size follows the viewport, not the trace."""

    def describe(self, viewport: Viewport, target: dict[str, Any]) -> dict[str, Any]:
        """What the drawing leaves out about a `target` that the painter found under the pointer."""
        return {}
