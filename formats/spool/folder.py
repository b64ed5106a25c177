"""A spool's files, and the header that describes its run. Importing this loads no array library."""

import json
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from timeloom.formats.base.errors import DamagedError, TimeloomError
from timeloom.formats.base.locking import locked_by_another
from timeloom.formats.base.scratch import unlink_from_outside
from timeloom.formats.base.text import shell_words
from timeloom.formats.model import Notice
from timeloom.formats.run import Run
from timeloom.formats.spool.checked_json import checked, with_checksum
from timeloom.formats.store.version1 import upgraded_run
from timeloom.formats.symbols import copies

SPOOL_VERSION = 2
SUFFIX = ".spool"
LONGEST_RUN = 1 << 58  # In ns, about nine years. A later time is damage, and sums of such would overflow.

_FORMAT = "timeloom spool"
_FIRST_HEADER = ".run.json.part"
_PASSING = re.compile(r"\w+(\.next|(\.[0-9]+){3})")
_RECOVERED = "user.timeloom.recovered"
_HEADER_SPACE = 8192  # Kept spare, so that the end of a run can be written down on a full disk.
_PAUSES = (0.001, 0.01, 0.1)  # In seconds, before each new look at a header that seems damaged.


@dataclass(slots=True)
class Header:
    """What the recorder knows about a run."""

    run: Run
    origin: int  # CLOCK_MONOTONIC at time 0 of the trace, in ns.
    instrumented: bool
    sampled: bool
    notices: list[tuple[Notice, int]] = field(default_factory=list)
    finished: bool = False  # Whether the recorder lived to the end.
    summarized: bool = False  # Whether calls were summed by path in place of being logged.
    probed: bool = False  # Whether uprobes were set.
    clock_offset: int = 0  # How far a time namespace put the recorder's clock ahead of the kernel's.
    pid: int = 0  # Of the program that the recorder started, if any.
    last: int = 0  # The ns that a flight recorder is to keep, or 0.

    @property
    def kernel_origin(self) -> int:
        """`origin` on the clock of perf events."""
        return self.origin - self.clock_offset


def _is_valid(header: Header) -> bool:
    """JSON can hold a number of any size."""
    run = header.run
    counts = [
        header.origin,
        header.kernel_origin,
        header.pid,
        header.last,
        *(count for _, count in header.notices),
    ]
    counts += [abs(value) for value in asdict(run).values() if isinstance(value, int)]
    counts += [each.value for each in run.counts.values()]
    return (
        all(0 <= count < 1 << 62 for count in counts)
        and all(abs(ns) < 1e12 for ns in run.call_costs.values())
        and all(0 <= each.coverage <= 1 for each in run.counts.values())
    )


