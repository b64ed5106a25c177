"""Definitions as the records of their tables, and back."""

from collections.abc import Callable, Sequence
from typing import Any

from timeloom.formats.model import NONE, Location, Region, Site


def location_record(place: Location, index_of: Callable[[Region], int]) -> tuple[int | str, ...]:
    """Kernel addresses need all 64 bits, so they are stored in two's complement."""
    user, file, line = (index_of(place.user.region), *place.user[1:]) if place.user else (NONE, "", 0)
    return (place.address + 2**63) % 2**64 - 2**63, place.line, user, line, place.file, file


def stored_location(record: tuple[Any, ...], regions: Sequence[Region]) -> Location:
    address, line, user, user_line, file, user_file = record
    return Location(
        address % 2**64, file, line, None if user == NONE else Site(regions[user], user_file, user_line)
    )
