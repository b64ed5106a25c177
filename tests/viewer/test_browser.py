"""The viewer in Chromium. `visit` also holds each tab to an empty console and to its own server."""

import math
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

import pytest
from browser import Viewer, chromium, visit  # noqa: F401
from drawn import HOSTILE, MS, TEMPLATE, add_calls, named_thread, write_woven
from playwright.sync_api import expect
from support import timeloom, timeloom_json

from timeloom.formats.build.builder import Builder

# ruff: noqa: F811


@pytest.fixture(scope="module")
def woven_path(tmp_path_factory):
    return write_woven(tmp_path_factory.mktemp("viewer") / "woven.h5")


@pytest.fixture(scope="module")
def woven(woven_path):
    with Viewer(woven_path) as viewer:
        yield viewer


def assert_equals_the_command(tab, path, *options):
    table = tab.table()
    if window := tab.window():
        options += ("--from", f"{window[0]}ns", "--until", f"{window[1]}ns")
    for place, column in enumerate(key for key in next(iter(table.values())) if not key.endswith("waiting")):
        metric, field = column.split(".")
        rows = timeloom_json("profile", path, "--metric", metric, *options)["rows"]
        rows = {row["name"]: row | {"work": row["exclusive"] - (row["waiting"] or 0)} for row in rows}
        assert place or {name for name, row in rows.items() if row["exclusive"]} <= table.keys()
        for name in rows.keys() & table.keys():
            assert table[name][column] == rows[name][field] or (field == "calls" and name.startswith("["))


def test_zooming_into_a_recording_changes_the_profile_to_that_of_the_window(visit, build, tmp_path):
    path = tmp_path / "paper.h5"
    timeloom("record", "-o", path, "--", build("paper.c", "-O2", "-finstrument-functions"))
    with Viewer(path) as viewer:
        tab = visit(viewer.url)
        whole = tab.table()
        assert whole["bar"]["time.calls"] == 2
        assert tab.page.locator("th.group .basis").all_text_contents() == ["exact"]
        assert tab.hover(0.5)["name"] == "main"

        tab.page.mouse.wheel(0, -500)
        tab.settle()
        start, end = tab.window()
        assert tab.table()["main"]["time.inclusive"] == end - start < whole["main"]["time.inclusive"] / 2
        assert_equals_the_command(tab, path)


def test_the_wheel_zooms_at_the_pointer_and_a_drag_pans(visit, woven):
    tab = visit(woven.url)
    mouse = tab.page.mouse
    mouse.move(*tab.point(0.25))
    mouse.wheel(0, -600)
    tab.settle()
    start, end = tab.window()
    assert end - start < 50 * MS
    assert start + (end - start) / 4 == pytest.approx(25 * MS, abs=MS / 5)

    mouse.move(*tab.point(0.75))
    mouse.down()
    mouse.move(*tab.point(0.25), steps=5)
    mouse.up()
    tab.settle()
    assert tab.window() == pytest.approx((start + (end - start) / 2, end + (end - start) / 2), abs=MS / 10)


def test_keys_zoom_and_pan(visit, woven):
    tab = visit(woven.url)
    for key, zoom, pan in [("w", -1, 0), ("s", 1, 0), ("a", 0, -1), ("d", 0, 1)]:
        tab.show(49 * MS, 51 * MS)
        tab.page.keyboard.press(key)
        tab.settle()
        start, end = tab.window()
        changes = end - start - 2 * MS, start + end - 100 * MS
        assert [math.copysign(1, change) if abs(change) > 10 else 0 for change in changes] == [zoom, pan]
    tab.page.keyboard.press("0")
    tab.settle()
    assert tab.window() is None
    tab.page.keyboard.press("?")
    expect(tab.page.locator("#help")).to_be_visible()


def test_dragging_in_the_overview_moves_the_window(visit, woven):
    tab = visit(woven.url)
    tab.show(10 * MS, 30 * MS)
    strip = tab.page.locator("#overview").bounding_box()
    y = strip["y"] + strip["height"] * 0.7
    tab.page.mouse.move(tab.point(0.2)[0], y)
    tab.page.mouse.down()
    tab.page.mouse.move(tab.point(0.7)[0], y, steps=5)
    tab.page.mouse.up()
    tab.settle()
    assert tab.window() == pytest.approx((60 * MS, 80 * MS), abs=MS)


