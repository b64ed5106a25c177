import gzip
import json
import random

import pytest
from cmssw_jobs import BEGIN, CHATTER, MIB, NEW, SUMMARY, TIMES, heading, job
from reports import figures, notices, opener
from support import in_process, printed

from timeloom.analysis.calls.calls import calls
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.foreign.cmssw import timeline, totals
from timeloom.formats.opening import open_any

opened = opener()

SECOND = 10**9


def check(label, vsize, rss):
    return f"MemoryCheck: module Class:{label} VSIZE {vsize} RSS {rss}\n"


def metrics(trace):
    return [metric.name for metric in trace.metrics]


def durations(trace, name):
    return {call.args["event"]: call.duration for call in calls(trace, name, slowest=None).slowest}


@pytest.mark.parametrize("streams", [1, 4])
@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_modules_have_their_true_time_and_their_true_part_of_the_greatest_size(opened, seed, old, streams):
    made = job(seed, streams=streams, old=old)
    trace = opened(made.text)
    assert figures(trace) == {label: sum(each.values()) for label, each in made.calls.items()}
    assert figures(trace, column="calls") == dict.fromkeys(made.calls, 20)
    assert figures(trace, "event time") == {"whole event": sum(made.events.values())}
    for place, size in enumerate(("RSS", "VSIZE"), 1):
        assert figures(trace, f"{size} growth") == +made.growth[size]
        assert figures(trace, f"peak {size}") == {"whole job": max(each[place] for each in made.readings)}
    assert trace.complete and ("cmssw_shared_memory" in notices(trace)) == (streams > 1)


@pytest.mark.parametrize("streams", [1, 4])
def test_each_call_has_its_duration_and_its_events_number_but_no_date(opened, streams):
    made = job(1, streams=streams)
    trace = opened(made.text + NEW + SUMMARY)
    assert {label: durations(trace, label) for label in made.calls} == made.calls
    assert durations(trace, "whole event") == made.events
    slowest = calls(trace, "tracks").slowest[0]
    assert slowest.args["run"] == 7 and slowest.wall_clock is None and "cmssw_end_to_end" in notices(trace)


def test_no_call_is_lost_when_events_never_end_and_few_lines_are_held(opened, monkeypatch):
    for name, value in {"_MOST_OPEN": 3, "_MOST_HELD": 7, "_BATCH": 5}.items():
        monkeypatch.setattr(timeline, name, value)
    made = job(2, streams=4, memory=False)
    trace = opened("".join(f"{line}\n" for line in made.lines if line.startswith("TimeModule>")))
    assert {label: durations(trace, label) for label in made.calls} == made.calls


def test_an_old_events_cpu_time_is_among_its_arguments(opened):
    (call,) = calls(opened("TimeEvent> 20 1 5.5 5.25 249.5\n"), "whole event").slowest
    assert (call.duration, call.args) == (5.5 * SECOND, {"run": 1, "event": 20, "cpu_seconds": 5.25})


@pytest.mark.parametrize("prefix", ["", "== CMSSW: "])
def test_one_log_gives_each_report_as_a_metric_and_the_time_report_first(opened, prefix):
    made = job(3)
    trace = opened("".join(f"{prefix}{line}\n" for line in (made.text + NEW + SUMMARY).splitlines()))
    assert figures(trace) == TIMES and trace.complete
    assert figures(trace, "Timing service")["out"] == sum(made.calls["out"].values())
    assert figures(trace, "RSS growth") == +made.growth["RSS"]
    assert figures(trace, "VSIZE change") == {"tracks": 9.5 * MIB, "out": -MIB}
    assert figures(trace, "early VSIZE change") == {"tracks": 128 * MIB, "once": 2 * MIB}
    assert figures(trace, "largest VSIZE change") == {"tracks": 100 * MIB, "once": 2 * MIB}
    assert [figures(trace, f"peak {size}")["whole job"] / MIB for size in ("RSS", "VSIZE")] == [1200, 2000]
    parts = "before the loop", "event loop", "after the loop"
    assert [figures(trace, "job time")[part] / SECOND for part in parts] == [10, 40, 0.5]
    assert [figures(trace, "job CPU time")[part] / SECOND for part in parts] == [8, 150, 0.25]
    assert trace.run.settings["event throughput"] == "0.5 a second"


