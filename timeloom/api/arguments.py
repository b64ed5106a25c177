"""Checking what is passed to the Python API. None stands for the default wherever there is one."""

import math
import operator
import os
import reprlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.units import parse_moment

_Value = TypeVar("_Value")


def _refusal(name: str, value: object, wanted: str) -> TimeloomError:
    return TimeloomError(f"{name} cannot be {reprlib.repr(value)}. Give {wanted}.")


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise _refusal(name, value, "text")
    return value


def path(name: str, value: object) -> Path:
    if not isinstance(value, str | bytes | os.PathLike) or "\0" in os.fsdecode(value):
        raise _refusal(name, value, "a path")
    return Path(os.fsdecode(value))


def whole(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise _refusal(name, value, "a whole number") from None


def count(name: str, value: object) -> int:
    if (number := whole(name, value)) < 0:
        raise TimeloomError(f"{name} cannot be negative. Give 0 or more, not {reprlib.repr(number)}.")
    return min(number, 2**31)  # As good as all, and safe in any arithmetic.


def port(name: str, value: object) -> int:
    if not 0 <= (number := whole(name, value)) < 2**16:
        raise _refusal(name, value, "a port from 1 to 65535, or 0 for any")
    return number


def nanoseconds(name: str, value: Any) -> int:
    if isinstance(value, str):
        return parse_moment(value)
    with suppress(TypeError, ValueError, OverflowError):
        return operator.index(round(value))
    raise TimeloomError(
        f'{reprlib.repr(value)} is not a time. Give {name} ns, text such as "200ms", or None for no bound.'
    )


def share(name: str, value: Any) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, str | bytes) and 0 <= float(value) < math.inf:
            return float(value)
    raise _refusal(name, value, "a share of the total: 0.1 for 10%")


def shares_by_name(name: str, value: object) -> dict[str, float]:
    if not isinstance(value, Mapping):
        raise _refusal(name, value, 'shares by name, such as {"decode": 0.5}')
    return {text(f"a key of {name}", key): share(f"{name}[{key!r}]", each) for key, each in value.items()}


def optional(check: Callable[[str, Any], _Value], name: str, value: object) -> _Value | None:
    return None if value is None else check(name, value)


def several(check: Callable[[str, Any], _Value], name: str, values: Any) -> list[_Value]:
    """One value needs no list."""
    if values is None:
        return []
    single = (
        isinstance(values, str | bytes) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0
    )
    return [check(name, value) for value in ([values] if single else values)]
