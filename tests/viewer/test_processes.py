"""Processes, lanes and arguments, in `info`, the report and the viewer."""

import json

import pytest
from browser import Viewer, chromium, visit  # noqa: F401
from drawn import HOSTILE, MS, add_calls
from support import timeloom, timeloom_json

from timeloom import open as open_trace
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import ENTER, KIND_BITS, LEAVE, NONE, Lane, LaneKind, LinkKind, Region
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Links
from timeloom.viewer.app.live import Live, Progress
from timeloom.workflows.report import write_report

# ruff: noqa: F811


def add_process(builder, pid, command, start, end, parent=None, status=0):
    """With a main thread, whose index comes second. Times are ms."""
    process = builder.new_process("host", pid)
    process.command, process.exit_status = command.split(), status
    process.parent, process.ppid = parent, parent and parent.pid
    thread = builder.new_thread(process, pid)
    builder.threads[thread].name = process.command[0]
    add_calls(builder, thread, [("main", start * MS, end * MS, [])])
    return process, thread


def write_build(path):
    """Two compilers have the same pid, and the server has a lane of each kind."""
    with Builder(path) as builder:
        builder.settle(0)
        make, _ = add_process(builder, 10, "make -j2", 0, 100)
        _, first = add_process(builder, 11, "cc1 -O2 lapi.c", 10, 30, make)
        _, second = add_process(builder, 11, "cc1 -O2 lvm.c", 30, 90, make, 139)
        server, main = add_process(builder, 12, "node serve.js", 40, 100, make, None)
        for name, lane in [
            ("fetch", Lane(LaneKind.ASYNC)),
            ("stream 7", Lane(LaneKind.STREAM)),
            ("node", Lane(LaneKind.OVERLAP, main)),
        ]:
            thread = builder.new_thread(server, None, lane)
            builder.threads[thread].name = name
            arguments = builder.strings([json.dumps({HOSTILE: HOSTILE, "id": 2**60 + 1}), '{"ok": [true]}'])
            codes = [builder.region(Region("request")) << KIND_BITS | ENTER, LEAVE]
            builder.add_events(thread, [45 * MS, 80 * MS], codes, arguments=arguments)
        builder.add_marks(
            main, [50 * MS], [builder.region(Region("ready"))], builder.strings(['{"port": 80}'])
        )
        builder.add_links(
            Links.of_rows([(LinkKind.MESSAGE, first, 20 * MS, second, 40 * MS, NONE, NONE, 8, NONE, NONE)])
        )
    return path


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return write_build(tmp_path_factory.mktemp("processes") / "build.h5")


@pytest.fixture(scope="module")
def viewer(built):
    with Viewer(built) as running:
        yield running


def tree_of(path):
    return [" ".join(line.split()) for line in timeloom("info", path).stdout.split("\n\n")[1].splitlines()]


def test_info_shows_the_tree_of_processes_and_tells_lanes_from_threads(built):
    assert tree_of(built) == [
        "pid from lasted exit process",
        "10 0 ns 100.0 ms 0 make",
        "11 10.00 ms 20.00 ms 0 ├ cc1 lapi.c",
        "11 30.00 ms 60.00 ms 139 ├ cc1 lvm.c",
        "12 40.00 ms 60.00 ms - └ node serve.js",
    ]
    text = timeloom("info", built).stdout
    assert "of 4 threads and 3 lanes in 4 processes" in text and "stream lane" in text and "None" not in text


def test_scripts_get_each_process_and_each_threads_place_among_them(built):
    info = timeloom_json("info", built)
    assert info["processes"][2] == {
        "host": "host", "pid": 11, "ppid": 10, "parent": 0, "name": "cc1", "label": "cc1 lvm.c", "rank": None,
        "command": ["cc1", "-O2", "lvm.c"], "start": 30 * MS, "end": 90 * MS, "exit_status": 139,
    }  # fmt: skip
    assert [(each["process"], each["tid"], each["lane"]) for each in info["threads"][2:]] == [
        (2, 11, None), (3, 12, None), (3, None, "async"), (3, None, "stream"), (3, None, "overlap"),
    ]  # fmt: skip
    with open_trace(built) as trace:
        assert trace.info() == info
        assert trace.messages().ids == [11, 11]
        assert {call.tid for call in trace.calls("request").slowest} == {12, None}  # A lane has its owner's.


