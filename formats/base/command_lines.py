"""What a command works on, in a word or two, to tell apart the processes of one program."""

import re
from collections.abc import Sequence
from itertools import pairwise

_SOURCE = re.compile(
    r"[^-].*\.(c|cc|cpp|cxx|c\+\+|cu|m|mm|f|f77|f9[05]|f0[38]|for|go|rs|java|py|rb|pl|js|ts|sh|lua|jl|r)",
    re.IGNORECASE,
)
# A compiler's driver names its outputs after the source, before and after the source itself.
_OUTPUT_OPTIONS = ("-o", "-dumpbase", "-dumpbase-ext", "-main-file-name", "-include")
_LONGEST = 60


def subject(command: Sequence[str]) -> str:
    """Its source file or script; or else its output, its module, or its first words that are no options."""
    words = list(pairwise(command))
    found = (
        [word for before, word in words if before not in _OUTPUT_OPTIONS and _is_source(word)][:1]
        or [word for option in ("-o", "-m") for before, word in words if before == option][:1]
        or [word for _, word in words if not word.startswith("-")][:2]
    )
    text = " ".join(word if " " in word else word.rstrip("/").rpartition("/")[2] for word in found)
    text = " ".join(text.split())
    return text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"


def _is_source(word: str) -> bool:
    return " " not in word and bool(_SOURCE.fullmatch(word))
