"""What symbolic does not tell of a function's opening: its line, and the name of a Fortran program.

That line is the pragma's for the body of an OpenMP construct. GCC's optimiser gives a function's first
address several rows of the line table. symbolic keeps only the last, which is that of the first statement.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

_LARGEST_TABLE = 512 << 10  # pyelftools takes seconds for more.


class Openings:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._units: list[dict[int, tuple[str, int]]] = []

    def at(self, address: int) -> tuple[str, int] | None:
        """The file's last name and the line of the first row at an address."""
        if not any(address in unit for unit in self._units):
            try:
                self._units.append(self._unit_of(address))
            except Exception:  # pyelftools raises errors of all kinds on DWARF that it cannot read.
                return None
        return next((unit[address] for unit in self._units if address in unit), None)

    def program_at(self, address: int) -> str | None:
        with suppress(Exception):  # As above.
            for entry in self._entry_of(address).get_top_DIE().iter_children():
                if "DW_AT_main_subprogram" in entry.attributes:
                    return str(entry.attributes["DW_AT_name"].value.decode(errors="replace"))
        return None

    def _entry_of(self, address: int) -> Any:
        """The compilation unit, or None."""
        from elftools.elf.elffile import ELFFile

        with self._path.open("rb") as file:
            dwarf = ELFFile(file).get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
        ranges = dwarf.get_aranges()
        offset = ranges.cu_offset_at_addr(address) if ranges else None
        return None if offset is None else dwarf.get_CU_at(offset)

    def _unit_of(self, address: int) -> dict[int, tuple[str, int]]:
        unit = self._entry_of(address)
        table = unit and unit.dwarfinfo.line_program_for_CU(unit)
        if table is None or table["unit_length"] > _LARGEST_TABLE:
            return {}
        names = [Path(entry.name.decode(errors="replace")).name for entry in table["file_entry"]]
        first_file = int(table["version"] < 5)
        rows = [entry.state for entry in table.get_entries() if entry.state and not entry.state.end_sequence]
        return {row.address: (names[row.file - first_file], row.line) for row in reversed(rows)}
