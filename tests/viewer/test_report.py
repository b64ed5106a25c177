"""The HTML report, from traces whose contents are known."""

import html
import re

import numpy as np
import pytest
from browser import chromium  # noqa: F401
from drawn import HOSTILE, MS, TEMPLATE, add_calls, add_samples, named_thread, write_woven
from playwright.sync_api import expect
from support import ROOT, timeloom

from timeloom.analysis.diff.changes import Change, Diff
from timeloom.analysis.findings import regressions
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import NONE, Counter, LinkKind, Metric, Notice, Region
from timeloom.formats.profiles.rules import load_rules
from timeloom.formats.store.schema import Links
from timeloom.workflows.report import write_report

# ruff: noqa: F811


@pytest.fixture(scope="module")
def woven(tmp_path_factory):
    return write_woven(tmp_path_factory.mktemp("report") / "woven.h5")


@pytest.fixture
def report(tmp_path):
    """Gives the findings as one text, and each section's words by its anchor."""

    def write(path, **options):
        findings = write_report(path, tmp_path / "out.html", force=True, **options)
        sections = re.findall(
            r'<section id="(.*?)".*?>(.*?)</section>', (tmp_path / "out.html").read_text(), re.S
        )
        words = {key: " ".join(html.unescape(re.sub("<.*?>", " ", body)).split()) for key, body in sections}
        return "\n".join(findings), words

    return write


def write_service(path, durations, memory=None):
    """A request for each duration in ms, nearly all of which is a lookup."""
    with Builder(path) as builder:
        thread, ends = named_thread(builder, 1, 1, "service"), np.cumsum([0, *durations]) * MS
        spans = zip(ends[:-1].tolist(), ends[1:].tolist(), strict=True)
        add_calls(builder, thread, [("request", a, b, [("lookup", a + 1000, b, [])]) for a, b in spans])
        if memory is not None:
            counter = builder.counter(Counter("resident memory", "bytes"))
            builder.add_readings(thread, counter, np.linspace(0, ends[-1], len(memory)).astype(int), memory)
    return path


def write_runs(folder, costs):
    folder.mkdir()
    for number, cost in enumerate(costs):
        (folder / f"{number}.txt").write_text(f"main;solve {cost}\nmain;parse {1000 + number}\n")
    return folder


def test_the_findings_give_hot_functions_and_lost_data_with_their_basis(report, woven):
    findings, sections = report(woven)
    assert findings.startswith(f"The trace is incomplete. 3 records of {HOSTILE} were lost. (exact)")
    assert f"time (160.0 ms) are in main (28%), late (25%) and {TEMPLATE} (19%)" in findings
    assert findings.count("The largest share") == 1
    assert "tiny 5.000 ms 3.1% 5.000 ms 10,000" in sections["profile"]
    assert "worker 8" in sections["timeline"] and "Data is missing" in sections["quality"]


def test_a_slow_call_is_a_finding_and_even_calls_are_not(report, tmp_path):
    findings, sections = report(write_service(tmp_path / "a.h5", [1] * 150 + [80] + [1] * 49))
    assert "usually takes" in findings and "slowest of its 200 calls took 80.00 ms" in findings
    assert "request 200 1.000 ms 1.000 ms 1.000 ms 80.00 ms at 150.0 ms in lookup" in sections["tails"]
    assert "slowest" not in report(write_service(tmp_path / "b.h5", [1, 2] * 100))[0]


@pytest.mark.parametrize(
    ("megabytes", "expected"),
    [
        (
            np.linspace(10, 110, 1001),
            r"kept growing, by about (99\.\d|100|101) MB a second, and reached 110 MB",
        ),
        (np.minimum(np.linspace(0, 1000, 1001), 110), "peaked at 110 MB"),
        (np.where(np.arange(1001) < 700, 10, 110), "peaked at 110 MB"),
    ],
    ids=["steady", "start-up", "one step"],
)
def test_only_steady_growth_of_memory_is_called_growth(report, tmp_path, megabytes, expected):
    assert re.search(expected, report(write_service(tmp_path / "t.h5", [10] * 100, megabytes * 1e6))[0])


def test_a_leak_is_blamed_on_the_caller_of_the_allocator(report, tmp_path):
    with Builder(tmp_path / "t.h5") as builder:
        builder.drop_timeline()
        frames = [builder.region(Region(n)) for n in ("main", "remember", "malloc", "main", "malloc")]
        metric = builder.metric(Metric("definitely lost", "bytes", "exact", "weights"))
        builder.add_stack_totals(builder.thread("", 1, 1), metric, (frames, [0, 3, 5]), [0, 0], [9000, 1000])
    findings, sections = report(tmp_path / "t.h5")
    assert "10.0 kB was definitely leaked. The largest part, 9.00 kB, came from remember. (exact)" in findings
    assert "remember main 9.00 kB" in sections["memory"]


