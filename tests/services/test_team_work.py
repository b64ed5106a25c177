"""Whole jobs on the team server, in Chromium: real programs are pushed, corrected, compared and shared."""

import json
import os
import re
import shutil
import sys

import pytest
from browser import Tab, chromium, follow, rows, visit  # noqa: F401
from playwright.sync_api import expect
from sampling import plan_for
from support import OPEN_MPI, TIMELOOM, require, run, timeloom, timeloom_json
from team import Server, eventually, write_job, write_run

pytestmark = pytest.mark.long


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path / "runs", "--token-file", tmp_path / "token") as server:
        yield server


def test_an_mpi_job_is_one_run_with_one_total_and_one_timeline(server, visit, build, tmp_path):  # noqa: F811
    ring, job = build("ring.c", "-O2", compiler="mpicc.openmpi"), tmp_path / "job"
    record = (
        TIMELOOM,
        "record",
        "--no-sample",
        "--session-dir",
        job,
        "--push",
        server.url,
        "--",
        ring,
        30,
        100,
    )
    run(require("mpirun.openmpi"), "-np", 3, *record, env=os.environ | OPEN_MPI)
    timeloom("convert", job, "-o", tmp_path / "all.h5")
    assert timeloom("push", tmp_path / "all.h5", server.url).stdout == f"{server.root}/runs/1\n"
    (stored,) = server.runs()
    assert stored["totals"][0]["total"] == timeloom_json("profile", job)["total"]
    page = visit(server.url).page
    assert [(row[4], row[7]) for row in rows(page)] == [(ring.name, "3 ranks")]
    tab = visit(f"{server.root}/view/1/")
    expect(tab.page.locator(".label.process")).to_have_count(3)
    expect(tab.page.locator("#arrows")).to_contain_text(re.compile(r"Arrows: \d"))


def test_a_job_shows_its_missing_ranks_and_counts_once_they_have_come(server, visit, tmp_path):  # noqa: F811
    old = write_job(tmp_path, [1000, 1000, 4000, 4000], "old")
    new = write_job(tmp_path, [1300, 1300, 1300, 3000], "new", 2 * 10**18)
    for version, paths in (("1", old), ("2", new[:3])):
        timeloom("push", *paths, server.url, "--label", f"version={version}")
    page = visit(f"{server.root}/runs/2?token={server.token}").page
    expect(page.locator("main")).to_contain_text("Missing, with no trace so far: rank 3 of 4.")
    expect(visit(f"{server.root}/view/2/").page.locator("#notice")).to_contain_text("rank 3 of 4")
    follow(page, "link", "step")
    assert [row[5] for row in rows(page)] == ["\N{EN DASH}"] * 2
    timeloom("push", new[3], server.url)
    page.reload()
    assert rows(page)[1][5] == "-31.0%"
    page.goto(f"{server.root}/runs/2")
    assert [row[:2] for row in rows(page, "#parts")] == [[str(rank), f"node{rank}"] for rank in range(4)]
    follow(page, "link", "Compare with run 1, the one before")
    assert rows(page, "#changes")[0][:5:4] == ["step", "-31.0%"]
    late = Tab(page.context, f"{server.root}/view/2/")
    assert late.table()["step"]["time.exclusive"] == 6900


def test_a_run_is_relabelled_removed_and_restored(server, visit, tmp_path):  # noqa: F811
    body = write_run(tmp_path / "run.h5").read_bytes()
    for version in ("1.O", "1.0"):
        server.put(body, workload="parser", version=version, cc="gcc")
    viewer, page = visit(f"{server.root}/view/1/?token={server.token}"), visit(f"{server.root}/runs/1").page
    expect(page.locator(".warning")).to_contain_text("The same trace is also run 2 (parser 1.0)")
    page.get_by_text("Change the labels").click()
    for name, value in (("version", "0.9"), ("cc", ""), ("A new one", "flags=-O2 -g")):
        page.get_by_label(name, exact=True).fill(value)
    follow(page, "button", "Save")
    labels = {"workload": "parser", "version": "0.9", "host": "", "flags": "-O2 -g"}
    assert json.loads(server.ask("/api/runs/1").body)["labels"] == labels
    follow(page, "link", "Remove…")
    assert len(server.runs()) == 2
    follow(page, "button", "Remove")
    expect(viewer.page.locator("#failure")).to_be_visible()
    viewer.console.clear()  # Bokeh reports the connection that was closed.
    assert [server.ask(f"/view/1/{rest}").status for rest in ("", "app/main.js")] == [404, 404]
    assert server.ask("/runs/2/download").body == body
    follow(page, "button", "Restore run 1")
    assert json.loads(server.ask("/api/runs/1").body)["labels"] == labels


