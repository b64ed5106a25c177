"""OTF2 archives, as Score-P, eztrace and others write them."""

from typing import TYPE_CHECKING

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.foreign.reading.source import Source

if TYPE_CHECKING:
    from timeloom.formats.build.builder import Builder


def recognises(source: Source) -> bool:
    return source.head[:1] == b"\x03" and source.head[2:7] == b"OTF2\0"


def read(source: Source, builder: "Builder") -> None:
    from timeloom.formats.foreign.otf2.archive import read_archive
    from timeloom.formats.foreign.otf2.library import require_package

    require_package()
    anchor = source.local()
    if anchor.suffix != ".otf2" or not anchor.with_suffix(".def").is_file():
        raise TimeloomError(
            f"{source.path} is only the anchor of an OTF2 archive. "
            "Name it where it lies, uncompressed, as NAME.otf2 beside NAME.def and the folder NAME."
        )
    read_archive(anchor, builder)
