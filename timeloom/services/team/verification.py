"""Whether a file is a whole trace of ours."""

from pathlib import Path

from timeloom.formats.base.errors import DamagedError, TimeloomError
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.verification import verify_columns
from timeloom.services.catalogue.entries import Entry, read_entry


def verified_entry(path: Path, name: str) -> Entry:
    """What the catalogue keeps of it, once all of it has been read. An error calls the file `name`."""
    try:
        with Trace(path) as trace:
            verify_columns(trace.store)
            for table in ("threads", "index", "paths", "stacks", "link_index"):
                getattr(trace, table)  # Each is checked as it is loaded.
        return read_entry(path)
    except TimeloomError as error:
        raise type(error)(str(error).replace(str(path), name)) from error
    except (LookupError, ValueError, ArithmeticError, MemoryError) as error:
        raise DamagedError(f"{name} is damaged: its tables contradict each other. Record anew.") from error