def test_the_api_changes_runs_and_a_removal_outlasts_a_restart(tmp_path):
    folder = tmp_path / "runs"
    with Server(folder) as server:
        shutil.copy(write_run(tmp_path / "copied.h5", 1), folder)
        eventually(server.runs)
        for cost in (2, 3):
            server.put(write_run(tmp_path / f"{cost}.h5", cost).read_bytes(), version="old")
        patched = server.ask("/api/runs/2", "PATCH", json.dumps({"labels": {"version": "7"}}))
        assert json.loads(patched.body)["labels"]["version"] == "7"
        assert server.ask("/api/runs/2", "PATCH", '{"labels": {"version": 7}}').status == 400
        assert server.ask("/view/2/").status == server.ask("/api/runs/3", "DELETE").status == 200
        timeloom("catalogue", "remove", folder / "catalogue.sqlite", 1, 2)
        assert server.ask("/view/2/").status == 404
    with Server(folder) as server:
        assert server.runs() == []
        assert json.loads(server.ask("/api/runs/2/restore", "POST", b"").body)["labels"]["version"] == "7"
        assert server.ask("/runs/2/download").status == 200


def test_scripts_are_workloads_of_their_own(server, visit, tmp_path):  # noqa: F811
    for name in ("train.py", "serve.py"):
        (tmp_path / name).write_text("pass")
        timeloom("record", "--no-sample", "-o", tmp_path / f"{name}.h5", "--push", server.url, "--",
                 "env", "A=1", sys.executable, "-u", tmp_path / name)  # fmt: skip
    assert [row[4] for row in rows(visit(server.url).page)] == ["serve.py", "train.py"]


@pytest.mark.parametrize("flags", [(), ("-finstrument-functions",)])
def test_history_and_compare_agree_on_a_function_and_on_the_total(server, visit, build, tmp_path, flags):  # noqa: F811
    plan_for()
    graph = build("graph.cpp", "-O2", "-g", "-fopenmp", *flags, compiler="g++")
    for size in ("4000", "2000")[:: 1 if flags else -1]:
        options = "-o", tmp_path / f"{size}.h5", "--push", server.url, "--label", f"version={size}"
        timeloom("record", *options, "--", graph, size)
    page = visit(server.url).page
    for query in ("function=has_edge", ""):
        page.goto(f"{server.root}/history?{query}")
        before, after = rows(page)
        with page.expect_navigation():
            page.locator("td").get_by_role("link", name="Compare").click()
        if query:
            assert next(row[1:3] for row in rows(page, "#changes") if "has_edge" in row[0]) == [
                before[2],
                after[2],
            ]
        else:
            expect(page.locator("#changes p").first).to_contain_text(re.compile(f"{before[2]}.*{after[2]}"))


def test_a_colleague_is_asked_for_the_token_and_a_shared_link_only_reads(server, visit, chromium, tmp_path):  # noqa: F811
    body = write_run(tmp_path / "run.h5").read_bytes()
    server.put(body)
    own = visit(f"{server.root}/view/1/?token={server.token}#from=500&until=1500").page
    follow(own, "link", "Share")
    link = own.locator("#link").text_content()
    token = re.search("token=([^#]+)", link)[1]
    assert server.token not in link

    with chromium.new_context() as stranger:
        page = stranger.new_page()
        assert page.goto(f"{server.root}/history?function=parse#place").status == 403
        for typed in ("a wrong guess", server.token):
            page.get_by_label("Token").fill(typed)
            follow(page, "button", "Continue")
            expect(page.locator(".error")).to_have_count(int(typed != server.token))
        assert page.url == f"{server.root}/history?function=parse#place"
        assert "Remove…" in page.goto(f"{server.root}/runs/1?token={token}").text()  # The better token stays.
    with chromium.new_context() as reader:
        tab = Tab(reader, link)
        assert (tab.window(), tab.table()["parse"]["time.exclusive"]) == ((500, 1500), 1000)
        follow(tab.page, "link", "← Run")
        assert not re.search("Remove…|Change the labels|Agents", tab.page.content())
        assert tab.page.goto(f"{server.root}/agents").status == 403
        expect(tab.page.locator("h1")).to_have_text("This needs the full token")
    bearer = {"Authorization": f"Bearer {token}"}
    assert server.ask("/runs/1/download", headers=bearer).body == body
    for method, route in (
        ("DELETE", "/api/runs/1"),
        ("POST", "/runs/1/labels"),
        ("PUT", f"/api/runs/{'0' * 64}"),
    ):
        assert server.ask(route, method, b"", bearer).status == 403
    assert server.token not in server.ask("/share", headers=bearer).headers["Set-Cookie"]
