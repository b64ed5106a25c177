import gzip

import pytest
from cmssw_jobs import BEGIN, CHATTER, COUNTS, NEW, TIMES
from reports import figures, notices, opener

from timeloom.formats.base.errors import TimeloomError

opened = opener()

OLD = f"""{COUNTS}
TimeReport ---------- Module Summary ---[sec]----
TimeReport             per event        per module-run      per module-visit
TimeReport        CPU       Real        CPU       Real        CPU       Real Name
TimeReport   0.100000   0.200000   0.250000   0.500000   0.250000   0.500000 out
T---Report end!
"""

SIZES = """File step4.root Events 400
Branch Name | Average Uncompressed Size (Bytes/Event) | Average Compressed Size (Bytes/Event)
jets: (patJets) 1.2e+06 4000.5
jets: (patJets) 10 0.0625
EventAuxiliary 3 2
"""


def test_a_modules_time_is_its_average_times_the_events(opened):
    trace = opened(NEW)
    assert figures(trace, "real time") == TIMES
    assert figures(trace, column="calls") == {"filter": 10, "out": 4}
    assert trace.complete and not figures(trace, column="inclusive")


def test_the_old_layout_has_cpu_time_too(opened):
    trace = opened(OLD)
    assert (figures(trace), figures(trace, "CPU time")) == ({"out": 2 * 10**9}, {"out": 10**9})


@pytest.mark.parametrize(
    "content",
    [CHATTER + NEW, (CHATTER + NEW).encode("utf-16"), gzip.compress((BEGIN + CHATTER + NEW).encode())],
    ids=["plain", "utf-16", "compressed"],
)
def test_a_report_is_found_at_the_end_of_a_long_log(opened, content):
    assert figures(opened(content)) == TIMES


def test_binary_output_in_a_log_does_no_harm(opened):
    assert figures(opened(BEGIN + "a module printed \0\x1b[0m\n" + NEW)) == TIMES


def test_a_batch_systems_prefix_is_passed_over_and_jobs_add_up(opened):
    trace = opened("".join(f"== CMSSW: {line}\n" for line in (NEW + NEW).splitlines()))
    assert figures(trace)["out"] == 4 * 10**9 and notices(trace)["timereport_jobs"] == 2


def test_without_the_number_of_events_times_stay_per_event(opened):
    trace = opened(NEW.removeprefix(COUNTS))
    assert figures(trace, "real time per event")["out"] == 2 * 10**8 and not figures(trace, column="calls")


def test_the_timing_services_lines_are_summed_and_never_added_to_a_report(opened):
    lines = "TimeModule> 1 1 out Output 0.5\nTimeModule> 2 1 out Output 2.5e-05\nTimeReport> Done\n"
    trace = opened(lines)
    assert (figures(trace), figures(trace, column="calls")) == ({"out": 500_025_000}, {"out": 2})
    trace = opened(lines + NEW)
    assert (figures(trace), figures(trace, "Timing service")) == (TIMES, {"out": 500_025_000})


def test_a_cut_report_is_incomplete(opened):
    trace = opened(NEW[: NEW.rindex("0.500000")])
    assert figures(trace) == {"filter": 70_000} and not trace.complete


def test_a_log_without_a_report_is_told_the_setting(opened):
    with pytest.raises(TimeloomError, match="wantSummary"):
        opened(BEGIN)


def test_sizes_keep_their_fractions_and_equal_names_add_up(opened):
    trace = opened(BEGIN + SIZES)
    assert figures(trace, "compressed size") == {"jets: (patJets)": 4000.5625, "EventAuxiliary": 2}
    assert figures(trace, "uncompressed size")["jets: (patJets)"] == 1_200_010
    assert notices(trace) == {"heading_lines": 1}


def test_the_sizes_of_two_files_are_not_added(opened):
    trace = opened(SIZES + SIZES.replace("3 2", "3 1"))
    assert [figures(trace, name)["EventAuxiliary"] for name in (None, "compressed size 2")] == [2, 1]


def test_sizes_without_titles_are_known_by_their_names(opened):
    trace = opened("patJets_jets__PAT. 20 10.5")
    assert (figures(trace), notices(trace)) == ({"patJets_jets__PAT.": 10.5}, {"unended_line": 1})
