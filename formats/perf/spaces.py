"""What code each process had at each address, over time."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from sortedcontainers import SortedDict

ANONYMOUS = "[anonymous]"  # The path of code that is in no file.


@dataclass(frozen=True, slots=True)
class Mapping:
    start: int
    end: int
    offset: int
    path: str
    build_id: str = ""


class Space:
    """Mappings that do not overlap."""

    def __init__(self, source: "Space | None" = None) -> None:
        self._by_start: SortedDict[int, Mapping] = source._by_start.copy() if source else SortedDict()
        self.has_anonymous: bool = source.has_anonymous if source else False

    def __iter__(self) -> Iterator[Mapping]:
        return iter(self._by_start.values())

    def find(self, address: int) -> Mapping | None:
        index = self._by_start.bisect_right(address)
        mapping = self._by_start.peekitem(index - 1)[1] if index else None
        return mapping if mapping and address < mapping.end else None

    def overlapping(self, new: Mapping) -> list[Mapping]:
        inside = [self._by_start[start] for start in self._by_start.irange(new.start + 1, new.end - 1)]
        return [first, *inside] if (first := self.find(new.start)) else inside

    def add(self, new: Mapping) -> None:
        for old in self.overlapping(new):
            del self._by_start[old.start]
            if old.start < new.start:
                self._by_start[old.start] = replace(old, end=new.start)
            if old.end > new.end:
                self._by_start[new.end] = replace(old, start=new.end, offset=old.offset + new.end - old.start)
        self._by_start[new.start] = new
        self.has_anonymous |= new.path == ANONYMOUS


@dataclass(slots=True)
class History:
    """`spaces[i]` holds from `times[i]` on. A new one begins only when an address changes its meaning."""

    times: list[int] = field(default_factory=lambda: [-(1 << 63)])
    spaces: list[Space] = field(default_factory=lambda: [Space()])

    def begin(self, time: int, source: Space | None = None) -> None:
        self.times.append(max(time, self.times[-1]))
        self.spaces.append(Space(source))

    def map(self, time: int, new: Mapping) -> None:
        def meaning(mapping: Mapping) -> tuple[str, str, int]:
            return mapping.path, mapping.build_id, mapping.start - mapping.offset

        if any(meaning(old) != meaning(new) for old in self.spaces[-1].overlapping(new)):
            self.begin(time, self.spaces[-1])
        self.spaces[-1].add(new)

    def forget_past(self) -> None:
        del self.times[1:], self.spaces[:-1]