def test_hover_gives_a_calls_name_time_and_duration_however_thin(visit, woven):
    tab = visit(woven.url)
    assert tab.hover(0.5, 1) == {
        "name": TEMPLATE,
        "Start": "40.00 ms",
        "Duration": "30.00 ms",
        "Basis": "exact",
    }
    assert tab.hover(0.35, 1) is None
    thin = tab.hover(0.85, 1)
    assert (thin["name"], thin["Duration"]) == ("tiny", "500 ns")
    tab.page.mouse.dblclick(*tab.point(0.5, 1))
    tab.settle()
    assert tab.window() == (38_500_000, 71_500_000)


def test_thin_slices_are_muted_and_leave_no_gaps(visit, woven):
    tab = visit(woven.url)
    thin = {tuple(tab.colour(0.84 + step / 1000, 1)) for step in range(10)}
    tab.show(80 * MS, 80 * MS + 1000)
    wide = tab.colour(0.4, 1)
    (muted,) = thin
    assert muted[3] == wide[3] == 255
    assert max(muted[:3]) - min(muted[:3]) < max(wide[:3]) - min(wide[:3])


def test_sampled_stacks_hang_below_the_innermost_call_or_stand_alone(visit, woven):
    tab = visit(woven.url)
    stack = [tab.hover(0.6, level) for level in range(4)]
    assert [(each["name"], each["Basis"]) for each in stack] == [
        ("main", "exact"),
        (TEMPLATE, "exact"),
        ("grow", "sampled"),
        ("memcpy", "sampled"),
    ]
    assert tab.hover(0.72, 2) is None
    hatched, plain = ({tuple(tab.colour(0.65 + x / 1000, level)) for x in range(8)} for level in (2, 1))
    assert len(plain) == 1 < len(hatched)

    assert [tab.hover(0.1, level, row=1)["name"] for level in range(2)] == ["run", "early"]
    assert tab.hover(0.4, row=1) is None
    tab.show(70 * MS + 100, 70 * MS + 200)  # Between two samples.
    assert tab.hover(0.5, 1, row=1)["name"] == "late"


def test_the_profile_sorts_and_follows_the_metric_and_the_chosen_thread(visit, woven, woven_path):
    tab = visit(woven.url)
    assert list(tab.table())[:3] == ["main", "late", TEMPLATE]
    for first in ["tiny", "main"]:
        tab.page.click("th[data-key='time.calls']")
        tab.settle()
        assert tab.table()[first]["time.calls"] == next(iter(tab.table().values()))["time.calls"]

    tab.page.select_option("#metric select", label="cpu-clock (sampled)")
    tab.settle()
    assert list(tab.table())[:3] == ["late", "memcpy", "early"]
    assert tab.page.locator("th.group").all_text_contents() == ["cpu-clocksampled", "timeexact"]

    tab.page.locator(".label.row", has_text=HOSTILE).click()
    tab.settle()
    assert "late" not in tab.table()
    assert_equals_the_command(tab, woven_path, "--thread", 7)


def test_a_click_on_a_row_dims_all_other_functions(visit, woven):
    tab = visit(woven.url)
    before = tab.colour(0.65, 0), tab.colour(0.65, 1)
    tab.page.locator("tbody tr", has_text=TEMPLATE).first.click()
    tab.settle()
    assert tab.colour(0.65, 0) != before[0]
    assert tab.colour(0.65, 1) == before[1]


def test_hostile_names_stay_text(visit, woven):
    tab = visit(woven.url)
    assert tab.hover(0.2, 1)["name"] == HOSTILE
    for place in ["#command", "#notice", ".label.process", "#gutter", "tbody"]:
        expect(tab.page.locator(place)).to_contain_text(HOSTILE)
    expect(tab.page.locator("#notice")).to_contain_text("3 records")
    expect(tab.page.locator("tbody")).to_contain_text(TEMPLATE)
    assert tab.page.locator("img[onerror], int").count() == 0


def test_the_theme_follows_the_system_until_it_is_chosen(visit, woven):
    tab = visit(woven.url)
    light = tab.colour(0.65)
    tab.page.emulate_media(color_scheme="dark")
    tab.settle()
    assert sum(tab.colour(0.65)) < sum(light)
    tab.page.click("#theme")
    tab.settle()
    assert tab.colour(0.65) == light