def test_a_thread_that_barely_touches_a_caller_does_not_move_the_blame_there(report, tmp_path):
    with Builder(tmp_path / "t.h5") as builder:
        add_calls(builder, named_thread(builder, 1, 1, "main"), [("start", 0, MS, [])])
        for tid, end in enumerate((900 * MS, 100 * MS, 100 * MS), 2):
            add_calls(
                builder,
                named_thread(builder, 1, tid, "worker"),
                [("start", 0, end, [("crunch", 0, end, [])])],
            )
    assert "crunch is spread unevenly over 3 threads" in report(tmp_path / "t.h5")[0]


def test_waiting_and_imbalance_name_the_thread_at_fault(report, tmp_path):
    with Builder(tmp_path / "t.h5") as builder:
        slow, quick = named_thread(builder, 1, 2, "slow"), named_thread(builder, 1, 3, "quick")
        add_calls(builder, slow, [("solve", 0, 100 * MS, [])])
        add_calls(builder, quick, [("solve", 0, 20 * MS, []), ("GOMP_barrier", 20 * MS, 100 * MS, [])])
        link = (
            LinkKind.COLLECTIVE,
            slow,
            100 * MS,
            quick,
            100 * MS,
            20 * MS,
            builder.region(Region("GOMP_barrier")),
        )
        builder.add_links(Links.of_rows([(*link, NONE, NONE, NONE)]))
    findings, _ = report(tmp_path / "t.h5")
    assert "lost 80.00 ms in all, in 1 wait at barriers" in findings and "was for slow 2" in findings
    assert "solve is spread unevenly over 2 threads: slow 2 works for 100.0 ms" in findings


def test_a_regression_leads_and_noise_is_none(report, tmp_path):
    base = write_runs(tmp_path / "base", [1000, 1010, 990, 1005, 995])
    findings, sections = report(write_runs(tmp_path / "slow", [2010, 1990, 2000, 1995, 2005]), base=base)
    assert findings.startswith("Total samples rose from 2,00") and "rise is in solve (+1,000" in findings
    assert (
        "Regression Total" in sections["findings"] and "2.txt, the median of 5 runs" in sections["findings"]
    )
    _, sections = report(write_runs(tmp_path / "same", [1012, 992, 1001, 998, 1007]), base=base)
    assert "No regression" in sections["findings"] and "within the noise" in sections["findings"]


def test_one_run_a_side_is_not_called_a_regression(report, tmp_path):
    base, new = (write_service(tmp_path / f"{n}.h5", [n] * 5) for n in (1, 2))
    findings, sections = report(new, base=base)
    assert "(+100.0%)" in findings and "The noise is unknown" in findings
    assert "Regression" not in sections["findings"]


def test_rules_rename_fold_and_group(report, woven, tmp_path):
    (tmp_path / "rules.toml").write_text(
        '[[rename]]\nname = "Stage"\nfunction = ["early", "late"]\n[[fold]]\nfunction = "memcpy"\n'
        '[[component]]\nname = "Workers"\nfunction = ["Stage", "typo"]\n'
    )
    findings, sections = report(woven, rules=load_rules(tmp_path / "rules.toml"))
    assert "Stage (38%), main (28%)" in findings and "Workers 60.00 ms" in sections["components"]
    assert "the function pattern 'typo' matches nothing" in findings
    for key in ("profile", "paths", "flame"):
        assert "Stage" in sections[key] and "memcpy" not in sections[key] and "early" not in sections[key]


def test_recursion_takes_one_row_of_the_call_tree(report, tmp_path):
    (tmp_path / "stacks.txt").write_text(
        "".join(f"main{';sort' * n} 1\nmain{';sort' * n};less 2\n" for n in range(1, 51))
    )
    assert "sort 150 100.0% 50 less 100 66.7% 100" in report(tmp_path / "stacks.txt")[1]["paths"]


def test_a_section_that_cannot_be_filled_says_why(report, tmp_path):
    (tmp_path / "callgrind.out").write_text("# callgrind format\nevents: Ir\nfn=main\n1 70\nfn=f\n1 30\n")
    findings, sections = report(tmp_path / "callgrind.out")
    assert "main (70%) and f (30%)" in findings
    reasons = {
        "timeline": "no timeline",
        "paths": "no stacks",
        "flame": "needs stacks",
        "memory": "no readings",
    }
    for key, reason in (reasons | {"tails": "no single calls", "modules": "does not say"}).items():
        assert reason in sections[key]
    with Builder(tmp_path / "empty.h5"):
        pass
    assert "holds no cost" in report(tmp_path / "empty.h5")[1]["findings"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("memcheck-xml/violations.xml", "16 B was definitely leaked"),
        ("gprof/gnu1.txt", "find_char_unquote (18%)"),
        ("perf-data/piped.hw_and_sw-3.4.data", "The trace is incomplete"),
    ],
)
def test_other_tools_files_give_findings(report, corpus, name, expected):
    assert expected in report(corpus / name)[0]


