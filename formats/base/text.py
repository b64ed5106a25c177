"""Reading text files, and writing commands that people can paste."""

import codecs
import io
import json
import os
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from timeloom.formats.base.errors import TimeloomError

LONGEST_LINE = 16_000_000  # Characters.

_AS_LATIN = "timeloom-latin"  # Bytes that are not UTF-8 are read as Latin-1, with Windows' additions.
_FOR_PRINTF = {"\\": r"\\", "%": "%%", "'": r"\047", "\n": r"\n", "\t": r"\t"}


def _as_latin(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_AS_LATIN, _as_latin)


def encoding_of(head: bytes) -> tuple[str, str]:
    """The codec and the error handler for a file that begins so."""
    encoding = json.detect_encoding(head)
    return encoding, _AS_LATIN if encoding.startswith("utf-8") else "replace"


def decoded(data: bytes) -> str:
    """With every kind of line end made a newline."""
    return data.decode(*encoding_of(data)).replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, mebibytes: int, noun: str) -> str:
    """All of a file that someone wrote by hand."""
    try:
        with path.open("rb") as stream:
            data = stream.read((mebibytes << 20) + 1)
    except OSError as error:
        raise TimeloomError(f"cannot read the {noun} {path}: {error.strerror}. Check the name.") from error
    if len(data) > mebibytes << 20 or "\0" in (text := decoded(data)):
        raise TimeloomError(f"{path} is not a {noun}. Name a text file of up to {mebibytes} MiB.")
    return text


def lines_of(stream: IO[bytes], head: bytes, name: object) -> Iterator[str]:
    """The lines, each with its end if it has one, of a stream that begins with `head`."""
    with io.TextIOWrapper(stream, *encoding_of(head)) as text:
        while line := text.readline(LONGEST_LINE + 1):
            if len(line) > LONGEST_LINE:
                raise TimeloomError(
                    f"{name} has a line of over {LONGEST_LINE:,} characters, which is the limit."
                )
            yield line


def _for_printf(character: str) -> str:
    if character in _FOR_PRINTF or character.isprintable():
        return _FOR_PRINTF.get(character, character)
    errors = "surrogateescape" if "\udc80" <= character <= "\udcff" else "surrogatepass"
    return "".join(f"\\{byte:03o}" for byte in character.encode(errors=errors))


def _shell_word(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    # Every shell has printf, while dash lacks $'...'. Only that keeps newlines at the end, though.
    body = word.rstrip("\n")
    text, ending = "".join(map(_for_printf, body)), r"\n" * (len(word) - len(body))
    text = r"\055" + text[1:] if text.startswith("-") else text
    return f"\"$(printf '{text}')\"" + (f"$'{ending}'" if ending else "")


def shell_words(words: Iterable[str | os.PathLike[str]]) -> str:
    """One printable line that a shell reads as these words, whatever bytes they hold.

    A path that would be taken for an option begins with `./`, if it is given as a Path.
    """
    texts = (
        word if isinstance(word, str) else "./" * os.fspath(word).startswith("-") + os.fspath(word)
        for word in words
    )
    return " ".join(map(_shell_word, texts))