def test_the_tree_of_thousands_keeps_the_longest_and_a_failure_with_their_ancestors(tmp_path):
    with Builder(tmp_path / "many.h5") as builder:
        builder.settle(0)
        make, _ = add_process(builder, 1, "make", 0, 5000)
        for n in range(1000):
            driver, _ = add_process(builder, 2, f"gcc {n}.c", n, 2 * n + 2, make)
            add_process(builder, 3, f"cc1 {n}.c", n, 2 * n + 1, driver, int(n < 5))
    tree = tree_of(tmp_path / "many.h5")
    assert len(tree) == 22 and tree[-1] == "... and 1,981 more, of which 2 failed; --format json lists all"
    assert tree[2].endswith("0 ├ gcc 2.c") and tree[3].endswith("1 │ └ cc1 2.c")
    assert tree[-3].endswith("└ gcc 999.c") and tree[-2].endswith("└ cc1 999.c")


def test_the_report_names_processes_by_their_labels(built, tmp_path):
    findings = write_report(built, tmp_path / "out.html")
    page = (tmp_path / "out.html").read_text()
    assert all(text in page for text in ("cc1 lapi.c 11", "cc1 lvm.c 11", "fetch (async lane)"))
    assert not any("spread unevenly" in finding for finding in findings)


def test_a_live_view_tells_apart_those_with_the_same_numbers(built):
    live = Live(Trace(built), None, (), lambda: Progress("finished"))
    edition = live.hold_latest()
    processes, threads = zip(*edition.outline()["identities"], strict=True)
    edition.release()
    live.close()
    assert (len(set(processes)), len(set(threads))) == (4, 7)


def texts(tab, selector):
    tab.settle()
    return tab.page.locator(selector).all_text_contents()


def terms(tab, within):
    return dict(zip(texts(tab, f"{within} dt"), texts(tab, f"{within} dd"), strict=True))


@pytest.mark.long
def test_the_timeline_groups_threads_and_lanes_under_their_processes(visit, viewer):
    tab = visit(viewer.url)
    assert texts(tab, ".label.process .title") == ["make", "cc1 lapi.c", "cc1 lvm.c", "node serve.js"]
    assert texts(tab, ".label.process .detail")[2:] == [
        "pid 11 · 1 thread · exit status 139",
        "pid 12 · 1 thread · 3 lanes",
    ]
    assert "4 threads · 3 lanes" in tab.page.locator("header").first.text_content()
    assert texts(tab, ".label.row .detail") == ["10", "11", "11", "12", "overlap", "async", "stream"]
    assert tab.page.locator(".label.process > div").nth(2).get_attribute("title").splitlines() == [
        "cc1 lvm.c",
        "Command: cc1 -O2 lvm.c",
        "Parent: make (pid 10)",
        "Started: 30.00 ms",
        "Ended: 90.00 ms",
        "Exit status: 139 (Segmentation fault)",
    ]
    for text, details in ("LVM.c", ["11"]), ("async", ["async"]):
        tab.page.fill("#filter", text)
        assert texts(tab, ".label.row .detail") == details


@pytest.mark.long
def test_details_give_the_process_and_the_arguments_as_text(visit, viewer):
    tab = visit(viewer.url)
    tab.page.mouse.click(*tab.point(0.6, row=5))
    assert terms(tab, "#arguments") == {HOSTILE: HOSTILE, "id": str(2**60 + 1), "ok": "[true]"}
    assert terms(tab, "#details")["Lane"] == "fetch (async lane)"
    assert terms(tab, "#process")["Command"] == "node serve.js"
    tab.page.mouse.click(*tab.point(0.5, among="series"))
    assert terms(tab, "#arguments") == {"port": "80"}
    tab.page.mouse.click(*tab.point(0.6, row=2))
    assert terms(tab, "#arguments") == {}
    assert terms(tab, "#details")["Thread"] == "cc1 lvm.c 11"
    assert terms(tab, "#process")["Name"] == "cc1 lvm.c (pid 11)"
