import pytest
from synthetic import add_events, add_samples

from timeloom.formats.build.builder import Builder
from timeloom.formats.model import PROBE, TRUNCATED, Metric
from timeloom.formats.query.slices import sample_picks
from timeloom.formats.query.trace import Trace


def woven(tmp_path, opened, unwound):
    """The sample's path, with `|` before the part that hangs below the innermost region."""
    special = {"[truncated]": TRUNCATED, "[timeloom]": PROBE}
    with Builder(tmp_path / "t.h5") as builder:
        thread, metric = builder.thread("host", 1, 1), builder.metric(Metric("cycles", "count", "sampled"))
        add_samples(builder, thread, metric, [(5, 1, [special.get(name, name) for name in unwound.split()])])
        add_events(
            builder, thread, [(0, name) for name in opened.split()] + [(9, None) for _ in opened.split()]
        )
    with Trace(tmp_path / "t.h5") as trace:
        picks = sample_picks(trace, 0, 0, 10, 1)
        names = [trace.regions[region].name for region in trace.stacks.regions_of(picks.stack[0])]
        assert picks.depth[0] == len(opened.split())
        names.insert(len(names) - picks.below[0], "|")
        return " ".join(names)


@pytest.mark.parametrize(
    ("opened", "unwound", "expected"),
    [
        ("", "start main f", "| start main f"),
        ("main f", "start main f memcpy", "start main f | memcpy"),
        ("main compare", "start main qsort compare", "start main qsort compare |"),
        ("main f f", "main f f f g", "main f f | f g"),
        ("main inlined g", "main g h", "main inlined g | h"),
        ("main f", "main f [timeloom] clock_gettime", "main f | [timeloom]"),
        ("main f f f", "[truncated] f f g", "main f f f | g"),
        ("main f", "[truncated] g h", "main f | [truncated] g h"),
        ("main", "", "main |"),
        ("", "", "| [unknown]"),
    ],
)
def test_each_call_appears_once_in_a_samples_path(tmp_path, opened, unwound, expected):
    assert woven(tmp_path, opened, unwound) == expected


def test_a_sample_in_very_deep_recursion_keeps_its_root_and_its_leaf(tmp_path):
    path = woven(tmp_path, "main" + " f" * 5000 + " g", "[truncated] f g h")
    assert path == "main" + " f" * 1023 + " [more paths] g | h"
