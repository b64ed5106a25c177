"""Undoing gzip, bzip2, xz and zstd, a bounded piece at a time."""

import bz2
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from timeloom.formats.base.errors import DamagedError

MAGIC_BYTES = 10
# Real traces shrink by 5 to 100 times; gzip's bombs by 1,000 and the others' by far more.
ALWAYS_ALLOWED, GREATEST_RATIO = 256_000_000, 500

_PIECE = 1 << 20
_LARGEST_WINDOW = 1 << 31  # What `zstd --long=31` asks for. The pages are touched only as they are used.


def expansion_limit(size: int) -> int:
    """The bytes to which a file of this size may expand."""
    return max(ALWAYS_ALLOWED, GREATEST_RATIO * size)


def _gzip_pieces(decoder: Any, data: bytes) -> Iterator[bytes]:
    while not decoder.eof and (piece := decoder.decompress(data, _PIECE)):
        yield piece
        data = decoder.unconsumed_tail


def _buffering_pieces(decoder: Any, data: bytes) -> Iterator[bytes]:
    yield decoder.decompress(data, _PIECE)
    while not decoder.eof and not decoder.needs_input:
        yield decoder.decompress(b"", _PIECE)


def _zstd_decoder() -> Any:
    import zstandard

    return zstandard.ZstdDecompressor(max_window_size=_LARGEST_WINDOW).decompressobj()


def _zstd_pieces(decoder: Any, data: bytes) -> Iterator[bytes]:
    import zstandard

    try:
        yield decoder.decompress(data)
    except zstandard.ZstdError as error:
        raise zlib.error(error) from error


@dataclass(frozen=True)
class Codec:
    """`pieces` gives what a `decoder` makes of `step` more bytes."""

    name: str
    magic: re.Pattern[bytes]
    decoder: Callable[[], Any]
    pieces: Callable[[Any, bytes], Iterator[bytes]]
    step: int = 1 << 16


_CODECS = (
    Codec("gzip", re.compile(rb"\x1f\x8b\x08"), lambda: zlib.decompressobj(31), _gzip_pieces),
    Codec("bzip2", re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"), bz2.BZ2Decompressor, _buffering_pieces),
    Codec(
        "xz",
        re.compile(rb"\xfd7zXZ\0"),
        lambda: lzma.LZMADecompressor(memlimit=_LARGEST_WINDOW),
        _buffering_pieces,
    ),
    # The second magic is a skippable frame, with which pzstd begins. This decoder cannot bound its
    # output, and four bytes can give 128 KiB, so it is fed little.
    Codec(
        "zstd", re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"), _zstd_decoder, _zstd_pieces, 1024
    ),
)


def codec_of(start: bytes) -> Codec | None:
    return next((codec for codec in _CODECS if codec.magic.match(start)), None)


@dataclass
class Faults:
    """What was wrong with a stream whose content is still good."""

    cut_short: bool = False
    trailing: bool = False  # Whether other bytes follow its end.


def decompressed(stream: IO[bytes], codec: Codec, name: object, faults: Faults) -> Iterator[bytes]:
    """All members of the stream in turn, as `cat a.gz b.gz` makes them."""
    decoder, data = codec.decoder(), stream.read(codec.step)
    while data:
        try:
            yield from codec.pieces(decoder, data)
        except (zlib.error, lzma.LZMAError, OSError) as error:
            raise DamagedError(
                f"{name} is corrupt: its {codec.name} data cannot be decompressed ({error}). Copy it again."
            ) from error
        if not decoder.eof:
            data = stream.read(codec.step)
            continue
        data = decoder.unused_data.lstrip(b"\0")  # Tapes and xz pad with zeros.
        while len(data) < MAGIC_BYTES and (more := stream.read(codec.step - len(data))):
            data = (data + more).lstrip(b"\0")
        if not codec.magic.match(data):
            faults.trailing |= bool(data)
            while stream.read(_PIECE):  # The layer below checks its sum at its end.
                pass
            return
        decoder = codec.decoder()
    faults.cut_short = True


class _Pieces(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes], below: IO[bytes]) -> None:
        self._pieces, self._below, self._left, self._position = pieces, below, memoryview(b""), 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        while not self._left:
            piece = next(self._pieces, None)
            if piece is None:
                return 0
            self._left = memoryview(piece)
        size = min(len(buffer), len(self._left))
        memoryview(buffer)[:size], self._left = self._left[:size], self._left[size:]
        self._position += size
        return size

    def close(self) -> None:
        self._below.close()
        super().close()


def stream_of(pieces: Iterator[bytes], below: IO[bytes]) -> IO[bytes]:
    """The pieces as a file, which closes the one that they come from."""
    return io.BufferedReader(_Pieces(pieces, below), 1 << 16)
