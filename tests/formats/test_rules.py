"""Rules group, rename and fold functions, and every figure stays true."""

from collections import Counter

import pytest
from support import rows_by_name, timeloom_json
from synthetic import add_samples, plain_flat, plain_paths, random_events, write_trace

import timeloom
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import NONE, Metric, Region
from timeloom.formats.profiles.arcs import arcs
from timeloom.formats.profiles.profile import profile
from timeloom.formats.profiles.rules import load_rules
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.viewer.reports.gprof import gprof
from timeloom.viewer.reports.request import Request
from timeloom.viewer.reports.table import table
from timeloom.viewer.reports.tree import tree

LETTERS = """
rename = [{ name = "ab", function = ["a", "b"] }, { name = "c", function = "d" }]
fold = [{ function = "e" }]
component = [{ name = "front", function = ["a", "c"] }, { name = "back", function = "[bd]" }]
"""
NEW_NAMES = {"a": "ab", "b": "ab", "d": "c"}
COMPONENTS = {"a": "front", "c": "front", "d": "front", "b": "back", "f": "[other]"}


@pytest.fixture
def rules(tmp_path):
    def rules(text):
        (tmp_path / "rules.toml").write_text(text)
        return load_rules(tmp_path / "rules.toml")

    return rules


def figures(trace, selection, by="function", **options):
    rows = profile(trace, selection, by, **options).rows
    return {row.path or row.name: (row.calls, row.exclusive, row.inclusive) for row in rows}


def rewritten(paths, names):
    """The slow twin: each path with `e` taken out and the rest under new names."""
    calls, exclusive = Counter(), Counter()
    for path, (count, cost) in paths.items():
        kept = ["[filtered]"] * (path[0] == "e") + [names.get(name, name) for name in path if name != "e"]
        calls[tuple(kept)] += count * (path[-1] != "e" or len(path) == 1)
        exclusive[tuple(kept)] += cost
    return {path: (calls[path], exclusive[path]) for path in calls}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("window", [(0, 2**62), (5000, 40000)])
def test_exact_figures_equal_those_of_rewritten_paths(tmp_path, rules, seed, window):
    events = random_events(seed, 600, deepest=7)
    paths = plain_paths(events, *window)
    with Trace(write_trace(tmp_path / "t.h5", events)) as trace:
        selection = rules(LETTERS).apply(trace, Selection(None, *window))
        for by, names in (("function", NEW_NAMES), ("component", COMPONENTS)):
            found = {name: row for name, row in figures(trace, selection, by).items() if any(row)}
            assert found == plain_flat(rewritten(paths, names))
        found = {path: row[:2] for path, row in figures(trace, selection, "path").items() if any(row[:2])}
        assert found == {path: row for path, row in rewritten(paths, NEW_NAMES).items() if any(row)}


def test_a_shared_row_beyond_the_limit_on_paths_has_no_inclusive_time(tmp_path, rules):
    nested = ["f"] * 5000 + ["a", "b"]
    events = list(enumerate([*nested, *[None] * len(nested)]))
    with Trace(write_trace(tmp_path / "t.h5", events)) as trace:
        assert "[more paths]" in {row.name for row in profile(trace, by="path").rows}
        assert figures(trace, rules(LETTERS).apply(trace))["ab"] == (2, 3, None)


@pytest.fixture(scope="module")
def sampled(tmp_path_factory):
    main = Region("main", module="/opt/app", file="/src/app/main.c")
    send = Region("net::send(char*) [clone .isra.0]", module="/opt/app", file="/src/app/net/send.cc")
    own, fast = Region("copy", module="/opt/app"), Region("__copy_avx", module="/lib/libc.so.6")
    stacks = [(1, [main]), (10, [main, send]), (100, [main, send, own]), (1000, [main, send, own, fast])]
    path = tmp_path_factory.mktemp("rules") / "sampled.h5"
    with Builder(path) as builder:
        metric = builder.metric(Metric("cycles", "count", "sampled"))
        add_samples(builder, builder.thread("h", 1, 1), metric, [(n, *row) for n, row in enumerate(stacks)])
    with Trace(path) as trace:
        yield trace


COPY = 'rename = [{ name = "copying", function = "*copy*" }]'


def test_samples_of_a_shared_row_count_once_and_stay_in_their_modules(sampled, rules):
    selection = rules(COPY).apply(sampled)
    row = profile(sampled, selection).rows[0]
    assert (row.name, row.module, row.inclusive, row.inclusive_samples) == ("copying", None, 1100, 2)
    assert figures(sampled, selection, "module") == figures(sampled, Selection(), "module")
    assert figures(sampled, selection, module="libc") == {"copying": (None, 1000, 1000)}
    assert figures(sampled, selection, "line")["copying"][1] == 1100


@pytest.mark.parametrize("report", [table, tree, gprof])
@pytest.mark.parametrize("module", [None, "libc"])
def test_reports_show_only_the_new_name(sampled, rules, report, module):
    text = "\n".join(report(Request(sampled, rules(COPY).apply(sampled), module=module)))
    assert "copying" in text and "copy" not in text.replace("copying", "")


