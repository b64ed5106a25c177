"""Joins DWARF with the supplement into which dwz moved what several files share. symbolic reads one file."""

import numpy as np

from timeloom.formats.symbols.sections import Sections
from timeloom.formats.symbols.units import Attribute, Entries, Form, add_to, units

# Each form that points into the supplement, and the one that does the same within a file.
_PLAIN = {
    Form.STRP_ALT: Form.STRP,
    Form.STRP_SUP: Form.STRP,
    Form.REF_ALT: Form.REF_ADDR,
    Form.REF_SUP4: Form.REF_ADDR,
}


def joined(own: Sections, supplement: Sections) -> bytes:
    """A file in which the supplement's sections follow the file's own."""
    first, second = (Entries(each["debug_info"], each["debug_abbrev"]) for each in (own, supplement))
    info, table = bytearray(first.info + second.info), bytearray(first.table + second.table)
    strings = bytearray(own["debug_str"])
    shifts = {Form.STRP: len(strings), Form.REF_ADDR: len(first.info)}
    strings += supplement["debug_str"]
    for unit in units(first.info):
        if unit.version < 3:
            raise ValueError("DWARF 2 has references of another size")
        _, forms, _, starts, _, forms_at = first.offsets(unit)
        for form, plain in _PLAIN.items():
            add_to(info, starts[forms == form], shifts[plain])
            spelt = bytes([plain] if form < 128 else [plain | 128, 0])  # Padded, so that nothing moves.
            for at in np.unique(forms_at[forms == form]).tolist():
                table[at : at + len(spelt)] = spelt
    for unit in units(second.info):
        names, forms, _, starts, _, forms_at = second.offsets(unit)
        for form, shift in shifts.items():
            add_to(info, len(first.info) + starts[forms == form], shift)
        add_to(
            info, np.array([len(first.info) + unit.start + (8 if unit.version == 5 else 6)]), len(first.table)
        )
        # It has no code, so its line tables are left behind, and what points to them is given another name.
        for at in forms_at[names == Attribute.STMT_LIST].tolist():
            table[len(first.table) + at - 1] = Attribute.LOCATION
    return own.replaced({"debug_info": info, "debug_abbrev": table, "debug_str": strings})
