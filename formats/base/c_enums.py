"""Numbers that the C code defines, read from its source so that each is written once."""

import re
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any

_NATIVE = Path(__file__).parents[2] / "recorder" / "native"


class Enums:
    """The enumerators of one file, as attributes. `given` has the names that it takes from other files."""

    def __init__(self, path: str, **given: int) -> None:
        source = re.sub(r"(?s)/\*.*?\*/", "", (_NATIVE / path).read_text("utf-8"))
        self._expressions = {name: str(value) for name, value in given.items()}
        self._members: dict[str, list[str]] = {}
        for tag, body in re.findall(r"enum (\w*) ?\{(.*?)\}", source, re.S):
            following = "0"
            for name, expression in re.findall(r"(\w+)(?: = ([^,]+))?", body):
                self._expressions[name], following = expression or following, f"{name} + 1"
                self._members.setdefault(tag, []).append(name)

    def __getitem__(self, name: str) -> int:
        expression = self._expressions[name].strip()
        return int(expression if expression.isdigit() else eval(expression, {}, self))  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> int:
        if name not in self._expressions:
            raise AttributeError(name)
        setattr(self, name, value := self[name])
        return value

    def enum(self, tag: str, prefix: str = "") -> Any:
        """`enum TAG` as an IntEnum, with the prefix taken off its names."""
        return IntEnum(tag, {name.removeprefix(prefix): self[name] for name in self._members[tag]})


enums = cache(Enums)