@dataclass(frozen=True, slots=True)
class Spool:
    """The folder `FILE.spool`."""

    folder: Path
    hidden_for: Path | None = None  # Its trace, if it lies elsewhere than beside that. See places.py.

    @classmethod
    def beside(cls, output: Path) -> "Spool":
        return cls(output.with_name(output.name + SUFFIX))

    @property
    def output(self) -> Path:
        """The trace that it is to become."""
        return self.hidden_for or self.folder.with_suffix("")

    @property
    def name(self) -> Path:
        """What the user calls it."""
        return self.beside(self.hidden_for).folder if self.hidden_for else self.folder

    def recover_command(self, *options: str) -> str:
        return shell_words(["timeloom", "recover", self.name, *options])

    @property
    def header(self) -> Path:
        return self.folder / "run.json"

    @property
    def events(self) -> Path:
        return self.folder / "events"

    @property
    def samples(self) -> Path:
        return self.folder / "samples"

    @property
    def uprobes(self) -> Path:
        return self.folder / "uprobes"

    @property
    def commands(self) -> Path:
        return self.folder / "commands"

    @property
    def code(self) -> Path:
        return self.folder / "code"

    @property
    def files(self) -> list[Path]:
        """Those that a recorder writes. The header is first."""
        return [self.header, self.events, self.samples, self.uprobes, self.commands, self.code]

    @property
    def passing_files(self) -> list[Path]:
        """A flight recorder's segments, and the files that it is about to rename."""
        names = (f"{path.name}.*" for path in (self.events, self.samples, self.commands))
        return [path for name in names for path in self.folder.glob(name) if _PASSING.fullmatch(path.name)]

    @property
    def trace(self) -> Path:
        """Where `record` builds the trace, so that a killed builder leaves nothing outside the spool."""
        return self.folder / "trace.h5"

    def write_header(self, header: Header) -> None:
        text = with_checksum({"format": _FORMAT, "version": SPOOL_VERSION, **asdict(header)})
        # The first one appears whole or not at all. Later ones go in its place, which needs no more space.
        path = self.header if self.header.exists() else self.folder / _FIRST_HEADER
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(text.ljust(os.fstat(file.fileno()).st_size or len(text) + _HEADER_SPACE))
        if path != self.header:
            path.rename(self.header)

    def is_bare(self) -> bool:
        """Whether it is what a recorder leaves before it writes the header, or after it removes it."""
        own = {*(path.name for path in self.files[1:] + self.passing_files), _FIRST_HEADER, copies.FOLDER}
        return self.folder.suffix == SUFFIX and self.folder.is_dir() and own >= set(os.listdir(self.folder))

    def read_header(self) -> Header:
        if not self.header.is_file():
            if self.is_bare():
                raise TimeloomError(
                    f"{self.folder} has no {self.header.name}, so there is nothing to recover: its recorder"
                    " died before the program started, or after the trace was written. Delete it."
                )
            problem = "is not a spool" if self.folder.exists() else "does not exist"
            raise TimeloomError(f"{self.folder} {problem}. Name the FILE{SUFFIX} folder that `record` left.")
        for pause in _PAUSES:  # The recorder may be halfway through rewriting it.
            with suppress(DamagedError):
                return self._parse_header()
            time.sleep(pause)
        return self._parse_header()

    def _parse_header(self) -> Header:
        import msgspec

        try:
            fields = json.loads(self.header.read_bytes())
            if fields["format"] != _FORMAT or type(version := fields["version"]) is not int:
                raise ValueError
            if version > SPOOL_VERSION:
                raise TimeloomError(
                    f"{self.folder} is a spool of version {version}, from a newer timeloom, and this one"
                    f" reads up to version {SPOOL_VERSION}. Upgrade timeloom, or use the one that made it."
                )
            header = msgspec.convert(checked(fields), Header)
            if version < 1 or not _is_valid(header):
                raise ValueError
            return replace(header, run=upgraded_run(header.run)) if version == 1 else header
        except (ValueError, KeyError, TypeError, RecursionError, OverflowError, msgspec.ValidationError):
            raise DamagedError(
                f"{self.header} is damaged, so nothing can be recovered. Record again."
            ) from None

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other recorders and `recover` away."""
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            if locked_by_another(descriptor):
                raise TimeloomError(f"{self.name} is in use by another timeloom. Let that one end.")
            yield
        finally:
            os.close(descriptor)

    def mark_recovered(self) -> None:
        """Its files stay as they are. A file system that cannot hold the mark only keeps a spool too long."""
        with suppress(OSError):
            os.setxattr(self.folder, _RECOVERED, b"")

    def was_recovered(self) -> bool:
        with suppress(OSError):
            return _RECOVERED in os.listxattr(self.folder)
        return False

    def remove_builds(self) -> None:
        for path in (self.trace, *self.folder.glob(".*.part")):
            path.unlink(missing_ok=True)

    def remove(self) -> None:
        """Delete the spool's own files, and the folder unless someone has put others in it."""
        self.remove_builds()
        # The header goes first, so that half a spool is never recovered over the whole trace.
        for path in self.files + self.passing_files:
            unlink_from_outside(path, self.folder.parent if self.hidden_for else self.folder)
            path.unlink(missing_ok=True)
        shutil.rmtree(self.folder / copies.FOLDER, ignore_errors=True)
        with suppress(OSError):
            self.folder.rmdir()
        self.remove_hidden_folder()

    def remove_hidden_folder(self) -> None:
        """Unless it holds another spool."""
        if self.hidden_for:
            with suppress(OSError):
                self.folder.parent.rmdir()
