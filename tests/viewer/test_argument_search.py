"""Searching by arguments, and seeing them in the details, in Chromium."""

import subprocess
import sys

import pytest
from browser import PATIENCE, Viewer, chromium, visit  # noqa: F401
from playwright.sync_api import expect
from support import PROGRAMS, TIMELOOM, timeloom

pytestmark = pytest.mark.long

# ruff: noqa: F811

WAITS = """
import sys, timeloom
timeloom.mark("ready", port=8080)
with timeloom.region("request", url="/hangs"):
    print(flush=True)
    sys.stdin.read()
"""


def search(tab, text, status):
    tab.page.fill("#search", text)
    expect(tab.page.locator("#search-status")).to_have_text(status, timeout=PATIENCE)


def step(tab, key, status):
    """The arguments of the match."""
    tab.page.press("#search", key)
    expect(tab.page.locator("#search-status")).to_have_text(status, timeout=PATIENCE)
    tab.settle()
    terms = (tab.page.locator(f"#arguments {tag}").all_text_contents() for tag in ("dt", "dd"))
    return dict(zip(*terms, strict=True))


def test_a_search_steps_through_the_requests_with_a_text_in_their_arguments(visit, tmp_path):
    timeloom(
        "record", "-o", tmp_path / "t.h5", "--", sys.executable, PROGRAMS / "python_arguments.py", "tasks"
    )
    with Viewer(tmp_path / "t.h5") as viewer:
        tab = visit(viewer.url)
        search(tab, "/ITEM/27", "4 calls")
        assert step(tab, "Enter", "1 of 4") == {"url": "/item/270"}
        assert step(tab, "Enter", "2 of 4") == {"url": "/item/271"}
        assert step(tab, "Shift+Enter", "1 of 4") == {"url": "/item/270"}
        assert step(tab, "Shift+Enter", "4 of 4 · wrapped") == {"url": "/item/273"}
        search(tab, "number=7", "1 call")
        search(tab, "url=nowhere", "no match")


def test_a_call_that_hangs_is_found_by_its_argument_while_it_is_recorded(visit, tmp_path):
    command = [TIMELOOM, "record", "-o", tmp_path / "t.h5", "--", sys.executable, "-c", WAITS]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as recorder:
        recorder.stdout.readline()
        with Viewer(tmp_path / "t.h5") as viewer:
            tab = visit(viewer.url)
            search(tab, "/hangs", "1 call")
            assert step(tab, "Enter", "1 of 1") == {"url": "/hangs"}
            search(tab, "port=8080", "1 call")
            assert step(tab, "Enter", "1 of 1 · wrapped") == {"port": "8080"}
