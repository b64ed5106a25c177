"""Getting the probe into a program, and saying why it did not get in."""

import hashlib
import mmap
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from timeloom.formats.base.errors import RecordError
from timeloom.formats.base.libraries import library
from timeloom.formats.model import Notice
from timeloom.recorder.loaded_image import is_static

_UNSAFE = frozenset(" :$")  # The loader splits LD_PRELOAD at the first two, and expands the last.

_STATIC = Notice(
    "static-program",
    "The program is linked statically, so it cannot load the probe and no calls were logged.",
)
_NOT_LOADED = Notice(
    "probe-not-loaded",
    "The program did not load the probe, so no calls were logged. A program cannot if it is set-user-ID,"
    " has file capabilities or is built for another architecture.",
    missing=True,
)


def _preloadable(probe: Path) -> Path:
    """A path to the probe that LD_PRELOAD can hold. It is kept, for children that outlive the recorder."""
    if _UNSAFE.isdisjoint(str(probe)):
        return probe
    for parent in (tempfile.gettempdir(), "/tmp"):
        folder = Path(parent, f"timeloom-probes-{os.getuid()}").absolute()
        link = folder / hashlib.sha256(bytes(probe)).hexdigest()[:16] / probe.name
        with suppress(OSError):
            if not _UNSAFE.isdisjoint(str(folder)):
                continue
            folder.mkdir(mode=0o755, exist_ok=True)
            status = folder.lstat()
            # What it holds gets run, so nobody else may be able to change it.
            if status.st_uid != os.getuid() or status.st_mode & 0o022:
                continue
            link.parent.mkdir(mode=0o755, exist_ok=True)
            with suppress(FileExistsError):
                link.symlink_to(probe)
            return link
    raise RecordError(
        f"cannot preload {probe}: its path has a space, colon or dollar sign, and no link to it could be"
        " made. Set TMPDIR to a folder of yours with a plain name."
    )


def with_probe(
    environment: Mapping[str, str], arena_address: str, wrappers: Sequence[str] = ()
) -> dict[str, str]:
    """The environment that makes a program and its children log to an arena, with these wrappers."""
    preloaded = [str(_preloadable(library(part).absolute())) for part in ("probe", *wrappers)]
    additions = {
        "LD_PRELOAD": ":".join(preloaded),
        # AddressSanitizer otherwise refuses to run behind a preloaded library.
        "ASAN_OPTIONS": "verify_asan_link_order=0",
    }
    joined = {name: ":".join(filter(None, [ours, environment.get(name)])) for name, ours in additions.items()}
    return {**environment, **joined, "TIMELOOM_ARENA": arena_address}


def why_not_loaded(program: str) -> Notice:
    """For a run in which no process loaded the probe."""
    with suppress(OSError), open(shutil.which(program) or program, "rb") as file:
        if is_static(file):
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                is_go = content.find(b"\xff Go buildinf:") >= 0
                text = _STATIC.text + " To log them, link it without -static." * (not is_go)
                return replace(_STATIC, text=text, missing=content.find(b"__cyg_profile_func_enter") >= 0)
    return _NOT_LOADED
