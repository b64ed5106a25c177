"""Where `FILE.spool` really is: out of the way of a program that packs or empties its own folder.

The name `FILE.spool` stands for it wherever it lies. Importing this loads no array library.
"""

import hashlib
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from timeloom.formats.spool.folder import SUFFIX, Spool

_LASTING = Path("/var/tmp")  # Unlike /tmp, it outlasts a restart and is not in memory.
_AMPLE_BYTES = 4 << 30


def _hidden_folders(folder: Path) -> Iterator[Path]:
    """The private folders that may hold the spools of `folder`'s traces, whether or not they exist."""
    real = Path(os.path.realpath(folder))
    name = f".timeloom-{os.geteuid()}-{hashlib.sha256(os.fsencode(real)).hexdigest()[:16]}"
    places = [_LASTING, *reversed(real.parents[:-1]), Path("/tmp"), real]
    return (place / name for place in dict.fromkeys(places))


def _is_ours(hidden: Path) -> bool:
    """Anyone can guess its name."""
    with suppress(OSError):
        status = hidden.lstat()
        return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
    return False


def spool_of(output: Path) -> Spool:
    """That of the trace `output`. If it has none, the spool's folder does not exist."""
    beside = Spool.beside(output)
    if not os.path.lexists(beside.folder):
        for hidden in filter(_is_ours, _hidden_folders(output.parent)):
            if os.path.lexists(folder := hidden / beside.folder.name):
                return Spool(folder, output)
    return beside


def spool_named(path: Path) -> Spool:
    return spool_of(path.with_suffix("")) if path.suffix == SUFFIX else Spool(path)


def spools_in(folder: Path) -> list[Spool]:
    """Those of all the traces that are to be in `folder`."""
    places = [folder, *filter(_is_ours, _hidden_folders(folder))]
    names = {path.name for place in places for path in place.glob(f"?*{SUFFIX}") if path.is_dir()}
    return [spool_named(folder / name) for name in sorted(names)]


def _best_hidden_folders(folder: Path) -> list[Path]:
    """The spool can be large, so the trace's own file system is best, and a nearly full other one worst."""
    device, needed = folder.stat().st_dev, min(shutil.disk_usage(folder).free, _AMPLE_BYTES)
    here, drawbacks = Path(os.path.realpath(os.curdir)), {}
    for hidden in _hidden_folders(folder):
        with suppress(OSError):
            place = hidden.parent
            elsewhere = place.stat().st_dev != device
            if os.access(place, os.W_OK | os.X_OK) and (place == _LASTING or not elsewhere):
                cramped = elsewhere and shutil.disk_usage(place).free < needed
                drawbacks[hidden] = cramped, place.is_relative_to(here), elsewhere
    return sorted(drawbacks, key=drawbacks.__getitem__)


def make_spool(output: Path, hide: bool) -> Spool:
    """Raises FileExistsError if `output` has one. So this claims the name against other recorders."""
    spool = spool_of(output)
    if hide and not os.path.lexists(spool.folder):
        for hidden in _best_hidden_folders(output.parent):
            with suppress(OSError):
                hidden.mkdir(mode=0o700)
            try:
                if _is_ours(hidden):
                    (hidden / spool.folder.name).mkdir(mode=0o700)
                    return Spool(hidden / spool.folder.name, output)
            except FileExistsError:
                raise
            except OSError:
                continue
    spool.folder.mkdir(mode=0o700)
    return spool


def brought_out(spool: Spool) -> Spool:
    """Beside its trace, where the user sees it, if a rename can do that."""
    if spool.hidden_for and not os.path.lexists(spool.name):
        with suppress(OSError):
            spool.folder.rename(spool.name)
            spool.remove_hidden_folder()
            return Spool(spool.name)
    return spool
