"""The panels in Chromium, held to the commands' figures; and their queries on traces too large to click."""

import csv
import json
import os
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from browser import Viewer, chromium, visit  # noqa: F401
from drawn import HOSTILE, MS, TEMPLATE, add_calls, add_samples, named_thread, write_woven
from playwright.sync_api import expect
from support import PROGRAMS, timeloom, timeloom_json

from timeloom.analysis.calls.durations import spread_blocks
from timeloom.analysis.sources import LARGEST, checked_roots, read_source
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import KIND_BITS, LEAVE, NONE, Location, Metric, Region
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import EVENT_BLOCK
from timeloom.viewer.app.channel import respond
from timeloom.viewer.app.queries import Queries

pytestmark = pytest.mark.long

# ruff: noqa: F811

FORMULA = "=cmd|' /C calc'!A0"
SECRET = "int private_text;"
WINDOW = 50 * MS, 320 * MS  # locks.c sleeps and spins for 330 ms at the least.
OPTIONS = "--from", "50ms", "--until", "320ms"


@pytest.fixture(scope="module")
def locks(build, tmp_path_factory):
    path = tmp_path_factory.mktemp("panels") / "locks.h5"
    timeloom("record", "-o", path, "--", build("locks.c", "-O2", "-g", "-pthread", "-finstrument-functions"))
    with Viewer(path, "--source-root", PROGRAMS) as viewer:
        viewer.path = path
        yield viewer


@contextmanager
def own_viewer(visit, *arguments):
    """The tab closes first, so that no late request of it finds the server gone."""
    with Viewer(*arguments) as viewer:
        tab = visit(viewer.url)
        yield tab
        tab.page.close()


def click(tab, target, **named):
    (tab.page.locator(target, **named).first if isinstance(target, str) else target).click()
    tab.settle()


def front(tab, title):
    click(tab, "#tabs button", has_text=title)
    return tab.page.locator("#panels > div:visible")


def move(tab, start, end):
    """Change the window, and keep the panel that is in front."""
    panel = tab.page.locator("#panels > div:visible").get_attribute("data-panel")
    tab.show(start, f"{end}&panel={panel}")


def choose(tab, name):
    tab.page.locator("#panels select:visible").select_option(label=name)
    tab.settle()


def lines(tab, selector="#panels tbody tr[data-region]"):
    """Each row's name, depth and figures."""
    script = """(rows) => rows.map(({dataset, cells: [name, ...cells]}) =>
        [name.title.split("\\n")[0], Number(dataset.depth), cells.map((td) => Number(td.dataset.value))])"""
    return tab.page.locator(selector).evaluate_all(script)


def tree(tab):
    path, found = [], {}
    for name, depth, figures in lines(tab):
        path[depth:] = [name]
        found[tuple(path)] = figures
    return found


def open_all(tab):
    while (closed := tab.page.locator("#panels [aria-expanded=false]")).count():
        click(tab, closed.first)


def paths(path, *options):
    return {tuple(r["path"]): r for r in timeloom_json("profile", path, "--by", "path", *options)["rows"]}


def ask(trace, panel, question=None, **options):
    """The answer as the browser gets it."""
    query = Queries(trace).channels[f"panel.{panel}"]
    answer = json.loads(respond(query, json.dumps({**(question or {}), "options": options}))[0])
    assert "error" not in answer
    return answer


def test_the_profile_filters_by_name_and_downloads_whole(visit, locks):
    tab = visit(locks.url)
    move(tab, *WINDOW)
    tab.page.get_by_label("Filter by name").press_sequentially("PARSE")
    tab.settle()
    assert {"parse"} <= set(tab.table()) <= {"parse", "slow_parse"}
    assert tab.window() == WINDOW  # A and S did not move it.
    with tab.page.expect_download() as download:
        tab.page.get_by_role("button", name="CSV").click()
    timed, sampled = (
        timeloom(
            "profile", locks.path, "--format", "csv", "--metric", m["name"], *OPTIONS
        ).stdout.splitlines()
        for m in sorted(timeloom_json("info", locks.path)["metrics"], key=lambda m: m["name"] != "time")
    )
    assert Path(download.value.path()).read_text("utf-8-sig").splitlines() == timed + sampled[1:]


