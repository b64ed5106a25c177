"""The folder, of a bounded size, in which an agent keeps traces until a server has them."""

import json
import os
import re
import secrets
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.locking import locked_by_another
from timeloom.formats.base.units import format_size
from timeloom.workflows.record.size_limit import SMALLEST

_OURS = re.compile(r"[\w+.-]+-\d{8}-\d{6}-[0-9a-f]{8}\.h5")
_SHARE = 4  # One sample may take a quarter of the folder.


def default_folder() -> Path:
    """It has the host's name, as nodes often share a home."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "timeloom", f"agent-{os.uname().nodename}")


def _labels_of(trace: Path) -> Path:
    return trace.with_suffix(".labels")


class Outbox:
    """It touches only files that an agent has made."""

    def __init__(self, folder: Path, limit: int, say: Callable[[str], None]) -> None:
        self.folder, self.largest = folder.absolute(), limit // _SHARE
        self._limit, self._say, self._lock = limit, say, threading.Lock()
        self._scratch = self.folder / ".sampling"
        if self.largest < SMALLEST:
            raise TimeloomError(
                f"--keep is too small for a trace. Give at least {format_size(_SHARE * SMALLEST)}."
            )
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            self._claim = os.open(folder / ".agent", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        except OSError as error:
            raise TimeloomError(f"cannot use {folder}: {error.strerror}. Pass another --folder.") from None
        if locked_by_another(self._claim):
            self.close()
            raise TimeloomError(f"another agent uses {folder}. Stop it, or pass another --folder.")
        shutil.rmtree(self._scratch, ignore_errors=True)

    def close(self) -> None:
        os.close(self._claim)

    def _sizes(self) -> dict[Path, int]:
        found = []
        for trace in self.folder.glob("*.h5"):
            with suppress(OSError):
                if _OURS.fullmatch(trace.name):
                    status = trace.stat()
                    size = status.st_size + _labels_of(trace).stat().st_size
                    found.append((status.st_mtime_ns, trace, size))
        return {trace: size for _, trace, size in sorted(found)}

    def traces(self) -> list[Path]:
        """The oldest first."""
        return list(self._sizes())

    def labels(self, trace: Path) -> dict[str, str]:
        with suppress(OSError, ValueError, AttributeError):
            return {name: str(value) for name, value in json.loads(_labels_of(trace).read_text()).items()}
        return {}

    def remove(self, trace: Path) -> None:
        with self._lock:
            trace.unlink(missing_ok=True)
            _labels_of(trace).unlink(missing_ok=True)

    @contextmanager
    def reserved(self) -> Iterator[Path]:
        """A name to record under, with `largest` bytes free. The oldest traces make way."""
        sizes = self._sizes()
        while sum(sizes.values()) + self.largest > self._limit:
            del sizes[oldest := next(iter(sizes))]
            self.remove(oldest)
            self._say(f"warning: dropped {oldest.name}, as the folder is full. Raise --keep to keep more.")
        self._scratch.mkdir(0o700, parents=True)
        try:
            yield self._scratch / "sample.h5"
        finally:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def name_for(self, program: str) -> Path:
        stem = re.sub(r"[^\w+.-]+", "_", program, flags=re.ASCII)[:48].strip(".-") or "process"
        return self.folder / f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}.h5"

    def add(self, made: Path, trace: Path, labels: Mapping[str, str]) -> None:
        with self._lock:
            _labels_of(trace).write_text(json.dumps(labels))
            made.rename(trace)
