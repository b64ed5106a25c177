import random
from xml.etree import ElementTree

import pytest
from synthetic import add_events, add_samples, plain_flat, plain_paths, random_events, write_trace

from timeloom.formats.build.builder import Builder
from timeloom.formats.exporting import export
from timeloom.formats.model import Location, Metric, Region
from timeloom.formats.opening import open_any
from timeloom.formats.profiles.profile import profile
from timeloom.formats.query.selection import Selection

NAMES = ["main", 'a<b>&"c"', "it's\ttabbed\nand broken", "日本語", " ]]> "]


def own_costs(trace, metric, by="function"):
    result = profile(trace, Selection(metric), by)
    rows = {(r.name, r.module, r.file, r.line): r.exclusive for r in result.rows if r.exclusive}
    return result.unit, result.basis, rows


@pytest.mark.parametrize("seed", range(4))
def test_export_then_import_keeps_every_metrics_exclusive_profile(tmp_path, seed):
    chance = random.Random(seed)
    with Builder(tmp_path / "trace.h5") as builder:
        for tid in (1, 2):
            events = random_events(seed + 10 * tid, 300, NAMES)
            add_events(builder, builder.thread("host", 1, tid), events, module="/bin/app", line=tid)
        metric = builder.metric(Metric("energy", "joules", "sampled", scale=1000))
        samples = [(time, chance.randrange(10**9), chance.choices(NAMES, k=3)) for time in range(100)]
        places = [builder.location(Location(0, "a.c", chance.randint(1, 5))) for _ in samples]
        add_samples(builder, builder.thread("host", 1, 3), metric, samples, places, file="a.c")
    with open_any(tmp_path / "trace.h5") as trace:
        (loss,) = export(trace, Selection(), tmp_path / "out.xml")
        assert all(lost in loss for lost in ("timeline", "call paths", "call counts", "3 are summed"))
        with open_any(tmp_path / "out.xml") as copy:
            assert not copy.notices and copy.default_metric.name == "time"
            for question in (("time",), ("energy",), ("energy", "line")):
                assert own_costs(copy, *question) == own_costs(trace, *question)


def test_a_window_of_one_thread_is_written_as_plain_xml(tmp_path):
    events = random_events(1, 400)
    start, end = events[100][0], events[300][0]
    with open_any(write_trace(tmp_path / "trace.h5", events, random_events(2, 100))) as trace:
        export(trace, Selection(None, start, end, [0]), tmp_path / "out.xml")
    procedures = ElementTree.parse(tmp_path / "out.xml").findall("PROFILESCOPETREE/PGM/LM/F/P[M]")
    wanted = {name: row[1] for name, row in plain_flat(plain_paths(events, start, end)).items() if row[1]}
    assert {p.get("n"): int(p.find("M").get("v")) for p in procedures} == wanted


def test_a_name_that_xml_cannot_hold_is_changed_and_reported(tmp_path):
    with Builder(tmp_path / "trace.h5") as builder:
        builder.drop_timeline()
        metric = builder.metric(Metric("size", "bytes", "exact", "functions"))
        builder.add_function_totals(builder.thread("", 0, 0), metric, [builder.region(Region("a\x1b"))], [5])
    with open_any(tmp_path / "trace.h5") as trace:
        losses = export(trace, Selection(), tmp_path / "out.xml")
    assert losses == ["Names whose control characters were replaced: 1."]
    assert ElementTree.parse(tmp_path / "out.xml").find(".//P").get("n") == "a\ufffd"
