"""The Source panel's other face: one function's instructions, with the samples that landed on each."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.profiles.costs import is_logged
from timeloom.formats.query.selection import Selection, module_name
from timeloom.formats.query.trace import Trace
from timeloom.viewer.app.panels.figures import Scale


def instructions(
    trace: Trace, selection: Selection, region: int, scale: Scale, roots: Sequence[Path]
) -> dict[str, Any]:
    from timeloom.analysis.assembly import Listings  # The disassembler loads only for those who ask.

    if is_logged(scale.metric):
        return {"empty": "This trace has no samples, and only samples know their instruction."}
    try:
        found = Listings(trace, selection, roots).of(region)
    except TimeloomError as error:
        return {"empty": str(error)}
    rows = [
        {
            "address": f"{each.address:x}",
            "text": each.text,
            "place": f"{module_name(each.file)}:{each.line}" if each.line else None,
            "source": each.source,
            "gap": each.after_gap,
            "samples": each.samples or None,
            "cell": scale.amount(each.value, each.samples) if each.samples else None,
        }
        for each in found.instructions
    ]
    return {"heading": scale.heading([]), "instructions": rows, "notes": found.notes}
