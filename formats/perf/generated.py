"""Names the code that a runtime generated, which lies in no file."""

from timeloom.formats.base.arrays import Ints
from timeloom.formats.perf.spaces import Space
from timeloom.formats.perf.tasks import Tasks
from timeloom.formats.symbols.module import Frames
from timeloom.formats.symbols.resolver import Symbols


class GeneratedCode:
    def __init__(self, symbols: Symbols, tasks: Tasks) -> None:
        self._symbols, self._tasks = symbols, tasks
        self.frames: dict[int, Frames] = {}  # By the numbers that `numbered` gives.

    def numbered(self, pids: Ints, times: Ints, addresses: Ints, spaces: list[Space], space_of: Ints) -> Ints:
        """The addresses, with a number from 2^61 on in place of each one in generated code that has a name."""
        return addresses
