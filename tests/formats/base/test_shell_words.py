import os
import random
from pathlib import Path

import pytest
from support import require, run

from timeloom.formats.base.text import shell_words


@pytest.mark.parametrize("shell", ["bash", "dash"])
def test_a_shell_reads_back_any_words(shell):
    chance = random.Random(1)
    pieces = [bytes([byte]) for byte in b"\xff\xe9\x1b\n\t\r'\"\\%$`!-* 7an"] + ["é\u202e".encode()]
    words = [b"".join(chance.choices(pieces, k=chance.randrange(7))) for _ in range(200)]
    words = [word for word in words if shell == "bash" or not word.endswith(b"\n")]
    line = shell_words(["printf", r"%s\0", *map(os.fsdecode, words)])
    assert line.isprintable()
    assert run(require(shell), "-c", line, text=False).stdout.split(b"\0")[:-1] == words


def test_plain_words_stay_plain_and_a_path_is_never_an_option():
    assert shell_words(["timeloom", "-o", Path("-a.h5"), "é b"]) == "timeloom -o ./-a.h5 'é b'"
