"""The lines of a callgrind or cachegrind file, summed into one graph for each thread."""

import re
from collections import Counter

import msgspec

from timeloom.formats.foreign.callgrind.graph import Graph, add_costs, sum_known
from timeloom.formats.foreign.reading.notices import CUT_SHORT, HEADING_LINES, ROUNDED, SKIPPED_LINES
from timeloom.formats.foreign.reading.regions import ORIGIN, Origin, region_from
from timeloom.formats.model import NONE, Notice, Region

UNDEFINED = Notice(
    "undefined_names", "Names that are used and never defined are shown by their number: {count}."
)
WRONG_TOTALS = Notice(
    "wrong_totals", "Parts whose costs do not add up to their `totals:` line: {count}.", missing=True
)

MOST_EVENTS = 1000

_TABLES = (
    dict.fromkeys(("ob", "cob"), "objects")
    | dict.fromkeys(("fl", "fi", "fe", "cfl", "cfi", "cfe", "jfi", "frfi"), "files")
    | dict.fromkeys(("fn", "cfn", "jfn", "frfn"), "functions")
)
_KEYED = re.compile(r"([a-z]+)([=:])\s*(.*)")
_NUMBERED = re.compile(r"(\([0-9]+\))\s*(.*)")
_FRACTION = re.compile(r"-?[0-9]{1,18}\.[0-9]*(e[-+]?[0-9]{1,2})?")
_COST_STARTS = frozenset("0123456789+-*")

Node = tuple[str, str, str]  # Object, file and function.


def _number(word: str) -> int:
    return int(word, 16) if "x" in word else int(word)


