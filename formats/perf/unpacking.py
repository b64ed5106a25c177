"""Gathers the records that `perf record -z` compresses, and that `--threads` spreads over several files."""

import mmap
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from timeloom.formats.base.compression import expansion_limit
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.perf.abi import Record
from timeloom.formats.perf.records import Records, damaged

PACKED = (Record.COMPRESSED, Record.COMPRESSED2)

_STEP = 512  # Bytes decompressed at a time. They expand to 17 MB at most.


def mapped(file: IO[bytes]) -> mmap.mmap | bytes:
    """Arrays share the mapping, which is released with the last of them."""
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.seek(0, 2) else b""


def _payloads(records: Records) -> Iterator[bytes]:
    for kind, start, end in zip(records.types, records.offsets + 8, records.ends, strict=True):
        body = records.data[start:end]
        if kind == Record.COMPRESSED2:  # It is padded, so it gives its length.
            body = body[8 : 8 + int.from_bytes(body[:8], "little")]
        yield from (body[at : at + _STEP] for at in range(0, len(body), _STEP))


def _unpack(records: Records, out: IO[bytes]) -> bool:
    """Whether the last record is whole. All of a file's payloads are one stream, cut anywhere."""
    import zstandard

    limit = out.tell() + expansion_limit(len(records.data))
    stream, pending = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True), b""
    for payload in _payloads(records):
        try:
            piece = stream.decompress(payload)
        except zstandard.ZstdError:
            return False
        if piece:
            pending += piece
            _, stop = Records.split(pending, 0, len(pending))
            out.write(pending[:stop])
            pending = pending[stop:]
        if len(pending) > 1 << 16:  # No record is this long.
            return False
        if out.tell() > limit:
            raise TimeloomError(
                f"the perf data expands to over {limit:,} bytes, which is the limit for a file of its size. "
                "If it is genuine, convert it with `perf script`."
            )
    return not pending


def gathered(records: Records, parts: list[Path]) -> tuple[Records, bool]:
    """The plain records of a file and of its parts, in a temporary file; and whether none was cut off."""
    whole, sources = True, [records]
    for part in parts:
        with part.open("rb") as file:
            data = mapped(file)
        found, stop = Records.split(data, 0, len(data))
        whole &= stop == len(data)
        sources.append(found)
    with tempfile.TemporaryFile(prefix="timeloom-") as out:
        for source in sources:
            # The last two kinds are followed by data that their size leaves out, and nothing here needs them.
            plain = source[~np.isin(source.types, (*PACKED, Record.TRACING_DATA, Record.AUXTRACE))]
            for start, end in zip(plain.offsets, plain.ends, strict=True):
                out.write(source.data[start:end])
            whole &= _unpack(source.of_type(*PACKED), out)
        out.flush()
        if not (data := mapped(out)):
            raise damaged("its records cannot be decompressed")
    return Records.split(data, 0, len(data))[0], whole
