"""Where the compiled parts of the package are."""

import sys
from pathlib import Path

from timeloom.formats.base.errors import RecordError


def library(part: str) -> Path:
    """The path of the library that a folder of recorder/native makes, such as `probe`."""
    return compiled(f"libtimeloom-{part}.so")


def compiled(name: str) -> Path:
    # An editable install keeps them in site-packages, apart from the source.
    for package in [Path(__file__).parents[2], *(Path(entry, "timeloom") for entry in sys.path if entry)]:
        path = package / "lib" / name
        if path.is_file():
            return path
    raise RecordError(
        "cannot record: this installation has no recorder. Install timeloom on Linux, with a C compiler."
    )
