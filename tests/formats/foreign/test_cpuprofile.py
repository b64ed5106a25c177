import gzip
import json
import random
import re
from collections import Counter

import pytest
from importing import exclusive_by_line, exclusive_by_path, notices
from support import require, run

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.foreign.reading import documents
from timeloom.formats.opening import open_any
from timeloom.formats.profiles.profile import profile


def node(number, name, *children, url="", line=-1, **more):
    frame = {"functionName": name, "url": url, "lineNumber": line}
    return {"id": number, "callFrame": frame, "children": list(children), **more}


TICKS = [{"line": 12, "ticks": 3}, {"line": 15, "ticks": 1}]
SMALL = {
    "nodes": [
        node(1, "(root)", 2, 3, 4, 5),
        node(2, "(program)"),
        node(3, "(idle)"),
        node(4, "(garbage collector)"),
        node(5, "", 6, url="file:///my%20app/a.js", line=0),
        node(6, "work", url="file:///my%20app/a.js", line=9, positionTicks=TICKS),
    ],
    "startTime": 5000,
    "endTime": 6000,
    "samples": [2, 6, 6, 4, 6, 6, 3],
    "timeDeltas": [7, 10, 10, 20, 10, 10, 500],
}
PATHS = {
    ("(program)",): 7000,
    ("(anonymous)", "work"): 40_000,
    ("(garbage collector)",): 20_000,
    ("(idle)",): 500_000,
}


def test_a_sample_stands_for_the_time_before_it_and_idle_time_is_waiting(load):
    trace = load(SMALL)
    assert (exclusive_by_path(trace), notices(trace), trace.duration) == (PATHS, {}, 567_000)
    rows = profile(trace).rows
    assert (rows[0].name, rows[0].file, rows[0].line) == ("work", "/my app/a.js", 10)
    assert {row.name: row.waiting for row in rows if row.waiting} == {"(idle)": 500_000}


@pytest.mark.parametrize("spelling", [r"\g<0>.0", r'"\g<0>"'])
def test_numbers_may_have_a_point_or_quotes(load, spelling):
    trace = load(re.sub(r"(?<=[ \[])\d+", spelling, json.dumps(SMALL)))
    assert (exclusive_by_path(trace), exclusive_by_line(trace)) == (PATHS, exclusive_by_line(load(SMALL)))


def test_ticks_share_a_functions_samples_among_its_lines(load):
    assert exclusive_by_line(load(SMALL)) == {
        ("work", "/my app/a.js", 12): 30_000,
        ("work", "/my app/a.js", 15): 10_000,
    }


@pytest.mark.parametrize(
    "content",
    [
        {"profile": SMALL},
        gzip.compress(json.dumps(SMALL).encode()),
        json.dumps(SMALL, indent=1).encode("utf-16"),
        "Profile:\n" + json.dumps(SMALL) + "\nDone.\n",
        json.dumps(SMALL | {"title": "\ud83d"}),
    ],
    ids=["from the inspector", "gzip", "UTF-16", "in a log", "half a surrogate pair"],
)
def test_it_is_known_in_any_wrapping(load, content):
    assert exclusive_by_path(load(content)) == PATHS


def test_the_old_layout_nests_its_nodes_and_has_timestamps(load):
    inner = {"id": 2, "functionName": "f", "url": "a.js", "lineNumber": 3, "children": []}
    head = {"id": 1, "functionName": "(root)", "children": [inner]}
    trace = load(
        {"head": head, "startTime": 1.0, "samples": [2, 2, 2], "timestamps": [1000010, 1000020, 1000050]}
    )
    assert [(row.name, row.line, row.exclusive) for row in profile(trace).rows] == [("f", 3, 40_000)]


@pytest.mark.parametrize("seed", range(5))
def test_any_tree_in_any_order_sums_as_a_plain_walk_does_and_no_time_counts_twice(load, seed):
    chance, nodes, paths = random.Random(seed), {1: node(1, "(root)")}, {1: ()}
    for number in chance.sample(range(2, 500), 60):
        parent, name = chance.choice(list(nodes)), chance.choice("abcd")
        nodes[parent]["children"].append(number)
        nodes[number], paths[number] = node(number, name), (*paths[parent], name)
    samples, deltas = chance.choices(list(nodes)[1:], k=300), [chance.randint(-40, 200) for _ in range(300)]
    expected, now, latest = Counter(), 0, 0
    for sample, delta in zip(samples, deltas, strict=True):
        now += delta
        expected[paths[sample]] += 1000 * max(0, now - latest)
        latest = max(latest, now)
    shuffled = chance.sample(list(nodes.values()), len(nodes))
    trace = load({"nodes": shuffled, "startTime": 9999, "samples": samples, "timeDeltas": deltas})
    assert (exclusive_by_path(trace), trace.samples) == (+expected, 300)


def chain(depth, samples):
    nodes = [node(number, "f", number + 1) for number in range(depth)]
    return {"nodes": nodes, "samples": list(samples), "timeDeltas": [1] * len(samples)}


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: json.dumps(SMALL)[:-20], "is cut short"),
        (lambda: SMALL | {"samples": [], "timeDeltas": []}, "holds no samples"),
        (lambda: SMALL | {"nodes": [node(2, "a", 6), node(6, "b", 2)]}, "100,000 levels deep"),
        (lambda: chain(20_000, range(20_000)), "2,000 frames on average"),
    ],
)
def test_a_file_that_is_unusable_or_stands_for_vast_stacks_is_refused(load, make, cause):
    with pytest.raises(TimeloomError, match=cause):
        load(make())


def test_a_document_over_the_limit_is_refused(load, monkeypatch):
    monkeypatch.setattr(documents, "LARGEST_DOCUMENT", 100)
    with pytest.raises(TimeloomError, match="over 100 bytes"):
        load(SMALL)


def test_what_node_writes_is_read_whole(tmp_path):
    script = "function spin() { for (const end = Date.now() + 100; Date.now() < end; ) {} }\nspin();\n"
    (tmp_path / "app.js").write_text(script)
    run(require("node"), "--cpu-prof", "--cpu-prof-name", "out", "app.js", cwd=tmp_path)
    written = json.loads((tmp_path / "out").read_text())
    own = {each["id"] for each in written["nodes"] if each["callFrame"]["functionName"] == "spin"}
    with open_any(tmp_path / "out") as trace:
        (spin,) = (row for row in profile(trace).rows if row.name == "spin")
        assert (trace.samples, spin.file, spin.line) == (len(written["samples"]), str(tmp_path / "app.js"), 1)
        assert spin.exclusive_samples == sum(sample in own for sample in written["samples"])