def test_the_page_stays_small_with_many_threads_paths_and_long_names(report, tmp_path):
    chance, names = np.random.default_rng(1), [f"{n}{'&' * 3000}" for n in range(300)]
    with Builder(tmp_path / "t.h5") as builder:
        builder.run.command = builder.run.host, *names
        builder.run.settings = dict.fromkeys(names, names[0])
        for tid, name in enumerate(names[:60], 1):
            builder.note(Notice(f"n{tid}", name, missing=True))
            stacks = chance.integers(0, [2, 3, 4, 5, *[300] * 8], (100, 12)).tolist()
            samples = [(at * MS, [names[n] for n in stack]) for at, stack in enumerate(stacks)]
            add_samples(builder, named_thread(builder, 1, tid, name), samples)
    _, sections = report(tmp_path / "t.h5")
    assert (tmp_path / "out.html").stat().st_size < 2_000_000
    assert "Not shown: 52 quieter threads" in sections["timeline"]
    assert "Not shown: 275 smaller functions" in sections["profile"]


def test_the_template_in_the_docs_adds_its_section(report, woven, tmp_path):
    (source,) = re.findall(r"```jinja\n(.*?)```", (ROOT / "docs" / "report.md").read_text(), re.S)
    (tmp_path / "team.html").write_text(source)
    assert f"{HOSTILE} 20.00 ms 20.0% 1" in report(woven, template=tmp_path / "team.html")[1]["custom-1"]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ("{% for %}", "Expected an expression"),
        ("{{ functoins }}", "'functoins' is undefined"),
        ("{{ title | nosuch }}", "nosuch"),
        ("{% call section('A') %}{{ 1 / 0 }}{% endcall %}", "division by zero"),
        ("{{ section.__globals__ }}", "unsafe"),
        ("{% include 'base.html' %}", "cannot read other files"),
    ],
)
def test_a_mistake_in_a_template_names_its_line(woven, tmp_path, mistake, cause):
    (tmp_path / "team.html").write_text(f"<p>\n{{{{ title }}}}\n{mistake}\n</p>")
    with pytest.raises(TimeloomError, match=f"team.html, line 3: .*{cause}"):
        write_report(woven, tmp_path / "out.html", template=tmp_path / "team.html")
    assert not (tmp_path / "out.html").exists()


def test_neither_an_existing_page_nor_an_input_is_replaced(woven):
    with pytest.raises(TimeloomError, match="--force"):
        write_report(woven, woven)
    with pytest.raises(TimeloomError, match="is an input"):
        write_report(woven, woven, force=True)


def test_the_page_reads_in_a_browser_with_no_script_and_no_request(chromium, woven, tmp_path):
    output, template = tmp_path / "out.html", tmp_path / "our_notes.html"
    template.write_text("<p>{{ run.command[1] }}</p>")
    done = timeloom(
        "report", woven, "--base", woven, "--template", template, "--title", HOSTILE, "-o", output
    )
    assert "main (28%)" in done.stdout
    page, requests = chromium.new_page(java_script_enabled=False), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(output.as_uri())
    expect(page.locator("h1")).to_have_text(HOSTILE)
    expect(page.locator("#custom-1")).to_have_text(f"Our notes {HOSTILE}")
    assert page.locator("img, script").count() == 0
    for link in page.locator("a").all():
        assert page.locator(link.get_attribute("href")).count() == 1
    flame = page.locator("#flame .chart").first
    whole, part = (
        flame.locator(".box", has_text=n).locator("rect").bounding_box() for n in ("main", TEMPLATE)
    )
    assert part["width"] / whole["width"] == pytest.approx(0.3, abs=0.01) and part["y"] > whole["y"]
    assert requests == [output.as_uri()]
    page.close()


def test_a_total_that_rose_within_the_noise_is_no_improvement():
    total, fall = Change("[total]", 1000, 1730, 730, significant=False), Change("parse", 300, 100, -200, True)
    (finding,) = regressions(Diff("time", "ns", "exact", "function", total, [fall], 3, 3, "runs", ""))
    assert (finding.topic, finding.tone) == ("Change", "caution") and "(+73.0%)" in finding.text
