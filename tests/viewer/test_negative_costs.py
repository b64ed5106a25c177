"""Costs below zero, as in a profile that is itself a difference."""

from timeloom.formats.build.builder import Builder
from timeloom.formats.model import Metric, Region
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.viewer.app.comparison import Comparison
from timeloom.viewer.app.panels import changes
from timeloom.workflows.suite.index import total_change


def written(path, cost):
    with Builder(path) as builder:
        builder.drop_timeline()
        metric = builder.metric(Metric("space", "bytes", "exact", "functions"))
        builder.add_function_totals(
            builder.thread("", 0, 0), metric, [builder.region(Region("f"))], [cost], None
        )
    return Trace(path)


def test_a_rise_from_below_zero_is_shown_as_a_rise(tmp_path):
    with written(tmp_path / "base.h5", -200) as base, written(tmp_path / "new.h5", -100) as new:
        comparison = Comparison([base], [new])
        assert changes.query(comparison, {})["totals"]["relative"] == "+50.0%"
        assert total_change(comparison.diff(Selection("space"), "function")) == "+50.0%"
