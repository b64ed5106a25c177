"""Rust's older mangling: C++'s, with a hash at the end and with punctuation spelt out."""

import re

_LEGACY = re.compile(r"_ZN([0-9A-Za-z_$.]+?)17h[0-9a-f]{16}E(\.[\w.]*)?")
_LENGTH = re.compile(r"[0-9]{1,6}")
_ESCAPE = re.compile(r"\$(SP|BP|RF|LT|GT|LP|RP|C|u[0-9a-f]{1,5})\$|\.\.")
_SIGNS = {"SP": "@", "BP": "*", "RF": "&", "LT": "<", "GT": ">", "LP": "(", "RP": ")", "C": ",", None: "::"}


def _sign(escape: re.Match[str]) -> str:
    sign = _SIGNS.get(escape[1]) or chr(int(escape[1][1:], 16))
    return sign if sign.isprintable() else escape[0]


def legacy_name(symbol: str) -> str | None:
    """None for a symbol of any other kind."""
    if not (match := _LEGACY.fullmatch(symbol)):
        return None
    path, parts, at = match[1], [], 0
    while length := _LENGTH.match(path, at):
        at = length.end() + int(length[0])
        part = path[length.end() : at]
        parts.append(_ESCAPE.sub(_sign, part[1:] if part.startswith("_$") else part))
    return "::".join(parts) if at == len(path) else None
