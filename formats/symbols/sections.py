"""Takes the DWARF sections out of a 64-bit little-endian ELF file, and puts others in their place.

A file of another kind, or a damaged one, raises one of `DAMAGED`.
"""

import struct
import zlib

import numpy as np
import zstandard
from numpy.typing import NDArray

from timeloom.formats.symbols.elf import most_unpacked

DAMAGED = (ValueError, LookupError, OverflowError, struct.error, zlib.error, zstandard.ZstdError)

_WIDE = [(name, "<u8") for name in ("flags", "address", "offset", "size")]
_HEADER = np.dtype([("name", "<u4"), ("type", "<u4"), *_WIDE, ("rest", "V24")])
_TABLE_AT, _COUNT_AT = 0x28, 0x3C
_PROGRAM_BITS, _NO_BITS, _COMPRESSED, _ZSTD = 1, 8, 0x800, 2


def _unpacked(data: bytes) -> bytes:
    old_style = data.startswith(b"ZLIB")
    layout = struct.Struct(">IQ" if old_style else "<I4xQ8x")
    method, size = layout.unpack_from(data)
    if not 0 < size <= most_unpacked(len(data)):
        raise ValueError("a section claims more than it can hold")
    if method == _ZSTD:
        return (
            zstandard.ZstdDecompressor()
            .stream_reader(data[layout.size :], read_across_frames=True)
            .read(size)
        )
    return zlib.decompressobj().decompress(data[layout.size :], size)


class Sections:
    """They go by their plain names: `debug_info` also finds `.zdebug_info` and `.debug_info.dwo`."""

    def __init__(self, image: bytes) -> None:
        if not image.startswith(b"\x7fELF\x02\x01"):
            raise ValueError("not a 64-bit little-endian ELF file")
        (start,) = struct.unpack_from("<Q", image, _TABLE_AT)
        count, self._strings = struct.unpack_from("<HH", image, _COUNT_AT)
        self._image = image
        self._headers: NDArray[np.void] = np.frombuffer(image, _HEADER, count, start)
        names = self._stored(self._strings)
        self._names = [
            names[at : names.index(0, at)].decode("latin-1") for at in self._headers["name"].tolist()
        ]

    def _stored(self, index: int) -> bytes:
        _, kind, _, _, offset, size, _ = self._headers[index].tolist()
        return b"" if kind == _NO_BITS else self._image[offset : offset + size]

    def _places(self, name: str) -> list[int]:
        return [i for i, each in enumerate(self._names) if each in (f".{name}", f".z{name}", f".{name}.dwo")]

    def __getitem__(self, name: str) -> bytes:
        """Empty if there is none. Several of one name are joined."""
        return b"".join(
            _unpacked(self._stored(i))
            if self._headers["flags"][i] & _COMPRESSED or self._names[i].startswith(".z")
            else self._stored(i)
            for i in self._places(name)
        )

    def replaced(self, contents: dict[str, bytearray]) -> bytes:
        """The file, with these after its end. Those that they replace lose their names."""
        headers = np.concatenate((self._headers, np.zeros(len(contents), _HEADER)))
        names, at = self._stored(self._strings), len(self._image)
        for row, (name, data) in enumerate(contents.items(), len(self._headers)):
            headers["name"][self._places(name)] = 0
            headers[["name", "type", "offset", "size"]][row] = len(names), _PROGRAM_BITS, at, len(data)
            names, at = names + f".{name}\0".encode(), at + len(data)
        names += bytes(-(at + len(names)) % 8)
        headers[["offset", "size"]][self._strings] = at, len(names)
        head = bytearray(self._image[:64])
        struct.pack_into("<Q", head, _TABLE_AT, at + len(names))
        struct.pack_into("<H", head, _COUNT_AT, len(headers))
        return b"".join((head, memoryview(self._image)[64:], *contents.values(), names, headers.tobytes()))
