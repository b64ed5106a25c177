"""BOLT's fdata without branch records: the samples at each offset in each function."""

import re
from bisect import bisect_right
from collections import Counter
from pathlib import Path

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.foreign.feedback.samples import follows_execution, sampled_module
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.symbols.elf import TableRow, read_symbol_table

READS_BINARY = True

_LTO_FILE = "ld-temp.o"  # BOLT passes over this name of a file.
_SPECIAL = re.compile(r"[ \\]")


def _functions(table: list[TableRow]) -> dict[int, tuple[str, int]]:
    """In order of address, a name by which BOLT knows each function, and its size.

    A local symbol is both `name/N` and `name/file/N`, where N counts its namesakes in order of address.
    """
    file, placed = "", []
    for row in table:
        if row.kind != "file":
            placed.append((row, file))
        elif row.name != _LTO_FILE:
            file = row.name
    placed.sort(key=lambda each: (each[0].start, each[0].kind != "function"))
    found: dict[int, tuple[str, int]] = {}
    seen = Counter[str]()
    for (name, kind, is_local, start, size), file in placed:
        if not start or not name or name.startswith(("$", ".L")):
            continue
        if is_local:
            stems = [name, f"{name}/{file}"] if file and kind == "function" else [name]
            seen.update(stems)
            stem = name if _SPECIAL.search(file) else stems[-1]
            name = f"{stem}/{seen[stem]}"
        if kind == "function" or size:
            first, largest = found.get(start, (name, 0))
            found[start] = first, max(size, largest)
    return found


def write(trace: Trace, selection: Selection, path: Path, binary: Path | None = None) -> list[str]:
    sampled = sampled_module(trace, selection, binary)
    table, sections = read_symbol_table(sampled.file)
    if ".note.bolt_info" in sections:
        raise TimeloomError(f"BOLT has already rewritten {sampled.file}. Record the file that it was given.")
    if not (functions := _functions(table)):
        raise TimeloomError(
            f"{sampled.file} is stripped, and BOLT needs its symbols. Pass --binary with the unstripped file."
        )
    starts, lines, used = list(functions), [], 0.0
    for address, count in sampled.counts.items():
        start = starts[max(0, bisect_right(starts, address) - 1)]
        name, size = functions[start]
        if address in (range(start, start + size) if size else sampled.module.extent(start)):
            escaped = _SPECIAL.sub(r"\\\g<0>", name)
            lines.append(f"1 {escaped} {address - start:x} {max(1, round(count))}\n")
            used += count
    if not lines:
        raise TimeloomError(f"no sample is in a function that {sampled.file} names. Record a longer run.")
    # BOLT divides a block's samples by its instructions only for an event named cycles or instructions.
    event = "cycles" if follows_execution(sampled.metric) else _SPECIAL.sub("_", sampled.metric.name)
    path.write_text(f"no_lbr {event}\n{''.join(lines)}", encoding="utf-8")
    warnings = sampled.warnings + sampled.left_out(used, "stubs or other code that has no symbol")
    if not sections & {".rela.text", ".rel.text", ".crel.text"}:
        warnings.append(
            f"{sampled.file.name} has no relocations, so BOLT cannot reorder its functions. "
            "Link it with -Wl,-q."
        )
    return warnings
