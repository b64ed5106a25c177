"""A file that is about to be read, whatever its format, its compression and its encoding."""

import codecs
import os
import re
import shutil
import stat
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Self

from timeloom.formats.base.compression import (
    MAGIC_BYTES,
    Codec,
    Faults,
    codec_of,
    decompressed,
    expansion_limit,
    stream_of,
)
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.scratch import scratch_folder
from timeloom.formats.base.text import decoded, encoding_of, lines_of
from timeloom.formats.foreign.reading.notices import CUT_SHORT
from timeloom.formats.model import Notice

STDIN = Path("-")

MOST_LAYERS = 8

TRAILING_BYTES = Notice(
    "trailing_bytes", "Bytes after the end of the compressed data were left out.", missing=True
)

_HEAD_BYTES = 1 << 18
_PIPE_HEAD_BYTES = 1 << 21  # Enough to decompress a head from: a block of bzip2 holds up to 900 kB.
_PIECE = 1 << 20
_SUSPECT_BYTES, _SUSPECT_RATIO = 4_000_000, 100
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")


def _plain(text: str) -> str:
    """Without what a terminal or a web page adds to a report: colours, and spaces that do not break."""
    return (_COLOUR.sub("", text) if "\x1b" in text else text).replace("\xa0", " ")


class Source:
    """`head` and `first_lines` are for knowing its format. `path` is for messages, and may be a pipe."""

    def __init__(self, path: Path) -> None:
        self.path = Path("/dev/stdin") if path == STDIN else path
        self._stored = path  # The bytes as they came, in a regular file.
        self._pipe: IO[bytes] | None = None  # While it has more to give.
        self._reading: IO[bytes] | None = None
        self._local: Path | None = None
        self._faults = Faults()
        self._checked = False  # Whether it has been decompressed to its end.
        self.unended = False  # Whether a last line with no end is all that hints at a cut. `lines` sets it.
        self._cleanup = ExitStack()
        self.close = weakref.finalize(self, self._cleanup.close)
        try:
            if path == STDIN or not stat.S_ISREG(path.stat().st_mode):
                self._begin_pipe(path)
            self.stored_size = self._stored.stat().st_size
            self._codecs, self.head = self._unwrap()
        except OSError as error:
            raise TimeloomError(f"cannot read {self.path}: {error.strerror}. Check the name.") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _scratch(self) -> Path:
        return self._cleanup.enter_context(scratch_folder())

    def _begin_pipe(self, path: Path) -> None:
        """Only its start is taken for now, so that an endless stream of nonsense is refused."""
        self._pipe = open(0, "rb", closefd=False) if path == STDIN else path.open("rb")  # noqa: SIM115
        self._cleanup.callback(self._pipe.close)
        if self._pipe.isatty():
            raise TimeloomError(f"{self.path} is a terminal. Name a file, or pipe one in.")
        self._stored = self._scratch / "piped"
        self._stored.write_bytes(self._pipe.read(_PIPE_HEAD_BYTES))

    def _end_pipe(self) -> None:
        if self._pipe:
            with self._stored.open("ab") as file:
                shutil.copyfileobj(self._pipe, file, _PIECE)
            self._pipe, self.stored_size = None, self._stored.stat().st_size

    def _unwrap(self) -> tuple[list[Codec], bytes]:
        """The layers of compression, outermost first, and the head below them."""
        layers: list[Codec] = []
        while len(layers) <= MOST_LAYERS:
            with self._decompress(self._stored.open("rb"), layers, Faults(), wary=False) as stream:
                start = stream.read(MAGIC_BYTES)
                if not (codec := codec_of(start)):
                    return layers, start + stream.read(_HEAD_BYTES - len(start))
            layers.append(codec)
        raise TimeloomError(
            f"{self.path} is compressed over {MOST_LAYERS} times, which is the limit. Decompress it first."
        )

    def _decompress(self, file: IO[bytes], layers: list[Codec], faults: Faults, wary: bool) -> IO[bytes]:
        stream = file
        for codec in layers:
            pieces = decompressed(stream, codec, self.path, faults)
            stream = stream_of(self._limited(pieces, file, wary), stream)
        return stream

    def _limited(self, pieces: Iterator[bytes], file: IO[bytes], wary: bool) -> Iterator[bytes]:
        size, limit = 0, expansion_limit(self.stored_size)
        for piece in pieces:
            size += len(piece)
            if size > limit:
                raise TimeloomError(
                    f"{self.path} expands to over {limit:,} bytes, which is the limit for a file of its "
                    "size. If it is genuine, decompress it first."
                )
            if wary and not self._checked and size > max(_SUSPECT_BYTES, _SUSPECT_RATIO * file.tell()):
                self._check()  # Decompressing alone reaches the limit far sooner than a reader would.
            yield piece

    def _check(self) -> None:
        self._end_pipe()
        with self._decompress(self._stored.open("rb"), self._codecs, self._faults, wary=False) as stream:
            while stream.read(_PIECE):
                pass
        self._checked = True

    def _whole(self, stream: IO[bytes]) -> Iterator[bytes]:
        yield from iter(partial(stream.read, _PIECE), b"")
        self._checked = True

    def open(self) -> IO[bytes]:
        """The decompressed bytes from their start. For a file that can seek, open `local()`."""
        if self._local:
            self._reading = self._local.open("rb")
            return self._reading
        self._end_pipe()
        self._reading = self._stored.open("rb")
        if not self._codecs:
            return self._reading
        stream = self._decompress(self._reading, self._codecs, self._faults, wary=True)
        return stream_of(self._whole(stream), stream)

    def open_utf8(self) -> IO[bytes]:
        """As UTF-8 with no BOM. What claims no other encoding is passed on as it is, valid or not."""
        encoding, errors = encoding_of(self.head)
        stream = self.open()
        if encoding.startswith("utf-8"):
            stream.read(len(codecs.BOM_UTF8) if self.head.startswith(codecs.BOM_UTF8) else 0)
            return stream
        texts = codecs.iterdecode(iter(partial(stream.read, _PIECE), b""), encoding, errors)
        return stream_of((text.encode() for text in texts), stream)

    def local(self) -> Path:
        """A regular file that holds the decompressed bytes, for as long as this is open."""
        self._end_pipe()
        if self._codecs and not self._local:
            with self.open() as stream, (self._scratch / "plain").open("wb") as file:
                shutil.copyfileobj(stream, file, _PIECE)
            self._local = self._scratch / "plain"
        return self._local or self._stored

    def lines(self) -> Iterator[str]:
        with self.open() as stream:
            line = "\n"
            for line in lines_of(stream, self.head, self.path):
                yield _plain(line.removesuffix("\n"))
            self.unended = not (line.endswith("\n") or self._faults.cut_short)

    @property
    def outlasts_head(self) -> bool:
        return len(self.head) == _HEAD_BYTES

    @cached_property
    def first_lines(self) -> list[str]:
        """The whole lines of the head, or none if it is not text."""
        text = _plain(decoded(self.head))
        lines = [] if "\0" in text else text.split("\n")
        return lines[:-1] if self.outlasts_head and len(lines) > 1 else lines

    def ends_early(self) -> bool:
        """Whether the compressed data breaks off within the head."""
        return not self.outlasts_head and CUT_SHORT in self.notices()

    def notices(self) -> list[Notice]:
        """What was wrong with the compression. Only its end tells, so what a reader left is read now."""
        if self._codecs and not self._checked:
            self._check()
        return [CUT_SHORT] * self._faults.cut_short + [TRAILING_BYTES] * self._faults.trailing

    def progress(self) -> float | None:
        """How far the pass that is under way has come, from 0 to 1. Any thread may ask."""
        with suppress(ValueError, OSError, ZeroDivisionError):  # It may be closed at any moment.
            if self._reading:
                descriptor = self._reading.fileno()
                return os.lseek(descriptor, 0, os.SEEK_CUR) / os.fstat(descriptor).st_size
        return None
