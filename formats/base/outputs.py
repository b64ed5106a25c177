"""Output files, which appear whole or not at all and replace nothing unless forced."""

import itertools
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from timeloom.formats.base.errors import NO_SPACE, TimeloomError


def refuse_existing(path: Path, force: bool) -> None:
    """Fail now if `path` could not be written later."""
    if path.is_dir():
        raise TimeloomError(f"{path} is a folder. Name a file to write.")
    if path.exists() and not path.is_file():
        raise TimeloomError(f"{path} is not a regular file. Name a file to write.")
    if os.path.lexists(path) and not force:
        raise TimeloomError(f"{path} exists. Choose another name, or pass --force to replace it.")
    if not path.parent.is_dir():
        raise TimeloomError(f"cannot write {path}: the folder {path.parent} does not exist. Create it first.")
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise TimeloomError(f"cannot write {path}: its folder is read-only. Choose another with -o.")


def unique_path(stem: str, suffix: str) -> Path:
    """A dated name in the current folder that no file or recording in progress has."""
    dated = f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}"
    names = (f"{dated}{f'-{n}' if n > 1 else ''}{suffix}" for n in itertools.count(1))
    return Path(next(name for name in names if not any(map(os.path.lexists, (name, f"{name}.spool")))))


def _publish(temporary: Path, path: Path, force: bool) -> None:
    if not force:
        try:
            os.link(temporary, path)  # Unlike a rename, this cannot replace a file that came meanwhile.
            return
        except OSError:  # It exists, or the file system has no hard links.
            refuse_existing(path, force)
    os.replace(temporary, path)


@contextmanager
def hidden_file(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """A new name beside `path` or in `scratch`, for a file that is then removed."""
    temporary = (scratch or path.parent) / f".{path.name[:48]}.{secrets.token_hex(4)}.part"
    try:
        yield temporary
    except OSError as error:
        # A failed write names no file, and the temporary name means nothing to the user.
        unnamed = error.filename is None and error.errno in NO_SPACE and temporary.exists()
        if unnamed or str(error.filename) == str(temporary):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def whole_file(path: Path, force: bool = False, scratch: Path | None = None) -> Iterator[Path]:
    """A temporary name to write to, beside `path` or in `scratch`. It becomes `path` on success."""
    refuse_existing(path, force)
    with hidden_file(path, scratch) as temporary:
        yield temporary
        _publish(temporary, path, force)
