"""What is asked of one module, and the plan that answers it. Importing this loads no disassembler."""

import os
import struct
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from timeloom.formats.base.c_enums import enums

PLAN = enums("patch/plan.h")
# first_cell, trusted_filters, traits, the module's bounds and the edits', code_shift, size, tables, path.
HEADER = struct.Struct(f"<16x9I{2 * PLAN.TABLES}I{PLAN.PLAN_PATH_BYTES}s")

# What is in force during an analysis, given a text and the share that is done.
Progress = Callable[[str, Callable[[], float | None]], AbstractContextManager[object]]


def no_progress(text: str, share: Callable[[], float | None]) -> AbstractContextManager[object]:
    return nullcontext()


@dataclass(frozen=True)
class Wish:
    """Functions are known by their addresses. Landings are patched whatever is wished."""

    everything: bool = False  # Also the functions that have no name.
    functions: frozenset[int] = frozenset()
    excluded: frozenset[int] = frozenset()
    kept: frozenset[int] = frozenset()  # Those that are never throttled.
    captured: frozenset[int] = frozenset()  # Those whose arguments and results are logged.
    watches_seccomp: bool = False  # For libc.


@dataclass(frozen=True)
class Plan:
    image: bytes  # Empty if there is nothing to patch.
    patched: list[int]
    refused: dict[int, str]  # With the reason.
    omitted: dict[str, list[str]]  # The values that are not logged, by the reason.
    is_final: bool  # Otherwise it was made without some debug files, which may turn up.

    @property
    def patches_interpreter(self) -> bool:
        return bool(self.image and HEADER.unpack_from(self.image)[2] & PLAN.PLAN_OF_INTERPRETER)

    def placed(self, path: str, first_cell: int, trusted_filters: int) -> bytes:
        """The image for one run."""
        _, _, *numbers, _ = HEADER.unpack_from(self.image)
        return (
            HEADER.pack(first_cell, trusted_filters, *numbers, os.fsencode(path)) + self.image[HEADER.size :]
        )