def test_the_tree_opens_its_hot_path_and_keeps_its_rows_as_the_window_moves(visit, locks):
    tab = visit(locks.url)
    front(tab, "Tree")
    assert ("worker", "handle_request") in tree(tab)
    assert ("worker", "handle_request", "parse", "slow_parse") not in tree(tab)
    open_all(tab)
    move(tab, *WINDOW)
    expected = paths(locks.path, *OPTIONS)
    assert tree(tab) == {path: [r["inclusive"], r["exclusive"], r["calls"]] for path, r in expected.items()}
    click(tab, tab.page.locator("#panels tr", has_text="worker").get_by_label("Close"))
    workers = timeloom_json("calls", locks.path, "worker")["slowest"]
    started = max(call["start"] for call in workers) // MS + 1  # A thread's time before that is [unlogged].
    move(tab, started * MS, (started + 150) * MS)
    assert set(tree(tab)) == {("worker",), ("main",), ("[timeloom]",)}

    move(tab, *WINDOW)
    click(tab, "#panels button", has_text="Bottom-up")
    open_all(tab)
    shown = tree(tab)
    for path, row in expected.items():
        assert shown[path[::-1]] == shown[path[-1:]] == [row["exclusive"], row["inclusive"], row["calls"]]


def test_the_flame_graph_has_the_paths_costs_and_a_click_focuses_and_highlights(visit, locks):
    tab = visit(locks.url)
    move(tab, *WINDOW)
    panel, expected = front(tab, "Flame"), paths(locks.path, *OPTIONS)
    box, outer = (panel.locator(".box", has_text=name) for name in ("update_table", "worker"))
    inclusive = expected["worker", "handle_request", "update_table"]["inclusive"]
    assert int(box.get_attribute("data-value")) == inclusive
    share = inclusive / expected["worker",]["inclusive"]
    assert box.bounding_box()["width"] == pytest.approx(outer.bounding_box()["width"] * share, abs=1)
    box.hover()
    expect(panel.locator(".reading")).to_contain_text("update_table")
    expect(panel.locator(".reading")).to_contain_text("of time, exact")
    click(tab, box)
    assert box.bounding_box()["width"] == panel.locator(".flame").bounding_box()["width"]
    click(tab, ".box", has_text="all")
    expect(panel.locator(".box", has_text="main")).to_be_visible()
    click(tab, box)
    front(tab, "Profile")
    assert {name for name, *_ in lines(tab, "#panels tr[aria-selected=true]")} == {"update_table"}


def test_callers_and_callees_follow_the_highlight_and_a_selected_range(visit, locks):
    tab = visit(f"{locks.url}#select={WINDOW[0]},{WINDOW[1]}")
    click(tab, "#panels tbody tr", has_text="update_table")
    front(tab, "Callers")
    click(tab, "#panels tbody tr", has_text="handle_request")
    rows = {
        path[-1]: [r["inclusive"], r["exclusive"], r["calls"]]
        for path, r in paths(locks.path, *OPTIONS).items()
    }
    callers, own, callees = (
        {name: figures for name, _, figures in lines(tab, f"#panels tbody:nth-of-type({n}) tr[data-region]")}
        for n in (1, 2, 3)
    )
    assert callers == {"worker": rows["handle_request"]}
    assert own == {"handle_request": rows["handle_request"]}
    assert callees == {name: rows[name] for name in ("parse", "update_table")}

    tab.page.wait_for_url("**panel=callers**")
    tab.page.reload()
    tab.settle()
    expect(tab.page.locator("#tabs [aria-selected=true]")).to_have_text("Callers")
    expect(tab.page.locator("#panels select:visible option:checked")).to_have_text("handle_request")


def test_durations_equal_the_calls_command_and_a_slow_call_is_flown_to(visit, locks):
    tab = visit(locks.url)
    panel = front(tab, "Durations")
    expect(panel.locator("option:checked")).to_have_text("handle_request")
    move(tab, *WINDOW)
    expected = timeloom_json("calls", locks.path, "handle_request", *OPTIONS)
    data = "(all) => all.map((each) => ({...each.dataset}))"
    figures = {
        each["figure"]: int(each["value"]) for each in panel.locator("[data-figure]").evaluate_all(data)
    }
    assert figures == {key: expected[key] for key in ("calls", "p50", "p90", "p99", "max")}
    assert sum(int(each["calls"]) for each in panel.locator(".bin").evaluate_all(data)) == expected["calls"]
    rows = panel.locator("tbody tr")
    assert [(int(each["start"]), int(each["duration"])) for each in rows.evaluate_all(data)] == [
        (call["start"], call["duration"]) for call in expected["slowest"]
    ]
    worst = expected["slowest"][0]
    expect(rows.first).to_contain_text(worst["child"]["name"])
    expect(rows.first).to_contain_text(max(("running", "blocked", "preempted"), key=worst.get))
    click(tab, rows.first.locator("button"))
    start, end = tab.window()
    assert (start, end) != WINDOW
    assert start <= worst["start"] < worst["start"] + worst["duration"] <= end
    click(tab, rows.first.locator(".text"))
    expect(panel.locator("option:checked")).to_have_text(worst["child"]["name"])


