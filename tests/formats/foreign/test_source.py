import bz2
import gzip
import lzma
import os
import random
import threading
from pathlib import Path

import pytest
import zstandard

from timeloom.formats.base.errors import DamagedError, TimeloomError
from timeloom.formats.foreign.reading.source import Source

PACKERS = {
    "gzip": lambda data: gzip.compress(data, 1),
    "bzip2": lambda data: bz2.compress(data, 1),
    "xz": lambda data: lzma.compress(data, preset=0),
    "zstd": zstandard.ZstdCompressor(write_checksum=True).compress,
}
TEXT = random.Random(1).randbytes(200_000).hex("\n", 30).encode()
each_packer = pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)


def content(path):
    with Source(path) as source, source.open() as stream:
        return stream.read(), [notice.name for notice in source.notices()]


@each_packer
def test_members_are_joined_and_padding_is_passed_over(saved, pack):
    assert content(saved(pack(TEXT) + pack(b"") + bytes(8) + pack(b"end") + bytes(512))) == (
        TEXT + b"end",
        [],
    )


def test_layers_are_undone_up_to_a_limit(saved):
    data = TEXT
    for pack in [*PACKERS.values()] * 2:
        data = pack(data)
    with Source(saved(data)) as source:
        assert source.local().read_bytes() == TEXT
        local = source.local()
    assert not local.exists()
    with pytest.raises(TimeloomError, match="compressed over 8 times"):
        Source(saved(gzip.compress(data)))


def test_zstd_may_begin_with_a_frame_to_skip(saved):
    assert content(saved(b"\x50\x2a\x4d\x18\2\0\0\0ab" + PACKERS["zstd"](TEXT))) == (TEXT, [])


@each_packer
def test_a_cut_stream_gives_what_came_before_and_says_so(saved, pack):
    packed = pack(TEXT)
    data, notices = content(saved(packed[: len(packed) * 3 // 4]))
    assert len(data) > len(TEXT) // 3 and TEXT.startswith(data) and notices == ["cut_short"]


@each_packer
def test_bytes_after_the_end_are_named(saved, pack):
    assert content(saved(pack(TEXT) + b"a log line\n")) == (TEXT, ["trailing_bytes"])


def test_a_wrong_checksum_is_found_even_if_the_reader_stops_early(saved):
    packed = bytearray(gzip.compress(TEXT * 4, 1))
    packed[-6] ^= 1
    with Source(saved(packed)) as source, pytest.raises(DamagedError, match="corrupt"):
        source.notices()


@each_packer
def test_a_flipped_byte_is_refused(saved, pack):
    packed = bytearray(pack(TEXT))
    packed[len(packed) // 2] ^= 0x55
    with pytest.raises(DamagedError, match="corrupt"):
        content(saved(packed))


@pytest.mark.parametrize("name", ["bzip2", "zstd"])
def test_a_bomb_is_refused_before_most_of_it_is_handed_on(saved, monkeypatch, name):
    monkeypatch.setattr("timeloom.formats.base.compression.ALWAYS_ALLOWED", 20_000_000)
    given = 0
    with (
        Source(saved(PACKERS[name](b"a" * 1_000_000) * 40)) as source,
        source.open() as stream,
        pytest.raises(TimeloomError, match="expands to over 20,000,000 bytes"),
    ):
        while piece := stream.read(100_000):
            given += len(piece)
    assert given < 5_000_000


def test_a_pipe_can_be_read_twice():
    data = random.Random(2).randbytes(3_000_000)
    reading, writing = os.pipe()

    def feed():
        with open(writing, "wb") as pipe:
            pipe.write(gzip.compress(data, 1))

    threading.Thread(target=feed, daemon=True).start()
    with Source(Path(f"/dev/fd/{reading}")) as source:
        for _ in range(2):
            with source.open() as stream:
                assert stream.read() == data
        assert source.notices() == []
    os.close(reading)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_any_unicode_comes_out_as_plain_utf8(saved, encoding):
    text = "main;grüße 1\r\nmain;step 2\r\n"
    with Source(saved(gzip.compress(text.encode(encoding)))) as source, source.open_utf8() as stream:
        assert stream.read() == text.encode()
        assert list(source.lines()) == text.splitlines()
