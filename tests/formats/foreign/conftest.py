import json

import pytest

from timeloom.formats.opening import open_any


@pytest.fixture
def load(tmp_path):
    """Takes text, bytes, or what is to be written as JSON."""
    traces = []

    def load(content):
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        (path := tmp_path / "trace").write_bytes(content.encode() if isinstance(content, str) else content)
        traces.append(open_any(path))
        return traces[-1]

    yield load
    for trace in traces:
        trace.close()
