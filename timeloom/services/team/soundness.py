"""Whether a file is a whole trace of ours."""

from pathlib import Path

import h5py

from timeloom.formats.base.errors import DamagedError, TimeloomError
from timeloom.formats.query.trace import Trace
from timeloom.services.catalogue.entries import Entry, read_entry

_STRETCH = 1 << 19  # Values read at a time.
_BEST_COMPRESSION = 1100  # Deflate cannot pack more bytes than this into one.


def _read_columns(trace: Trace) -> None:
    """A profile reads only summaries. Reading the rest makes HDF5 verify each chunk's checksum."""

    def read(name: str, column: object) -> None:
        if isinstance(column, h5py.Dataset):
            own = column.ndim == 1 and not column.is_virtual and not column.external
            fits = column.nbytes <= trace.store.bytes * _BEST_COMPRESSION
            trace.store.check(own and fits, f"{name} is not a column")
            for first in range(0, column.size, _STRETCH):
                column[first : first + _STRETCH]

    try:
        with h5py.File(trace.path, "r", locking=False) as file:
            file.visititems(read)
    except (OSError, RuntimeError, KeyError, ValueError, TypeError) as error:
        raise trace.store.damaged("one of its tables cannot be read") from error


def sound_entry(path: Path, name: str) -> Entry:
    """What the catalogue keeps of it, once all of it has been read. An error calls the file `name`."""
    try:
        with Trace(path) as trace:
            _read_columns(trace)
            for table in ("threads", "index", "paths", "stacks", "link_index"):
                getattr(trace, table)  # Each is checked as it is loaded.
        return read_entry(path)
    except TimeloomError as error:
        raise type(error)(str(error).replace(str(path), name)) from error
    except (LookupError, ValueError, ArithmeticError, MemoryError) as error:
        raise DamagedError(f"{name} is damaged: its tables contradict each other. Record anew.") from error