def test_source_lines_have_the_samples_of_the_profile_by_line(visit, locks):
    tab = visit(locks.url)
    move(tab, *WINDOW)
    panel = front(tab, "Source")
    rows = timeloom_json("profile", locks.path, "--by", "line", *OPTIONS)["rows"]
    hottest = next(row for row in rows if row["file"] and Path(row["file"]).parent == PROGRAMS)
    choose(tab, hottest["name"])
    cells = panel.locator(f"tr[data-line='{hottest['line']}'][style]").first.locator("td")
    assert int(cells.first.get_attribute("data-value")) == hottest["exclusive"]
    text = Path(hottest["file"]).read_text().splitlines()[hottest["line"] - 1]
    assert cells.all_text_contents()[1:] == [str(hottest["exclusive_samples"]), str(hottest["line"]), text]


def test_instructions_have_the_samples_of_the_profile_by_address(visit, locks):
    tab = visit(locks.url)
    move(tab, *WINDOW)
    panel = front(tab, "Source")
    panel.get_by_role("button", name="Assembly").click()
    rows = timeloom_json("profile", locks.path, "--by", "address", *OPTIONS)["rows"]
    hottest = next(row for row in rows if row["file"] and Path(row["file"]).parent == PROGRAMS)
    choose(tab, hottest["name"])
    cells = panel.locator(f"tr[data-address='{hottest['address']:x}'] td")
    expect(cells.first).to_have_attribute("data-value", str(hottest["exclusive"]))
    assert cells.last.text_content() == hottest["instruction"]
    text = Path(hottest["file"]).read_text().splitlines()[hottest["line"] - 1]
    expect(panel.locator(".origin", has_text=f":{hottest['line']} ").first).to_contain_text(text.strip())
    expect(panel.locator(".hottest").first).to_be_in_viewport()
    panel.get_by_role("button", name="Lines").click()
    expect(panel.locator("tr[data-line]").first).to_be_visible()


def test_the_tabs_fit_a_narrow_aside(visit, locks):
    tab = visit(locks.url)
    tab.page.evaluate("document.querySelector('aside').style.setProperty('--aside', '420px')")
    for title in tab.page.locator("#tabs button").all_text_contents():
        front(tab, title)
        assert tab.page.locator("#tabs").evaluate("(tabs) => tabs.scrollWidth <= tabs.clientWidth")


def write_sampled(path, files, started=None):
    """A function for each of {name: file}, called once, with a sample on its first line."""
    with Builder(path) as builder:
        builder.run.started = started
        builder.settle(0)
        thread, metric = (
            named_thread(builder, 1, 1, HOSTILE),
            builder.metric(Metric("cpu-clock", "ns", "sampled")),
        )
        for n, (name, file) in enumerate(files.items()):
            region = builder.region(Region(name, file=str(file), line=1))
            builder.add_events(thread, np.array([n, n + 1]) * MS, np.array([region << KIND_BITS, LEAVE]))
            stacks, place = builder.stacks([region], [0, 1]), builder.location(Location(n, str(file), 1))
            builder.add_samples(thread, metric, [n * MS + 5], [MS], stacks, [place])
    return path


def test_hostile_names_stay_text_in_every_panel_and_the_csv(visit, tmp_path):
    file = tmp_path / f"{HOSTILE}.c"
    file.write_text(f"{HOSTILE} {TEMPLATE}\n")
    names = HOSTILE, TEMPLATE, FORMULA
    path = write_sampled(tmp_path / "names.h5", dict.fromkeys(names, file), started=1)
    with own_viewer(visit, path, "--source-root", tmp_path) as tab:
        with tab.page.expect_download() as download:
            tab.page.get_by_role("button", name="CSV").click()
        rows = csv.DictReader(Path(download.value.path()).read_text("utf-8-sig").splitlines())
        assert {row["name"] for row in rows} == {HOSTILE, TEMPLATE, f"'{FORMULA}"}
        for title in tab.page.locator("#tabs button").all_text_contents():
            panel = front(tab, title)
            for name in names:
                if panel.locator("select[aria-label=Function]").count():
                    choose(tab, name)
                expect(panel).to_contain_text(name)
                assert tab.page.locator("img[onerror], int").count() == 0
        expect(panel.locator(".code")).to_have_text(f"{HOSTILE} {TEMPLATE}")
        expect(panel).to_contain_text("newer than the recording")


