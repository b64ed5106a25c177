"""The Python API as its user meets it."""

import inspect
import itertools
import json
import math
import pickle
import sys
from dataclasses import asdict

import numpy as np
import pytest
from promises.figures import printed_json, within
from promises.surface import RANKS, SUMMARY, TOUR
from support import run

import timeloom


@pytest.fixture(scope="module")
def tour():
    with timeloom.open(TOUR) as trace:
        yield trace


@pytest.mark.parametrize(
    ("verb", "path", "words", "options"),
    [
        ("profile", TOUR, ["--by", "path", "--top", "9"], {"by": "path", "top": 9}),
        ("calls", TOUR, ["round", "--slowest", "2"], {"name": "round", "slowest": 2}),
        ("imbalance", TOUR, ["--region", "main"], {"region": "main"}),
        ("waits", TOUR, ["--kind", "lock"], {"kinds": "lock"}),
        ("messages", RANKS, [], {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_result_outlives_its_trace_and_has_what_the_command_prints(verb, path, words, options):
    with timeloom.open(path) as trace:
        result = getattr(trace, verb)(**options)
    assert type(result) is getattr(timeloom, verb.title())
    ours, theirs = json.loads(json.dumps(asdict(result))), printed_json(verb, path, *words)
    for row, printed in zip(ours.get("rows", ()), theirs.pop("rows", ()), strict=True):
        assert within(row, printed) == within(printed, row)
    assert within(ours, theirs) == theirs
    assert pickle.loads(pickle.dumps(result)) == result


def test_a_closed_trace_says_so():
    with timeloom.open(SUMMARY) as trace:
        trace.profile()
    trace.close()
    assert trace.path == SUMMARY
    with pytest.raises(timeloom.TimeloomError, match="has been closed"):
        trace.profile()


def test_one_thread_needs_no_list_and_numbers_may_come_from_a_data_frame(tour):
    frame = tour.profile(by="thread").to_pandas()
    assert tour.profile(threads=frame["tid"][0], start=np.float64(0)).total == frame["exclusive"][0]
    assert tour.profile(threads=frame["tid"], top=np.int64(1)).total == frame.attrs["total"]


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda trace: trace.profile(top=-1), "top cannot be negative"),
        (lambda trace: trace.calls("fib", slowest=-1), "slowest cannot be negative"),
        (lambda trace: trace.waits(longest=-1), "longest cannot be negative"),
        (lambda trace: trace.profile(end=math.nan), "nan is not a time"),
        (lambda trace: trace.profile(start="3"), "a number and a unit"),
        (lambda trace: trace.export(trace.path / "under a file.json"), "under a file.json"),
        (lambda trace: timeloom.diff(trace.path, trace.path, fail_above=-0.1), "0.1 for 10%"),
    ],
)
def test_a_bad_value_gets_a_sentence(tour, ask, message):
    with pytest.raises(timeloom.TimeloomError, match=message):
        ask(tour)


def test_printing_a_profile_leaves_out_its_rows(tour):
    assert "fib" not in repr(tour.profile()) and "metric='time'" in repr(tour.profile())


def test_a_program_that_only_annotates_loads_no_analysis():
    loaded = run(sys.executable, "-c", "import sys, timeloom; print(*sys.modules)").stdout.split()
    assert "timeloom.api.annotations" in loaded and not {"numpy", "timeloom.api.reading"} & set(loaded)


ODD = [
    None,
    -1,
    2.5,
    10**30,
    math.inf,
    "x",
    "\0",
    b"x",
    [None],
    {},
    object(),
    np.array(1),
    np.timedelta64(1, "s"),
]


@pytest.mark.parametrize(
    "verb", ["profile", "calls", "imbalance", "waits", "messages", "export", "open", "diff"]
)
def test_any_argument_gives_a_result_or_a_sentence(tour, verb, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    function = getattr(timeloom if verb in ("open", "diff") else tour, verb)
    usual = {"name": "round", "path": TOUR if verb == "open" else "o.folded", "force": True}
    usual |= {"base": SUMMARY, "new": SUMMARY}
    parameters = inspect.signature(function).parameters
    for name, value in itertools.product(parameters, ODD):
        try:
            result = function(**{key: usual[key] for key in usual.keys() & parameters} | {name: value})
        except timeloom.TimeloomError as error:
            assert str(error).endswith("."), (name, value)
            assert value is not None or name in usual
        else:
            assert result is not None


def test_none_stands_for_the_default(tour):
    assert tour.calls("round", slowest=None, threads=None) == tour.calls("round")
    assert tour.waits(kinds=None, longest=None) == tour.waits()
    assert tour.profile(by=None, sort=None) == tour.profile()


@pytest.mark.parametrize("odd", [{"port": "80"}, {"port": 70_000}, {"base": 3}, {"source_roots": 3}])
def test_show_refuses_an_odd_argument_before_it_listens(tour, odd):
    with pytest.raises(timeloom.TimeloomError, match=f"{next(iter(odd))} cannot be"):
        tour.show(**odd)


@pytest.mark.parametrize("arguments", [{"path": 3}, {"events": [1]}, {"frequency": "x"}])
def test_a_recording_refuses_odd_arguments(arguments):
    with pytest.raises(timeloom.TimeloomError, match="cannot be"):
        timeloom.recording(**arguments)
