"""CSV in which users' text stays text."""

import csv
import io
from collections.abc import Iterable, Iterator

from timeloom.formats.base.names import spreadsheet_text
from timeloom.formats.profiles.profile import Profile


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        value = " > ".join(value)
    return spreadsheet_text(value) if isinstance(value, str) else value


def csv_line(cells: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(map(_cell, cells))
    return line.getvalue().removesuffix("\r\n")


def csv_lines(result: Profile) -> Iterator[str]:
    """Every row names its metric and unit, as a spreadsheet has no other place for them."""
    cut = result.columns.index("basis")
    columns = [*result.columns[:cut], "metric", "unit", *result.columns[cut:]]
    yield csv_line(columns)
    for record in result.each_record():
        record |= {"metric": result.metric, "unit": result.unit}
        yield csv_line(record[column] for column in columns)
