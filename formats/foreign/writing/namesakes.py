"""Functions that share a name, which many formats would take for one."""

from collections import Counter
from collections.abc import Sequence

from timeloom.formats.foreign.reading.regions import Origin
from timeloom.formats.model import Region


def origins(regions: Sequence[Region]) -> dict[int, Origin]:
    """What tells each such region from the others. An export notes it where other tools do not look."""
    counts = Counter(region.name for region in regions)
    return {
        index: (region.symbol, region.module, region.file, region.line)
        for index, region in enumerate(regions)
        if counts[region.name] > 1 and (region.symbol or region.module or region.file or region.line)
    }
