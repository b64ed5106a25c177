"""The layout of a spool's `uprobes` file. Importing this loads no array library.

It begins with one line of JSON, a `Table`. Rounds follow: a ROUND, and then the kernel's own records.
"""

import json
import struct
import zlib
from dataclasses import asdict, dataclass
from enum import IntEnum

from timeloom.formats.perf.abi import Record
from timeloom.formats.spool.checked_json import checked, with_checksum

# A checksum, the bytes of records, the time before which all are written, and the hits.
ROUND = struct.Struct("=Qqqq")
MORE = -1  # In place of the hits, which only the last round has.
HIT_BYTES = 88  # Of the record of one hit.


def round_checksum(offset: int, settled: int, hits: int, records: bytes) -> int:
    """It covers the round's offset in the file too, so that a round is valid only in its own place."""
    return zlib.crc32(records, zlib.crc32(ROUND.pack(offset, len(records), settled, hits)))


def pack_round(offset: int, settled: int, hits: int, records: bytes = b"") -> bytes:
    return ROUND.pack(round_checksum(offset, settled, hits, records), len(records), settled, hits) + records


def earliest(records: bytes, space: int) -> bytes:
    """The first records that fit, by time across all CPUs, so that no thread's calls have a gap."""
    words = memoryview(records).cast("Q")
    places, at = [], 0
    while at < len(words):
        end = at + (words[at] >> 48) // 8
        # A hit has its time in its third word, and any other record in its last but one.
        places.append((words[at + 2 if words[at] & 0xFFFFFFFF == Record.SAMPLE else end - 2], at, end))
        at = end
    kept = bytearray()
    for _, at, end in sorted(places):
        if len(kept) + 8 * (end - at) > space:
            break
        kept += words[at:end]
    return bytes(kept)


class Exit(IntEnum):
    """What a site's instruction does to the call that is open. A hit's witness is a register's value."""

    STAYS = 0
    RETURNS = 1
    JUMPS_OUT = 2  # A tail call, if the function's frame is gone.
    JUMPS_TO_WITNESS = 3  # The same, unless the witness lies between `low` and `high`.
    LOOPS = 4  # Back to the first instruction, which is then no new call.
    UNWINDS = 5  # A catch or a longjmp: all calls at or below the stack pointer are over.


ALWAYS = 16  # Or one of x86's sixteen conditions, for which the witness is the flags.


@dataclass(slots=True)
class Site:
    """A probed instruction. `low` and `high` count from its own address."""

    enters: int = -1  # The function that it begins, if any.
    exit: int = Exit.STAYS
    condition: int = ALWAYS
    low: int = 0
    high: int = 0


@dataclass(frozen=True, slots=True)
class Table:
    """What the numbers in the records stand for."""

    functions: list[tuple[str, str, int]]  # The module's path and build id, and the address.
    sites: list[Site]
    events: list[list[int]]  # The ids of the perf events, for each thread that they were opened on.

    def line(self) -> bytes:
        return with_checksum(asdict(self)) + b"\n"

    @classmethod
    def parse(cls, line: bytes) -> "Table | None":
        """None where it is cut off or damaged."""
        try:
            fields = checked(json.loads(line))
            functions = [(str(path), str(build), int(at)) for path, build, at in fields["functions"]]
            sites = [Site(**{key: int(value) for key, value in site.items()}) for site in fields["sites"]]
            events = [[int(event) for event in own] for own in fields["events"]]
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
            return None
        valid = all(0 <= at < 1 << 63 for _, _, at in functions) and all(
            -1 <= site.enters < len(functions)
            and 0 <= site.exit < len(Exit)
            and 0 <= site.condition <= ALWAYS
            and max(abs(site.low), abs(site.high)) < 1 << 63
            for site in sites
        )
        return cls(functions, sites, events) if valid else None
