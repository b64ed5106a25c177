"""Opening a report that a test has written out, and reading its profile."""

from contextlib import ExitStack

import pytest

from timeloom.formats.opening import open_any
from timeloom.formats.profiles.profile import profile
from timeloom.formats.query.selection import Selection


def opener():
    """A fixture that opens text or bytes as a file."""

    @pytest.fixture
    def opened(tmp_path):
        with ExitStack() as traces:

            def open_content(content):
                path = tmp_path / "report"
                path.write_bytes(content.encode() if isinstance(content, str) else content)
                return traces.enter_context(open_any(path))

            yield open_content

    return opened


def figures(trace, metric=None, column="exclusive", by="function", key="name"):
    """A column's figures that are neither zero nor unknown."""
    rows = [row for row in profile(trace, Selection(metric), by).rows if getattr(row, column)]
    found = {getattr(row, key): getattr(row, column) for row in rows}
    assert len(found) == len(rows)
    return found


def notices(trace):
    return {notice.name: count for notice, count in trace.notices.items()}
