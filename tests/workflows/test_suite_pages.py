import json

import pytest
from browser import chromium  # noqa: F401
from support import require, timeloom

from timeloom.services.catalogue.suite_history import SuiteHistory
from timeloom.workflows.suite.options import SuiteOptions
from timeloom.workflows.suite.reading import read_suite
from timeloom.workflows.suite.run_suite import run_suite

pytestmark = pytest.mark.long

ODD_NAME = "../../<img src=x> & 'co' {{ 1 + 1 }}"


def write_suite(path, **workloads):
    tables = ({"name": name, **keys} for name, keys in workloads.items())
    lines = (["[[workload]]", *(f"{k} = {json.dumps(v)}" for k, v in table.items())] for table in tables)
    path.write_text("\n".join(line for table in lines for line in table))


def test_three_workloads_run_from_one_command_and_their_pages_need_no_server(build, tmp_path, chromium):  # noqa: F811
    require("valgrind")
    fib, suite = build("fib.c", "-O2", "-finstrument-functions"), tmp_path / "candles.toml"
    write_suite(suite, counted={"command": f"{fib} 10", "measure": "callgrind"})
    run_suite(
        read_suite(suite), SuiteOptions(tmp_path / "1.0", catalogue=tmp_path / "runs.sqlite"), SuiteHistory
    )
    write_suite(
        suite,
        **{ODD_NAME: {"command": "echo '<b>no input</b>' >&2; exit 3", "options": ["--no-sample"]}},
        counted={"command": f"{fib} 20", "measure": "callgrind"},
        logged={"command": [str(fib), "12"], "options": ["--no-sample"]},
    )
    done = timeloom(
        "suite", suite, "-o", "new", "--base", "1.0", "--fail-above", "10%", "--label", "version=1.1",
        "--catalogue", "runs.sqlite", cwd=tmp_path, status=2,
    )  # fmt: skip
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["failed", "regressed", "done", "Open"]
    assert len(list((tmp_path / "new" / "workloads").iterdir())) == 3

    page, console, requests = chromium.new_page(), [], []
    page.on("console", lambda message: console.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "new" / "index.html").as_uri())
    assert page.locator("h2 .name").all_text_contents() == [ODD_NAME, "counted", "logged"]
    assert page.locator("#overview .status").all_text_contents() == ["failed", "regressed", "done"]
    assert page.locator("#workload-1 pre").text_content().startswith("<b>no input</b>")
    assert "timeloom: wrote" not in page.locator("#workload-1 pre").text_content()
    assert page.locator("main img, main b").count() == 0
    assert page.locator("#workload-2 .comparison td").first.text_content() == "fib"
    assert page.locator("#workload-2 .releases td:first-child").all_text_contents() == ["1.0", "1.1"]
    for number, name in ((2, "counted"), (3, "logged")):
        assert page.locator(f"#workload-{number} li").count() > 0
        page.locator(f"#workload-{number}").get_by_text("Full report").click()
        page.wait_for_url("**/report.html")
        assert page.locator("h1").text_content() == name
        assert "fib" in page.locator("td").all_inner_texts()
        page.go_back()
    assert console == []
    assert all(url.startswith((tmp_path.as_uri(), "data:")) for url in requests)
