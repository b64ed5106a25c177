"""What an export notes for timeloom's own reader, in fields that Perfetto passes over."""

import msgspec

from timeloom.formats.model import Region

OF_LINK = 4  # In the own field of an event's packet, where others have their kind: a flow's instant.


def region_note(region: Region) -> bytes | None:
    """None where its name says all."""
    facts = region.symbol, region.module, region.file, region.line, region.kind
    return msgspec.json.encode(facts) if any(facts) else None
