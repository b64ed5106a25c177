"""What a section is made of. Each block is drawn by the macro of its name in templates/blocks.html."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from timeloom.analysis.findings import Finding, clipped, named
from timeloom.formats.base.units import counted, format_value
from timeloom.formats.model import Region
from timeloom.viewer.timeline.labels import label

UNKNOWN = "–"
LEVEL = 17  # Pixels.
_LETTERS = 190  # As many as could fit across a chart.
_MOST_NOTES = 20


@dataclass(frozen=True)
class Cell:
    text: str
    kind: str = ""  # Classes of the style sheet.
    title: str = ""
    share: float | None = None  # The length of its bar.
    colour: int | None = None
    depth: int = 0
    bars: Sequence[float] = ()  # A histogram, with heights up to 1.


@dataclass(frozen=True)
class Box:
    """`left` and `width` are fractions of the chart."""

    left: float
    width: float
    level: int
    colour: int
    name: str
    detail: str
    kind: str = ""

    @property
    def label(self) -> str:
        letters = int(self.width * _LETTERS)
        return self.name[:letters] if letters >= 5 and self.kind != "thin" else ""


class Block:
    @property
    def macro(self) -> str:
        return type(self).__name__.lower()


@dataclass(frozen=True)
class Heading(Block):
    text: str
    basis: str = ""


@dataclass(frozen=True)
class Note(Block):
    text: str
    kind: str = "note"


@dataclass(frozen=True)
class Table(Block):
    titles: Sequence[str]
    rows: Sequence[Sequence[Cell]]


@dataclass(frozen=True)
class Facts(Block):
    pairs: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Chart(Block):
    about: str  # For screen readers.
    boxes: Sequence[Box] = ()
    points: Sequence[tuple[float, float]] = ()  # Of a curve, as fractions from the bottom left.

    @property
    def height(self) -> int:
        return 64 if self.points else LEVEL * (1 + max((box.level for box in self.boxes), default=0))


@dataclass(frozen=True)
class Timeline(Block):
    """Charts on one time axis, each with a title and a remark."""

    ticks: Sequence[tuple[float, str]]
    charts: Sequence[tuple[str, str, Chart]]


@dataclass(frozen=True)
class Written(Block):
    """What a user's template gave. It is markup already."""

    markup: str


@dataclass
class Section:
    """`absent` says why the input cannot fill it."""

    anchor: str
    title: str
    blocks: list[Block] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    absent: str = ""


def text(value: str | None, kind: str = "") -> Cell:
    return Cell(clipped(value) if value else UNKNOWN, kind)


def figure(value: float | None, unit: str = "count", total: float = 0) -> Cell:
    """With a total, it has a bar."""
    if value is None:
        return Cell(UNKNOWN, "number faint")
    return Cell(format_value(value, unit), "number", share=min(max(value / total, 0), 1) if total else None)


def share(value: float | None, total: float) -> Cell:
    return Cell(UNKNOWN if value is None or not total else f"{value / total:.1%}", "number")


def function(region: Region, mark: str = "", depth: int = 0) -> Cell:
    short = named(region.name)
    title = "" if short == region.name else clipped(region.name, 400)
    return Cell(short + mark, "name", title, colour=label(region)[1], depth=depth)


def left_out(shown: int, count: int, noun: str, command: str) -> list[Block]:
    if shown >= count:
        return []
    return [Note(f"Not shown: {counted(count - shown, noun)}. See timeloom {command}.")]


def warnings(sentences: Sequence[str], command: str) -> list[Block]:
    sentences = list(dict.fromkeys(sentences))
    notes = [Note(clipped(sentence, 600), "warning") for sentence in sentences[:_MOST_NOTES]]
    return [*notes, *left_out(len(notes), len(sentences), "other warning", command)]
