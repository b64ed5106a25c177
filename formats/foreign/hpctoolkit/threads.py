"""The *.metric-db files beside an experiment.xml, each with the values of one thread."""

import re
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from timeloom.formats.base.arrays import Ints

Floats = NDArray[np.float64]

_NAME = re.compile(r"-([0-9]{1,9})-([0-9]{1,9})-([0-9a-f]+)-([0-9]{1,9})-[0-9]+\.metric-db$")
_MAGIC = b"HPCPROF-metricdb"
_HEADER = struct.Struct(">24sII")  # Then a row of doubles for each node, from node 1.


@dataclass(frozen=True)
class ThreadFile:
    path: Path
    rank: int
    thread: int
    host: str
    pid: int

    def values(self, column: int, nodes: Ints) -> Floats | None:
        """None if the file is damaged, or belongs to another tree."""
        try:
            with self.path.open("rb") as file:
                magic, rows, columns = _HEADER.unpack(file.read(_HEADER.size))
                if not magic.startswith(_MAGIC) or not 0 <= column < columns:
                    return None
                if _HEADER.size + 8 * rows * columns > self.path.stat().st_size:
                    return None
                table = np.memmap(file, ">f8", "r", _HEADER.size, (rows, columns))
        except (OSError, ValueError, struct.error):
            return None
        values, known = np.zeros(nodes.size), (nodes >= 1) & (nodes <= rows)
        values[known] = table[nodes[known] - 1, column]
        return values if np.all((values >= 0) & (values < 1e30)) else None


def thread_files(experiment: Path) -> list[ThreadFile]:
    return [
        ThreadFile(path, int(found[1]), int(found[2]), found[3], int(found[4]))
        for path in sorted(experiment.parent.glob("*.metric-db"))
        if (found := _NAME.search(path.name)) and path.is_file()
    ]


def add_up_to(files: list[ThreadFile], column: int, nodes: Ints, sums: Floats) -> bool:
    """Whether the files hold, node by node, what the XML gives with six digits."""
    total = np.zeros(nodes.size)
    for file in files:
        values = file.values(column, nodes)
        if values is None:
            return False
        total += values
    return bool(np.allclose(total, sums, rtol=1e-5, atol=0))