@pytest.mark.parametrize(
    ("keys", "cost"),
    [
        ('function = "net::send"', 10),
        ('function = "net::send(char*)"', 10),
        ('file = "net/*"', 10),
        ('file = "/src/*"', 11),
        ('module = "libc"', 1000),
        ('module = ["app", "libc.so.6"]', 1111),
        ('module = "app"\nfunction = "*copy*"', 100),
    ],
)
def test_a_component_is_chosen_by_function_file_or_module(sampled, rules, keys, cost):
    selection = rules(f'[[component]]\nname = "ours"\n{keys}').apply(sampled)
    assert figures(sampled, selection, "component")["ours"][1] == cost
    assert not selection.warnings


def test_rules_that_do_nothing_are_warned_of_by_line(sampled, rules):
    text = """component = [
        { name = "all", function = ["*", "mian"] },
        { name = "late", function = "main" },
        { name = "none", function = "main", module = "libc" },
    ]"""
    warnings = profile(sampled, rules(text).apply(sampled)).warnings
    assert [warning.partition(", ")[2] for warning in warnings] == [
        "line 2: the function pattern 'mian' matches nothing.",
        "line 3: earlier rules take all the functions of 'late'.",
        "line 4: no function fits all the keys of this component rule.",
    ]


@pytest.fixture(scope="module")
def stackless(tmp_path_factory):
    """main calls a and b; a calls wrap, which calls c; a and b both call leaf and mid; mid calls c."""
    names = ["main", "a", "b", "wrap", "leaf", "mid", "c"]
    path = tmp_path_factory.mktemp("rules") / "flat.h5"
    with Builder(path) as builder:
        builder.drop_timeline()
        main, a, b, wrap, leaf, mid, c = regions = [builder.region(Region(name)) for name in names]
        where = builder.thread("", 1, 1), builder.metric(Metric("Ir", "count", "exact", "functions"))
        own, whole = [1, 2, 4, 8, 16, 32, 64], [127, 86, 40, 48, 16, 56, 64]
        builder.add_function_totals(*where, regions, own, [1, 1, 1, 1, 2, 2, 3], whole)
        callers, callees = [main, main, a, a, b, a, b, wrap, mid], [a, b, wrap, leaf, leaf, mid, mid, c, c]
        builder.add_arcs(*where, callers, callees, inclusive=[86, 40, 48, 10, 6, 26, 30, 40, 24])
    with Trace(path) as trace:
        yield trace


def test_with_no_stacks_a_fold_follows_the_call_graph_where_that_is_exact(stackless, rules):
    selection = rules('fold = [{ function = ["wrap", "leaf"] }]').apply(stackless)
    found = figures(stackless, selection)
    assert (found["a"], found["b"], len(found)) == ((1, 2 + 8 + 10, 86), (1, 4 + 6, 40), 5)
    assert not profile(stackless, selection).warnings
    graph = arcs(stackless, selection)
    pairs = {
        (stackless.regions[a].name, stackless.regions[b].name)
        for a, b in zip(graph.caller, graph.callee, strict=True)
    }
    assert ("a", "c") in pairs


def test_with_no_stacks_a_cost_is_never_shared_out_by_guess(stackless, rules):
    selection = rules('fold = [{ function = "mid" }]').apply(stackless)
    assert figures(stackless, selection)["[filtered]"] == (None, 32, None)
    assert "[filtered]" in profile(stackless, selection).warnings[0]


def test_with_no_stacks_a_shared_row_has_no_inclusive_cost(stackless, rules):
    selection = rules(LETTERS.replace('"e"', '"mid"')).apply(stackless)
    assert figures(stackless, selection)["ab"] == (2, 2 + 4 + 32, None)
    assert figures(stackless, selection)["c"] == (3, 64, 64)
    assert figures(stackless, selection, "component")["front"] == (4, 66, None)
    graph = arcs(stackless, selection)
    assert [selection.regions(stackless)[r].name for r in graph.callee[graph.inclusive == NONE]] == ["ab"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no rules"),
        ("\n[[components]]", "line 2: `components` .* Write `component`"),
        ('[fold]\nfunction = "a"', r"line 1: `fold` .*\[\[fold\]\]"),
        (
            '[[fold]]\nfunction = "a"\n[[fold]]\nfunctions = "a"',
            "line 4: `fold.functions` .* Write `function`",
        ),
        ('[[rename]]\nfunction = "a"', "line 1: `rename.name` is missing"),
        ('[[rename]]\nname = "a"', "line 1: `rename` does not say which functions"),
        ('[[component]]\nname = "a"\nfile = []', "line 3: `component.file` is empty"),
        ('[[component]]\nname = "[other]"', "line 2: `component.name` cannot be"),
    ],
)
def test_a_mistake_names_its_line_and_key(rules, text, message):
    with pytest.raises(TimeloomError, match=message):
        rules(text)


def test_components_need_rules(sampled):
    with pytest.raises(TimeloomError, match="--rules"):
        profile(sampled, by="component")


def test_the_command_and_the_python_api_take_rules(sampled, rules):
    path = rules('component = [{ name = "libc", module = "libc" }]').path
    rows = rows_by_name(timeloom_json("profile", sampled.path, "--rules", path, "--by", "component"))
    assert {name: row["exclusive"] for name, row in rows.items()} == {"libc": 1000, "[other]": 111}
    with timeloom.open(sampled.path) as trace:
        assert list(trace.profile(by="component", rules=str(path)).records()) == list(rows.values())
