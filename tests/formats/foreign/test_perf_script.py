import pytest

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.opening import open_any
from timeloom.formats.profiles.profile import Selection, profile

CHAIN = """\
\t            1145 add<void (int)>::operator()(int) const+0xffff018fd5dce000 (/opt/a (b)/app (deleted))
\t          400570 Lazy: a;b c.js:1 (/tmp/perf-7.map)
\t            117a _Z4stepi+0x1e (/opt/app)
"""
PATH = ("step(int)", "Lazy: a;b c.js:1", "add<void (int)>::operator()(int) const")


def opened(folder, text):
    (folder / "script").write_text(text)
    return open_any(folder / "script")


def paths(trace, metric=None):
    rows = profile(trace, Selection(metric=metric), by="path").rows
    return {row.path: row.exclusive for row in rows if row.exclusive}


def notices(trace):
    return {notice.name: count for notice, count in trace.notices.items()}


@pytest.mark.parametrize("indent", ["\t", "    ", None])
@pytest.mark.parametrize(
    ("line", "thread", "event", "value", "timeline"),
    [
        ("dd    12/13    [001] 5.000001:        700 cycles:ppp: ", ("dd", 12, 13), "cycles:ppp", 700, True),
        (
            "pool 7 of 9    13 5.000000001: cpu/event=0x3c/u:",
            ("pool 7 of 9", 13, 13),
            "cpu/event=0x3c/u",
            1,
            True,
        ),
        ("sshd: me    13 cycles:", ("sshd: me", 13, 13), "cycles", 1, False),
        ("worker 2    13        700   cycles: ", ("worker 2", 13, 13), "cycles", 700, False),
        ("app        700 cycles: ", ("app", 0, 0), "cycles", 700, False),
        (":-1    -1 [000] K     5.000001: cycles: ", (":-1", -1, -1), "cycles", 1, True),
        ("app    13 5.000001:        700 ", ("app", 13, 13), "samples", 700, True),
        ("cc1    13 [001] 5.000001: irq:entry: at 4.500000: 3 (2, f)", ("cc1", 13, 13), "irq:entry", 1, True),
    ],
)
def test_any_field_of_a_samples_line_may_be_missing(tmp_path, indent, line, thread, event, value, timeline):
    chain = "".join((indent + frame[1:]) if indent else frame.lstrip() for frame in CHAIN.splitlines(True))
    with opened(tmp_path, f"{line}\n{chain}\n" * 2) as trace:
        assert paths(trace, event) == {PATH: 2 * value}
        assert [(found.name, found.pid, found.tid) for found in trace.threads] == [thread]
        assert (trace.has_timeline, trace.complete) == (timeline, True)


def test_a_frame_on_the_samples_line_may_follow_a_data_address_or_a_tracepoints_fields(tmp_path):
    text = (
        "  dd     7 2.000000:          5 page-faults:      7f0000001000           400570 add+0x1 (/bin/dd)\n"
        "  dd     7 1.500000: syscalls:enter: NR 3 (2, 4)\n"
        "  dd     7 1.000000: syscalls:enter: NR 3 (2, ffffffffffffff80) ffffffff81448372 enter ([kernel])\n"
        "  dd     7 1.600000: PERF_RECORD_LOST lost 9\n"
    )
    with opened(tmp_path, text) as trace:
        assert paths(trace, "page-faults") == {("add",): 5}
        assert paths(trace, "syscalls:enter") == {("enter",): 1, ("[unknown]",): 1}
        assert (trace.duration, trace.samples, notices(trace)["samples-lost"]) == (10**9, 3, 9)


def test_source_lines_inlined_frames_and_the_header_are_kept(tmp_path):
    text = (
        "# hostname : node7\n# cmdline : perf record ./app\n#\n"
        "app     7 1.000000:     250000 cpu-clock:u: \n"
        "\t            1145 inner+0xc\n  my file.c:3 (inlined)\n"
        "\t            1145 outer+0xc (/opt/app)\n  app.c:40\n"
        "\t            1070 _start+0x20 (/opt/app)\n  app[1070]\n\n"
    )
    with opened(tmp_path, text) as trace:
        result = profile(trace, by="line")
        (row,) = result.rows
        assert (row.name, row.module, row.file, row.line) == ("inner", "/opt/app", "my file.c", 3)
        assert (result.unit, result.total, notices(trace)) == ("ns", 250_000, {})
        assert (trace.run.host, trace.run.command) == ("node7", ["perf", "record", "./app"])


def test_a_stack_cut_within_a_line_is_marked_as_truncated(tmp_path):
    sample = "app     7 1.000000:          3 cycles: \n" + CHAIN
    with opened(tmp_path, f"{sample}\n{sample[:-20]}") as trace:
        assert paths(trace) == {PATH: 3, ("[truncated]", *PATH[1:]): 3}
        assert notices(trace) == {"cut_short": 1}


def test_messages_between_samples_are_counted_and_are_not_samples(tmp_path):
    sample = "app     7 1.000000:          3 cycles: \n" + CHAIN + "\n"
    with opened(tmp_path, f"Warning: 2 things\n{sample}Warning: 1 more\n{sample}") as trace:
        assert paths(trace) == {PATH: 6}
        assert notices(trace) == {"heading_lines": 1, "skipped_lines": 1}


def test_a_log_with_times_is_not_taken_for_samples(tmp_path):
    with pytest.raises(TimeloomError, match="perf-script"):
        opened(tmp_path, "server 12 1700000000.123456: error: bad cafe (retrying)\n" * 3)


@pytest.mark.parametrize("line", ["dd     7     \x1c   700 cycles:", "dd     7 1.000000: \x1c700 cycles:"])
def test_a_control_character_among_the_blanks_before_a_period_is_a_blank(tmp_path, line):
    with opened(tmp_path, f"{line}\n{CHAIN}\n") as trace:
        assert paths(trace) == {PATH: 700}


def test_a_fork_gives_a_process_its_parent(tmp_path):
    forks = [(13, 13, 12), (12, 12, 7), (13, 14, 13)]
    text = "".join(f"sh 12/12 5.000001: PERF_RECORD_FORK({p}:{t}):({by}:{by})\n" for p, t, by in forks)
    text += "".join(f"sh {pid}/{pid} 5.000002: 700 cycles: \n{CHAIN}\n" for pid in (12, 13))
    with opened(tmp_path, text) as trace:
        shell, child = trace.processes
        assert (shell.ppid, shell.parent, child.ppid, child.parent) == (7, None, 12, shell)
