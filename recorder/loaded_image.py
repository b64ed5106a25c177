"""Quick looks at an ELF file's segments, and a module whose file is gone, put together from memory.

Only for 64 bits, little end first. pyelftools would add a tenth of a second to a recording.
"""

import io
import re
import struct
from typing import BinaryIO, NamedTuple

_MAGIC = b"\x7fELF\x02\x01"
_LOAD, _DYNAMIC, _INTERPRETER, _NOTE = 1, 2, 3, 4
_STRINGS, _SYMBOLS, _STRINGS_SIZE = 5, 6, 10
_TABLES = (4, _STRINGS, 7, 23, 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFE)  # What may follow the symbols.
_SEGMENT, _SECTION = struct.Struct("<IIQQQQQQ"), struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_SECTION_NAMES = b"\0.text\0.dynsym\0.dynstr\0"


class _Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    physical: int
    size: int
    size_in_memory: int
    alignment: int


def _bytes(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def _segments(file: BinaryIO, start: int) -> list[_Segment]:
    header = _bytes(file, start, 64)
    if not header.startswith(_MAGIC):
        return []
    offset, count = struct.unpack_from("<32xQ16xH", header)
    table = _bytes(file, start + offset, count * _SEGMENT.size)
    return [_Segment(*fields) for fields in _SEGMENT.iter_unpack(table)]


def is_static(file: BinaryIO) -> bool:
    try:
        kinds = {segment.kind for segment in _segments(file, 0)}
    except (struct.error, ValueError, OverflowError):
        return False
    return bool(kinds) and _INTERPRETER not in kinds


def has_build_id(file: BinaryIO) -> bool:
    try:
        notes = [_bytes(file, s.offset, min(s.size, 4096)) for s in _segments(file, 0) if s.kind == _NOTE]
    except (struct.error, ValueError, OverflowError):
        return False
    return any(b"\x03\0\0\0GNU\0" in note for note in notes)


def _add_sections(image: bytearray, segments: list[_Segment], bias: int) -> None:
    """The loader maps no section headers, but its own tables say where the exported symbols are."""
    loads = [segment for segment in segments if segment.kind == _LOAD]
    dynamic = next(segment for segment in segments if segment.kind == _DYNAMIC)
    entries = dict(struct.iter_unpack("<QQ", image[dynamic.offset : dynamic.offset + dynamic.size]))

    def offset(tag: int) -> int:
        address = entries[tag] - bias * (entries[tag] >= bias)  # glibc has relocated some of them.
        return int(next(address - s.address + s.offset for s in loads if 0 <= address - s.address < s.size))

    first = offset(_SYMBOLS)
    end = min(at for tag in _TABLES if entries.get(tag) and (at := offset(tag)) > first)
    for at in range(first, end - _SYMBOL.size + 1, _SYMBOL.size):
        name, info, other, section, value, size = _SYMBOL.unpack_from(image, at)
        _SYMBOL.pack_into(image, at, name, info, other, bool(section and size), value, size)
    names = len(image)
    image += _SECTION_NAMES
    struct.pack_into("<Q", image, 40, len(image))
    struct.pack_into("<HHH", image, 58, _SECTION.size, 5, 4)
    image += bytes(_SECTION.size) + _SECTION.pack(1, 8, 6, 0, 0, 0, 0, 0, 1, 0)
    image += _SECTION.pack(7, 11, 2, 0, first, end - first, 3, 0, 8, _SYMBOL.size)
    image += _SECTION.pack(15, 3, 2, 0, offset(_STRINGS), entries[_STRINGS_SIZE], 0, 0, 1, 0)
    image += _SECTION.pack(0, 3, 0, 0, names, len(_SECTION_NAMES), 0, 0, 1, 0)


def loaded_image(pid: int, maps: bytes, inode: int, most_bytes: int) -> BinaryIO | None:
    """An ELF file with the exported symbols. It has none of the program's variables, which may be secret."""
    if not (first := re.search(rb"^(\w+)-\w+ r... 0+ \S+ %d " % inode, maps, re.MULTILINE)):
        return None
    try:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            segments = _segments(memory, start := int(first[1], 16))
            bias = start - min(s.address - s.offset for s in segments if s.kind == _LOAD)
            wanted = [s for s in segments if s.kind == _DYNAMIC or (s.kind == _LOAD and not s.flags & 2)]
            if (size := max(s.offset + s.size for s in wanted)) > most_bytes:
                return None
            image = bytearray(size)
            for each in wanted:
                image[each.offset : each.offset + each.size] = _bytes(memory, bias + each.address, each.size)
        _add_sections(image, segments, bias)
    except (struct.error, ValueError, OverflowError, KeyError, StopIteration):
        return None
    return io.BytesIO(image)
