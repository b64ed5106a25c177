"""Perfetto's protobuf.

`scanning` splits the file into packets, `passes` turns those into `rows`, and `assembling` hands these to the
builder as the reader of Chrome JSON does.
"""

import re
from contextlib import closing, suppress

from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.perfetto.messages import classes
from timeloom.formats.foreign.reading.source import Source

_HEADER = re.compile(rb"\n([\x80-\xff]{0,4}[\0-\x7f])")
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1a]")
_CONVINCING = 4  # Packets.


def _is_packet(data: bytes) -> bool:
    from google.protobuf.message import DecodeError

    with suppress(DecodeError):
        return bool(classes().TracePacket.FromString(data).ListFields())
    return False


def recognises(source: Source) -> bool:
    """It has no signature. It is protobuf's field 1 over and over, and nothing else."""
    head, place, packets = source.head, 0, 0
    while packets < _CONVINCING and (header := _HEADER.match(head, place)):
        place = header.end() + sum((byte & 0x7F) << 7 * digit for digit, byte in enumerate(header[1]))
        packets += place <= len(head) and _is_packet(head[header.end() : place])
    vast = place > len(head) and source.outlasts_head  # The first packet may outlast the head.
    whole = packets >= _CONVINCING or (packets > 0 and place >= len(head) - 5)
    return (whole or vast) and bool(_CONTROL.search(head))


def read(source: Source, builder: Builder) -> None:
    from timeloom.formats.foreign.perfetto.assembling import assemble
    from timeloom.formats.foreign.perfetto.passes import Passes
    from timeloom.formats.foreign.perfetto.rows import Rows

    with closing(Rows(builder)) as rows:
        passes = Passes(source, rows)
        passes.survey()
        passes.collect()
        rows.finish()
        assemble(source, rows, passes)
