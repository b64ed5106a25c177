import random
from itertools import pairwise

import pytest
from importing import notices
from support import require, run

from timeloom.analysis.calls.calls import calls
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.opening import open_any

MS = 10**6
MORNING = 1_700_000_000 * 10**9
HOUR = 3600 * 10**9


def lines(began, *steps, version=5):
    """A step is its start and end in ms, and its outputs."""
    return [
        f"{start}\t{end}\t{began and began + MS * (start if version > 5 else end)}\t{output}\t{end:x}\n"
        for start, end, *outputs in steps
        for output in outputs
    ]


def log(*parts, version=5):
    return f"# ninja log v{version}\n" + "".join(line for part in parts for line in part)


def steps_of(trace):
    found = calls(trace, "*", slowest=None).slowest
    return sorted(
        (c.start // MS, (c.start + c.duration) // MS, *c.args.get("outputs", [c.name])) for c in found
    )


FULL = [(0, 300, "a.o"), (2, 900, "my b.o", "b.d"), (300, 1000, "c.o"), (1000, 1500, "app")]
SMALL = log(lines(MORNING, *FULL))


@pytest.mark.parametrize("version", [5, 6, 7])
def test_a_step_is_one_call_however_many_outputs_it_has(load, version):
    trace = load(log(lines(MORNING, *FULL, version=version), version=version))
    assert (steps_of(trace), notices(trace), trace.run.started) == (FULL, {}, MORNING)
    assert [thread.name for thread in trace.threads] == ["job 1", "job 2"]


@pytest.mark.parametrize(
    ("earlier", "last"),
    [
        (lines(MORNING, *FULL), [(0, 250, "a.o"), (250, 700, "app")]),
        (lines(MORNING, (0, 100, "a.o")), [(0, 900, "a.o")]),
        (lines(MORNING, (0, 100, "a.o")), [(0, 900, "b.o")]),
    ],
    ids=["ends go back", "an output is built again", "only the dates tell"],
)
def test_only_the_last_build_is_read(load, earlier, last):
    trace = load(log(earlier, lines(MORNING + HOUR, *last)))
    assert (steps_of(trace), notices(trace)) == (last, {"earlier_builds": len(earlier)})


def test_a_step_that_left_its_output_as_it_was_belongs_to_the_build_that_waited_for_it(load):
    trace = load(log(lines(MORNING, (0, 50, "version.h")), lines(MORNING + HOUR, (50, 400, "a.o"))))
    assert steps_of(trace) == [(0, 50, "version.h"), (50, 400, "a.o")]


@pytest.mark.parametrize(
    ("date", "started"), [(1_700_000_001, MORNING), (7_217_032_010_000_000, MORNING), (0, None)],
    ids=["seconds", "Windows", "none"],
)  # fmt: skip
def test_dates_are_read_in_any_unit(load, date, started):
    assert load(log([f"0\t1000\t{date}\ta.o\t1f\n"])).run.started == started


@pytest.mark.parametrize("seed", range(8))
def test_the_last_of_any_builds_is_found_even_when_recompacted_and_takes_no_more_lanes_than_it_needs(
    load, seed
):
    chance, version, written = random.Random(seed), 5 + seed % 3, []
    for number in range(4):
        starts = {
            f"{each}.o": chance.randrange(2000) for each in chance.sample(range(60), chance.randint(8, 40))
        }
        last = [(start, start + chance.randint(1, 900), name) for name, start in starts.items()]
        written += lines(MORNING + number * HOUR, *sorted(last, key=lambda step: step[1]), version=version)
    latest = list({line.split("\t")[3]: line for line in written}.values())
    most = max(sum(start <= time < end for start, end, _ in last) for time, _, _ in last)
    for kept in written, chance.sample(latest, len(latest)):
        trace = load(log(kept, version=version))
        assert (steps_of(trace), len(trace.threads)) == (sorted(last), most)
        found = sorted(calls(trace, "*", slowest=None).slowest, key=lambda call: (call.tid, call.start))
        assert all(a.tid != b.tid or a.start + a.duration <= b.start for a, b in pairwise(found))


def test_a_line_that_cannot_be_read_is_left_out(load):
    trace = load(SMALL + "9\t3\t0\tbackwards\t1\n1500\t16")
    assert (steps_of(trace), notices(trace)) == (FULL, {"skipped_lines": 2, "unended_line": 1})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (log(), "lists no steps"),
        (log(lines(0, *FULL), version=4), "version 4"),
        (log(lines(0, *((n, 10**6 + n, f"{n}.o") for n in range(20_001)))), "20,000 slices at once"),
    ],
    ids=["empty", "old", "wide"],
)
def test_a_log_that_is_of_no_use_is_refused(load, text, cause):
    with pytest.raises(TimeloomError, match=cause):
        load(text)


def test_what_ninja_writes_is_read(tmp_path):
    rules = "rule t\n  command = touch $out\nbuild a b: t\nbuild c: t\nbuild app: t a c\n"
    (tmp_path / "build.ninja").write_text(rules)

    def built():
        run(require("ninja"), cwd=tmp_path)
        with open_any(tmp_path / ".ninja_log") as trace:
            return sorted(step[2:] for step in steps_of(trace))

    assert built() == [("a", "b"), ("app",), ("c",)]
    (tmp_path / "app").unlink()
    assert built() == [("app",)]
