"""Putting back the files and folders of ours that the program has removed."""

import os
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO


class Kept:
    """A removed file lives on while it is open, and can be copied back from there."""

    def __init__(self) -> None:
        self._files: dict[Path, BinaryIO] = {}
        self._closing = ExitStack()

    def __len__(self) -> int:
        return len(self._files)

    def add(self, path: Path) -> None:
        """Unless there is no such file."""
        with suppress(FileNotFoundError):
            self._files[path.absolute()] = self._closing.enter_context(path.open("rb"))

    def restore(self, folder_mode: int = 0o777) -> bool:
        """Whether any was missing."""
        missing = [path for path in self._files if not os.path.lexists(path)]
        for path in missing:
            path.parent.mkdir(folder_mode, parents=True, exist_ok=True)
            original = self._files[path]
            original.seek(0)
            with path.open("xb") as copy:
                shutil.copyfileobj(original, copy)
        return bool(missing)

    def close(self) -> None:
        self._closing.close()


def return_to(folder: str) -> None:
    """Make `folder` the current one again, if the one of that name in which we are was removed."""
    try:
        os.getcwd()
    except FileNotFoundError:
        os.makedirs(folder, exist_ok=True)
        os.chdir(folder)
