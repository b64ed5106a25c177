"""A profile for scripts."""

import json
from collections.abc import Iterator

from timeloom.formats.profiles.profile import Profile


def json_lines(result: Profile) -> Iterator[str]:
    """One object, with each row on a line of its own, so that a million rows need no second copy."""
    yield json.dumps(result.facts())[:-1] + ', "rows": ['
    for number, record in enumerate(result.each_record(), 1):
        yield json.dumps(record) + ("," if number < len(result.rows) else "")
    yield "]}"