def test_ticks_carry_units_from_hours_to_nanoseconds(visit, woven):
    page = visit(woven.url).page

    def labels(start, end):
        script = "async ([start, end]) => (await import('./app/time.js')).ticks(start, end, 300)"
        ticks = page.evaluate(script, [start, end])
        return ticks["origin"].replace("\u202f", ""), [mark["text"] for mark in ticks["marks"]]

    hour = 3600 * 10**9
    assert labels(0, 3 * hour) == ("", ["0", "1 h", "2 h", "3 h"])
    assert labels(30 * 10**9, 100 * 10**9) == ("", ["30 s", "1 min", "1 min 30 s"])
    assert labels(0, 1500_000) == ("", ["0", "500 µs", "1.0 ms", "1.5 ms"])
    assert labels(hour + 1210, hour + 1240) == ("1 h 0.0000012 s", ["+10 ns", "+20 ns", "+30 ns", "+40 ns"])


def test_ten_thousand_threads_scroll_and_fold(visit, tmp_path):
    with Builder(tmp_path / "many.h5") as builder:
        for tid in range(10_000):
            thread = named_thread(builder, tid // 5000 * 5000, tid, f"worker-{tid}")
            add_calls(builder, thread, [(f"job-{tid}", 0, MS, [("step", 0, MS, [])] * (tid == 0))])
    with Viewer(tmp_path / "many.h5") as viewer:
        tab = visit(viewer.url)
        rows = tab.page.locator(".label.row")
        assert rows.nth(0).bounding_box()["height"] - rows.nth(1).bounding_box()["height"] == 18
        tab.page.locator(".label.process").first.click()
        tab.settle()
        assert tab.hover(0.5)["name"] == "job-5000"
        tab.page.evaluate("document.getElementById('scroller').scrollTop = 1e9")
        tab.settle()
        assert rows.count() < 50
        assert tab.hover(0.5, row=-1)["name"] == "job-9999"


def test_a_deep_recursion_is_cut_until_all_its_levels_are_asked_for(visit, tmp_path):
    calls = []
    for depth in reversed(range(200)):
        calls = [(f"level-{depth}", depth, MS - depth, calls)]
    with Builder(tmp_path / "deep.h5") as builder:
        add_calls(builder, named_thread(builder, 1, 1, "deep"), calls)
    with Viewer(tmp_path / "deep.h5") as viewer:
        tab = visit(viewer.url)
        assert tab.hover(0.5, 36) is None
        tab.page.get_by_text("Show all 200 levels").click()
        tab.settle()
        tab.page.evaluate("document.getElementById('scroller').scrollTop = 1e9")
        tab.settle()
        assert tab.hover(0.5, 199)["name"] == "level-199"


def test_a_trace_with_nothing_in_it_says_so(visit, tmp_path):
    with Builder(tmp_path / "empty.h5"):
        pass
    with Viewer(tmp_path / "empty.h5") as viewer:
        page = visit(viewer.url).page
        expect(page.locator("#no-rows")).to_be_visible()
        expect(page.locator("#failure")).to_be_hidden()


def test_two_viewers_keep_their_own_cookies_and_views_and_a_lost_one_says_so(visit, woven, woven_path):
    first = visit(woven.url)
    first.show(10 * MS, 20 * MS)
    with Viewer(woven_path) as other:
        second = visit(other.url)
        for tab, window in [(first, (10 * MS, 20 * MS)), (second, None)]:
            assert "token" not in tab.page.url
            tab.page.reload()
            tab.settle()
            assert tab.window() == window
    expect(second.page.locator("#failure")).to_contain_text("connection to timeloom is lost")
    second.page.keyboard.press("w")
    expect(first.page.locator("#failure")).to_be_hidden()


@contextmanager
def prefixing_proxy(port, prefix):
    """Passes requests under `prefix` on to a port without it. Gives its own port, and all other requests."""
    strays = []

    def pump(source, sink, change):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(change(data))
            sink.shutdown(socket.SHUT_WR)

    def strip(data):
        if data.startswith(b"GET /") and not data.startswith(b"GET " + prefix):
            strays.append(data)
        return data.replace(b"GET " + prefix, b"GET /", 1)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as behind:
                threading.Thread(target=pump, args=(self.request, behind, strip), daemon=True).start()
                pump(behind, self.request, bytes)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield proxy.server_address[1], strays
        proxy.shutdown()


def test_it_works_behind_a_proxy_prefix(visit, woven):
    with prefixing_proxy(woven.port, b"/user/proxy/") as (port, strays):
        tab = visit(woven.url.replace(f":{woven.port}/", f":{port}/user/proxy/"))
        assert tab.hover(0.5)["name"] == "main"
    assert strays == []
