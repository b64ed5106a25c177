"""A profile for scripts and spreadsheets."""

import csv
import io
import json
from collections.abc import Iterator

from timeloom.formats.base.names import spreadsheet_text
from timeloom.formats.profiles.profile import Profile


def json_lines(result: Profile) -> Iterator[str]:
    """One object, with each row on a line of its own, so that a million rows need no second copy."""
    yield json.dumps(result.facts())[:-1] + ', "rows": ['
    for number, record in enumerate(result.each_record(), 1):
        yield json.dumps(record) + ("," if number < len(result.rows) else "")
    yield "]}"


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        value = " > ".join(value)
    return spreadsheet_text(value) if isinstance(value, str) else value


def csv_line(cells: list[object]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(map(_cell, cells))
    return line.getvalue().removesuffix("\r\n")


def csv_lines(result: Profile) -> Iterator[str]:
    """Every row names its metric and unit, as a spreadsheet has no other place for them."""
    cut = result.columns.index("basis")
    columns = [*result.columns[:cut], "metric", "unit", *result.columns[cut:]]
    yield csv_line(list(columns))
    for record in result.each_record():
        record |= {"metric": result.metric, "unit": result.unit}
        yield csv_line([record[column] for column in columns])
