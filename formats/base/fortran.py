"""Fortran's procedures under the names that Score-P gives them: `physics::solve`."""

import re
from collections.abc import Iterable

SOURCE = re.compile(r".*\.(f|for|ftn|fpp|f77|f90|f95|f03|f08|f18|cuf)$", re.IGNORECASE)
MAIN = ("MAIN__", "_QQmain")  # The symbol of a main program.

_GFORTRAN = re.compile(r"__([a-z][a-z0-9_.]*)_MOD_([a-z_]\w*)")
_INTEL = re.compile(r"([a-z][a-z0-9_]*)_mp_([a-z][a-z0-9_]*)_")
_FLANG = re.compile(r"_Q(?:[MSF][a-z0-9_]*)*P[a-z0-9_]+")
# An external procedure has an underscore added, and an internal one a number.
_PLAIN = re.compile(r"([a-z][a-z0-9_]*)(?:_|\.\d+)")


def scoped_name(symbol: str) -> str | None:
    """For a symbol that only a Fortran compiler would make."""
    if found := _GFORTRAN.fullmatch(symbol) or _INTEL.fullmatch(symbol):
        return f"{found[1].replace('.', '::')}::{found[2]}"
    return "::".join(filter(None, re.split("[MSFP]", symbol[2:]))) if _FLANG.fullmatch(symbol) else None


def procedure_name(symbol: str) -> str:
    """For a symbol that is known to be Fortran's."""
    plain = _PLAIN.fullmatch(symbol)
    return scoped_name(symbol) or (plain[1] if plain else symbol)


def is_in(symbols: Iterable[str]) -> bool:
    """Whether a module with these symbols has code in Fortran."""
    return any(symbol.startswith(("_gfortran_", "_FortranA", *MAIN)) for symbol in symbols)