def test_a_trace_cannot_show_a_file_outside_the_roots(visit, tmp_path):
    root, outside = tmp_path / "root", tmp_path / "root-beside"
    for file in (outside / "private.c", root / "keys.txt"):
        file.parent.mkdir()
        file.write_text(SECRET)
    (root / "open.c").write_text("int open_text;")
    (root / "link.c").symlink_to(outside / "private.c")
    (root / "folder").symlink_to(outside)
    (root / "keys.c").symlink_to(root / "keys.txt")
    os.mkfifo(root / "pipe.c")
    inside = ["../root-beside/private.c", "link.c", "folder/private.c", "keys.txt", "keys.c", "pipe.c"]
    files = {"plain": outside / "private.c", "relative": inside[0], **{name: root / name for name in inside}}
    path = write_sampled(tmp_path / "stranger.h5", {**files, "allowed": root / "open.c"})
    with own_viewer(visit, path, "--source-root", root) as tab:
        panel = front(tab, "Source")
        for name in files:
            choose(tab, name)
            expect(panel.locator(".code")).to_have_text([""])
        choose(tab, "plain")
        expect(panel).to_contain_text(f"--source-root {outside}")
        choose(tab, "allowed")
        expect(panel.locator(".code")).to_have_text(["int open_text;"])
    with Trace(path) as trace:  # No roots by default, and the browser cannot name any.
        (file,) = ask(trace, "source", source_roots=[str(tmp_path)])["files"]
        assert [row["text"] for row in file["rows"]] == [None]
    assert "is not a folder" in timeloom("view", path, "--source-root", root / "none", status=2).stderr


def test_a_path_from_another_machine_is_found_by_a_tail_that_leaves_no_doubt(tmp_path):
    for name in ("one/src/main.c", "two/src/main.c", "one/io.c"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "one/huge.c").write_text("x" * (LARGEST + 1))
    one, both = checked_roots(str(tmp_path / "one")), checked_roots([tmp_path / "one", tmp_path / "two"])
    assert read_source("/far/src/main.c", one).lines == ["one/src/main.c"]
    assert read_source("/far/two/src/main.c", both).lines == ["two/src/main.c"]
    assert read_source("/far/one/io.c", one).by_tail
    for name, why in [("/far/src/main.c", "could be"), ("/far/io.c", "not under"), ("one/huge.c", "is over")]:
        with pytest.raises(TimeloomError, match=why):
            read_source(name, both)


def test_a_profile_with_no_timeline_has_only_the_tabs_that_it_can_fill(visit, tmp_path):
    (tmp_path / "stacks.folded").write_text("main;solve;step 30\nmain;solve 5\nmain;step 10\n")
    with own_viewer(visit, tmp_path / "stacks.folded") as tab:
        assert list(tab.table()) == ["step", "solve", "main"]
        front(tab, "Tree")
        assert tree(tab)["main", "solve", "step"] == [30, 30]
        expect(front(tab, "Flame").locator(".box")).to_have_count(5)
        front(tab, "Callers")
        assert [(name, cells[0]) for name, _, cells in lines(tab)] == [
            ("solve", 30),
            ("main", 10),
            ("step", 40),
        ]
        expect(tab.page.get_by_role("tab")).to_have_text(["Profile", "Tree", "Flame", "Callers"])


def test_a_function_that_was_only_sampled_has_callers_and_no_durations(tmp_path):
    with Trace(write_woven(tmp_path / "woven.h5")) as trace:
        region = trace.regions.index(Region("memcpy"))
        answer = ask(trace, "callers", region=region)
        assert answer["groups"][0]["basis"] == "sampled"
        assert [row["label"] for row in answer["sections"][0]["rows"]] == ["grow"]
        assert "only sampled" in ask(trace, "durations", region=region)["empty"]
        assert [
            row["label"] for row in ask(trace, "tree", {"threads": [1], "metric": "cpu-clock"})["rows"]
        ] == ["run", "late", "early"]