class Parser:
    """`feed` it each line and then `finish`."""

    def __init__(self) -> None:
        self.header: dict[str, str] = {}  # The latest value of each key.
        self.descriptions: dict[str, str] = {}
        self.long_names: dict[str, str] = {}
        self.comments: list[str] = []  # Those above the first `events:`.
        self.events: dict[str, int] = {}
        self.nodes: dict[Node, int] = {}
        self.defined: set[int] = set()  # The nodes that have an `fn=`.
        self.noted: dict[int, Region] = {}  # The regions of nodes, where an export states them.
        self.graphs: dict[tuple[int, int], Graph] = {}  # By pid and thread.
        self.notices: Counter[Notice] = Counter()
        self._names: dict[tuple[str, str], str] = {}
        self._columns: list[int] = []  # The events of this part.
        self._in_order = True
        self._kinds, self._position = ["line"], [0]
        self._graph: Graph | None = None
        self._sums: list[int] = []
        self._closed = False  # Whether the part's last line has been seen.
        self._object = self._function_file = self._file = ""
        self._file_is_fresh = False  # No cost has come since `fi=`.
        self._node = NONE
        self._callee: dict[str, str] = {}
        self._last_callee = NONE
        self._calls: int | None = None  # The next cost line is that of so many calls.
        self._true_calls: int | None = None
        self._jumping = False
        self._held = ""

    @property
    def by_callgrind(self) -> bool:
        return self.header.get("creator", "").startswith("callgrind-")

    @property
    def by_timeloom(self) -> bool:
        return self.header.get("creator") == "timeloom"

    def feed(self, line: str) -> None:
        """Each line waits for the next, as the last of a file that is cut short may be half a number."""
        if line := line.strip():
            self._take(self._held)
            self._held = line

    def finish(self) -> None:
        by_cachegrind = "I1 cache" in self.descriptions and "creator" not in self.header
        has_ending = self.by_callgrind or self.by_timeloom or by_cachegrind
        if not has_ending or self._closed or self._held.startswith(("totals:", "summary:")):
            self._take(self._held)
        if self._calls is not None or (has_ending and not self._closed):
            self.notices[CUT_SHORT] = 1

    def _take(self, line: str) -> None:
        try:
            if not line:
                return
            if line[0] in _COST_STARTS:
                self._cost(line.split())
            elif line[0] == "#":
                self._comment(line)
            elif not (keyed := _KEYED.match(line)):
                raise ValueError
            elif keyed[2] == ":":
                self._heading(keyed[1], keyed[3])
            else:
                self._specification(keyed[1], keyed[3])
        except (ValueError, msgspec.DecodeError):
            self.notices[SKIPPED_LINES if self.events else HEADING_LINES] += 1

    def _comment(self, line: str) -> None:
        if not self.events:
            self.comments.append(line[1:].strip())
        elif self.by_timeloom:
            match line.split():
                case ["#", word, *_] if word == ORIGIN:
                    self._note_region(line.partition(ORIGIN)[2])
                case ["#", "calls", count]:
                    self._true_calls = max(NONE, int(count))
                case ["#", "event", event, "unknown"]:
                    self._current().unpriced.add((self._node, self._last_callee, int(event)))
                case ["#", "event", event, "calls", calls, "inclusive", cost] if self._node != NONE:
                    self._current().stated[self._node, int(event)] = max(NONE, int(calls)), int(cost)

    def _note_region(self, note: str) -> None:
        name, origin = msgspec.json.decode(note, type=tuple[str, Origin])
        if region := region_from(name, origin):
            self.noted[self._node] = region

    def _heading(self, key: str, value: str) -> None:
        if key == "events":
            if not 0 < len(names := value.split()) <= MOST_EVENTS - len(self.events.keys() - set(names)):
                raise ValueError
            self._columns = [self.events.setdefault(name, len(self.events)) for name in names]
            self._in_order = self._columns == list(range(len(names)))
            self._sums, self._closed = [], False
        elif key == "positions":
            self._kinds = value.split() or ["line"]
            self._position = [0] * len(self._kinds)
        elif key == "event":
            name, _, long_name = value.partition(":")
            self.long_names[name.strip()] = long_name.strip()
        elif key == "desc":
            name, _, text = value.partition(":")
            self.descriptions[name] = text.strip()
        elif key == "totals":
            difference = [-cost for cost in self._sums]
            add_costs(difference, self._costs(value.split()))
            self.notices[WRONG_TOTALS] += any(difference)
            self._sums, self._closed = [], True
        elif key == "summary":
            # Its figures are often wrong. Cachegrind ends with it, and callgrind begins with it.
            self._closed = "creator" not in self.header
        elif key in ("pid", "thread"):
            if not 0 <= int(value) < 2**62:
                raise ValueError
            self.header[key], self._graph = value, None
        elif key in ("version", "creator", "cmd", "part"):
            self.header[key] = value
        else:
            raise ValueError

    def _name(self, table: str, text: str) -> str:
        if not (numbered := _NUMBERED.match(text)):
            return text
        key = table, numbered[1]
        if numbered[2]:
            self._names[key] = numbered[2]
        elif key not in self._names:
            self._names[key] = numbered[1]
            self.notices[UNDEFINED] += 1
        return self._names[key]

    def _index(self, *node: str) -> int:
        return self.nodes.setdefault((node[0], node[1], node[2]), len(self.nodes))

    def _specification(self, key: str, value: str) -> None:
        if key == "calls":
            self._call(value)
        elif key in ("jump", "jcnd"):
            self._jumping = True
        elif key in _TABLES:
            self._named(key, self._name(_TABLES[key], value))
        elif key != "rec":
            raise ValueError

    def _named(self, key: str, name: str) -> None:
        if key == "ob":
            self._object = name
        elif key in ("fl", "fi", "fe"):
            self._file, self._file_is_fresh = name, key == "fi"
            if key == "fl":
                self._function_file = name
        elif key == "fn":
            if self._file_is_fresh and not self.by_callgrind:  # Some write `fi=` for `fl=`.
                self._function_file = self._file
            self._file = self._function_file
            self._node = self._index(self._object, self._file, name)
            self.defined.add(self._node)
            self.notices[SKIPPED_LINES] += self._calls is not None
            self._callee, self._last_callee, self._calls = {}, NONE, None
        elif key[0] == "c":
            self._callee[_TABLES[key]] = name

    def _call(self, value: str) -> None:
        if "functions" in self._callee:
            named, self._callee = self._callee, {}
            where = named.get("objects", self._object), named.get("files", self._file)
            self._last_callee = self._index(*where, named["functions"])
        # Even if the count cannot be read, the next line must not pass for the caller's own cost.
        self._calls, true_calls, self._true_calls = NONE, self._true_calls, None
        count = _number("".join(value.split()[:1]))
        self._calls = max(NONE, count) if true_calls is None else true_calls

    def _current(self) -> Graph:
        if self._graph is None:
            pid = int(self.header.get("pid", 0))
            self._graph = self.graphs.setdefault((pid, int(self.header.get("thread", pid))), Graph())
        return self._graph

    def _odd_cost(self, word: str) -> int:
        if _FRACTION.fullmatch(word):
            self.notices[ROUNDED] += not float(word).is_integer()
            return round(float(word))
        return 0 if word == "." else _number(word)

    def _costs(self, words: list[str]) -> list[int]:
        try:
            costs = list(map(int, words))
        except ValueError:
            costs = list(map(self._odd_cost, words))
        if len(costs) > len(self._columns):
            raise ValueError
        if self._in_order:
            return costs
        moved = [0] * len(self.events)
        for event, cost in zip(self._columns, costs, strict=False):
            moved[event] += cost
        return moved

    def _cost(self, words: list[str]) -> None:
        calls, jumping = self._calls, self._jumping
        self._calls, self._jumping, self._file_is_fresh = None, False, False
        position = [
            last if word == "*" else last + _number(word) if word[0] in "+-" else _number(word)
            for word, last in zip(words, self._position, strict=False)
        ]
        if len(position) < len(self._kinds) or self._node == NONE or not self.events:
            raise ValueError
        words = words[len(position) :]
        # Callgrind counts from its last line of own cost, and other writers from the line before.
        if not (self.by_callgrind and (calls is not None or (jumping and not words))):
            self._position = position
        costs, graph = self._costs(words), self._current()
        if calls is not None:
            if self._last_callee == NONE:
                raise ValueError
            arc = self._node, self._last_callee
            graph.calls[arc] = sum_known(graph.calls[arc], calls)
            add_costs(graph.called[arc], costs)
        elif costs:
            address = position[0] % 2**64 if self._kinds[0] != "line" else 0
            line = position[-1] if self._kinds[-1] == "line" and 0 < position[-1] < 2**31 else 0
            add_costs(graph.own[self._node, address, self._file, line], costs)
            add_costs(self._sums, costs)