@pytest.mark.parametrize(
    ("rows", "parts"),
    [
        (" Min: 0.5\n Max: 2\n", {"whole job": 9}),
        (" - Total loop:  0\n - Total init:  3\n", {"whole job": 9}),
        (" - Total loop:  8\n", {"event loop": 8, "outside the loop": 1}),
        (" - Total loop:  8\n - Total init:  1.00001\n", {"event loop": 8, "before the loop": 1.00001}),
        (" - Total loop:  8\n - Total init:  5\n", {"event loop": 8, "outside the loop": 1}),
    ],
)
def test_a_summary_alone_gives_the_parts_of_the_job_that_it_knows(opened, rows, parts):
    trace = opened(f"{CHATTER}TimeReport> Time report complete in 9 seconds\n Time Summary: \n{rows}")
    assert figures(trace) == {part: round(seconds * SECOND) for part, seconds in parts.items()}


def test_the_rss_of_key_events_is_not_taken_for_the_peak(opened):
    assert metrics(opened(SUMMARY[: SUMMARY.index("MemoryReport> Peak rss")])) == ["peak VSIZE"]


def test_readings_after_events_give_peaks_and_blame_no_module(opened):
    trace = opened("MemoryCheck: event : VSIZE 900 0 RSS 500 0\nMemoryCheck: event : VSIZE 950 0 RSS 400 0\n")
    assert metrics(trace) == ["peak RSS", "peak VSIZE"] and figures(trace) == {"whole job": 500 * MIB}
    assert not trace.has_timeline


def test_small_rises_of_a_large_size_keep_their_digits(opened):
    trace = opened(
        check("a", "10251.1 0.03125", "99 0") + check("b", "10251.1 0.015625", "99 0 HEAP-ARENA [")
    )
    assert figures(trace, "VSIZE growth") == {"a": MIB / 32, "b": MIB / 64}


def test_growth_whose_line_is_missing_goes_to_no_module(opened):
    trace = opened(check("a", "900 0", "500 1") + check("b", "900 0", "512 2"))
    assert figures(trace) == {"a": MIB, "b": 2 * MIB, "[unknown]": 10 * MIB}


def test_each_job_of_a_log_grows_from_its_own_start(opened):
    made = job(4)
    alone = "".join(f"{line}\n" for line in made.lines if line.startswith("MemoryCheck:"))
    assert figures(opened(alone * 2), "RSS growth") == made.growth["RSS"] + made.growth["RSS"]
    other = BEGIN + check("b", "2000 0", "100 2")
    assert figures(opened(check("a", "900 0", "500 1") + other)) == {"a": MIB, "b": 2 * MIB}
    trace = opened((made.text + SUMMARY) * 2)
    assert figures(trace, "job time")["event loop"] == 80 * SECOND and not trace.run.settings
    assert figures(trace, "peak RSS") == {"whole job": 1200 * MIB} and notices(trace)["timereport_jobs"] == 2


def test_events_whose_lines_were_suppressed_and_a_job_that_never_ended_are_told(opened):
    assert notices(opened(job(1, events=5).text + SUMMARY))["cmssw_thinned"] == 15
    assert not opened("TimeReport> Report activated\n" + job(1).text).complete


def test_lines_that_other_output_has_broken_are_counted_and_give_no_figure(opened):
    broken = [f"TimeModule> 1 1 a {end}" for end in ("A 0.5Begin", "A", "A -2", "A" + " >," * 10**5)]
    broken += ["TimeEvent> 1 1 nan", check("a", "900 0", "500 1x"), check("a", "900", "500 1")]
    trace = opened("\n".join([*broken, "unendedTimeModule> 2 1 a A 2\n"]))
    assert (figures(trace), notices(trace)["skipped_lines"]) == ({"a": 2 * SECOND}, len(broken))


def test_a_log_with_only_unreadable_lines_says_so(opened):
    with pytest.raises(TimeloomError, match="1 line of the Timing service"):
        opened(BEGIN + "TimeModule> 1 1 a A 0,5\n")


def test_too_many_modules_are_refused(opened, monkeypatch):
    monkeypatch.setattr(totals, "MOST_MODULES", 10)
    with pytest.raises(TimeloomError, match="over 10 modules"):
        opened("".join(f"TimeModule> 1 1 m{n} A 1\n" for n in range(12)))