def test_a_hot_function_that_is_not_logged_is_not_buried(tmp_path):
    with Builder(tmp_path / "buried.h5") as builder:
        builder.settle(0)
        thread = named_thread(builder, 1, 1, "app")
        add_calls(builder, thread, [(f"job-{n}", n * MS, (n + 1) * MS, []) for n in range(200)])
        add_samples(builder, thread, [(n * MS + 5, [f"job-{n}", "hot"]) for n in range(200)])
    with Trace(tmp_path / "buried.h5") as trace:
        assert "hot" in [row["label"] for row in ask(trace, "flat")["rows"][:4]]
        assert "hot" not in [row["label"] for row in ask(trace, "flat", sort="time.exclusive")["rows"]]


def test_a_throttled_function_is_marked_and_its_durations_say_so(tmp_path):
    with Builder(tmp_path / "throttled.h5") as builder:
        builder.settle(0)
        builder.run.logged = True
        thread = named_thread(builder, 1, 1, "app")
        add_calls(
            builder, thread, [("hot", 0, 50, []), *((f"job-{n}", n * MS, (n + 1) * MS, []) for n in (1, 2))]
        )
        add_samples(builder, thread, [(n * MS + 5, [f"job-{n}", "hot"]) for n in (1, 2)])
        hot, job = (builder.region(Region(name)) for name in ("hot", "job-1"))
        builder.add_counts(
            thread, (MS, 2 * MS), [builder.path(builder.path(NONE, job), hot)], [hot], [job], [9000]
        )
    with Trace(tmp_path / "throttled.h5") as trace:
        assert [(row["label"], row["tag"][0]) for row in ask(trace, "flat")["rows"] if row["tag"]] == [
            ("hot", "†")
        ]
        answer = ask(trace, "durations", region=hot)
        assert answer["count"] == 1
        assert "1 of its 9,001 calls were logged" in answer["notes"][0]


def test_the_histogram_of_many_blocks_is_an_estimate_from_the_whole_range(tmp_path):
    calls = 35 * EVENT_BLOCK
    durations = np.where(np.arange(calls) < calls * 0.7, 100, 900)
    durations[12345] = 999
    starts = np.arange(calls) * 1000
    with Builder(tmp_path / "long.h5") as builder:
        codes = np.tile([builder.region(Region("step")) << KIND_BITS, LEAVE], calls)
        builder.add_events(
            builder.thread("host", 1, 1), np.column_stack([starts, starts + durations]).ravel(), codes
        )
    with Trace(tmp_path / "long.h5") as trace:
        answer = ask(trace, "durations")
        assert (answer["basis"], answer["count"]) == ("estimated", calls)
        assert [each["value"] for each in answer["percentiles"]] == [100, 900, 900, 999]
        assert answer["bins"][0]["calls"] == pytest.approx(calls * 0.7, rel=0.03)
        assert ask(trace, "durations", {"start": 0, "end": 100 * MS})["basis"] == "exact"
        whole = Selection()
        blocks = spread_blocks(trace, whole.tracks(trace), np.ones(len(trace.regions), bool), whole.window, 5)
        assert trace.index.start[blocks] / trace.duration == pytest.approx([0, 0.2, 0.4, 0.6, 0.8], abs=0.02)


def test_answers_stay_small_however_many_paths_and_functions_there_are(tmp_path):
    count, random = 50_000, np.random.default_rng(1)
    with Builder(tmp_path / "wide.h5") as builder:
        regions = np.array([builder.region(Region(f"f{n}")) for n in range(20_000)])
        stacks = np.column_stack(
            [*random.integers(0, 4, (5, count)), *random.integers(0, 20_000, (2, count))]
        )
        interned = builder.stacks(regions[stacks].ravel(), np.arange(count + 1) * 7)
        metric, ones = builder.metric(Metric("cycles", "count", "sampled")), np.ones(count, np.int64)
        builder.add_samples(builder.thread("host", 1, 1), metric, np.arange(count), ones, interned, -ones)
    with Trace(tmp_path / "wide.h5") as trace:
        assert len(trace.stacks) > 90_000
        for panel, options in [
            ("flat", {}),
            ("tree", {}),
            ("tree", {"inverted": True}),
            ("flame", {}),
            ("callers", {}),
        ]:
            assert 500 < len(json.dumps(ask(trace, panel, **options))) < 200_000
        assert ask(trace, "flat", filter="F1999")["count"] == len(
            {n for n in stacks.ravel().tolist() if str(n).startswith("1999")}
        )