def test_other_output_between_any_two_lines_changes_no_figure(opened):
    made, chance = job(5, streams=2), random.Random(5)
    noise = [
        "Time to go",
        "%MSG-w Other:  a:b Run: 1 Event: 2\nodd\n%MSG",
        "MemoryCheck -w 3",
        "",
        "Total: x",
    ]
    lines = (made.text + NEW + SUMMARY).splitlines()
    text = "".join(f"{line}\n" + f"{chance.choice(noise)}\n" * (chance.random() < 0.2) for line in lines)
    clean, noisy = opened("\n".join(lines) + "\n"), opened(gzip.compress(text.encode()))
    assert [figures(noisy, name) for name in metrics(clean)] == [figures(clean, n) for n in metrics(clean)]


def readings(tmp_path, text):
    """The time, event, RSS and VSIZE of each, once the counter is seen to agree."""
    (log := tmp_path / "job.log").write_text(text)

    def rows(sql):
        answer = json.loads(printed("query", log, sql, "--format", "json"))
        return [tuple(row.values()) for row in answer["rows"]]

    columns = ", ".join(f"extract_arg(arg_set_id, '{key}') as {key}" for key in ("event", "rss", "vsize"))
    found = rows(f"select ts, {columns} from slice where name = 'memory check' order by ts, id")
    assert sorted(rows("select ts, value from counter")) == sorted((r[0], v) for r in found for v in r[2:])
    return found


def test_readings_with_no_timing_lines_follow_their_headings_even_folded_ones(tmp_path):
    made = job(1, timing=False)
    assert readings(tmp_path, made.text) == [(n * SECOND, *each) for n, each in enumerate(made.readings)]


def test_the_end_of_summer_time_does_not_move_readings(tmp_path):
    stamps = "27-Oct-2024 02:59:50 CEST", "27-Oct-2024 02:00:20 CET"
    text = "".join(f"%MSG-w MemoryCheck:  source {stamp} x\n" + check("a", "9 0", "5 1") for stamp in stamps)
    assert [time for time, *_ in readings(tmp_path, text)] == [0, 30 * SECOND]


@pytest.mark.parametrize("first", [True, False])
def test_a_reading_after_an_event_lies_at_its_end_whichever_service_prints_first(tmp_path, first):
    text = ""
    for event in (1, 2):
        reading = f"{heading('PostModule', event)}\nMemoryCheck: event : VSIZE 9 0 RSS {event} 0\n%MSG\n"
        text += reading * first + f"TimeEvent> {event} 7 2\n" + reading * (not first)
    assert readings(tmp_path, text) == [(2 * n * SECOND, n, n * MIB, 9 * MIB) for n in (1, 2)]


def test_each_reading_of_a_job_with_several_streams_keeps_its_event(tmp_path):
    made = job(1, streams=4)
    assert sorted(row[1:] for row in readings(tmp_path, made.text)) == sorted(made.readings)


def test_totals_survive_a_copy_and_are_never_given_for_a_window(tmp_path):
    (log := tmp_path / "job.log").write_text(job(1).text + NEW + SUMMARY)
    in_process("convert", log, "--thread", 0, "-o", tmp_path / "copy.h5")
    in_process("convert", log, "--from", "1s", "-o", tmp_path / "cut.h5")
    with open_any(tmp_path / "copy.h5") as copy, open_any(tmp_path / "cut.h5") as cut:
        assert figures(copy) == TIMES and copy.has_timeline
        assert metrics(cut) == ["Timing service", "event time"]
    assert "only for the whole run" in in_process("profile", log, "--from", "1s", status=2).stderr
    assert "tracks" in printed("profile", log, "--from", "1s", "--metric", "Timing service")
    for name in ("out.json", "out.pftrace"):
        assert "left out: real time, RSS growth" in in_process("convert", log, "-o", tmp_path / name).stderr


def test_the_table_of_modules_has_no_column_for_the_whole_job(tmp_path):
    (log := tmp_path / "job.log").write_text(NEW + SUMMARY[SUMMARY.index("TimeReport>") :])
    assert "job time, exact" not in printed("profile", log)
