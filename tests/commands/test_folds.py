"""Folding recursion and the kernel: every command's figures stay true."""

import random
from collections import Counter

import pytest
from support import printed, require, rows_by_name, run, timeloom, timeloom_json
from synthetic import add_samples, plain_flat, plain_paths, random_events, write_trace

import timeloom as api
from timeloom.analysis.branches import Callers, paths_of
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import TRUNCATED, Location, Metric, Region, RegionKind
from timeloom.formats.opening import open_any
from timeloom.formats.query.selection import Selection

LIBC = "/lib/libc.so.6"
READ, CLOCK = Region("read", module=LIBC), Region("clock_gettime", module="[vdso]")
ENTRY, COPY, WORKER = (Region(name, module="[kernel]") for name in ("entry", "copy", "kworker"))
EXT4, NAMELESS = Region("ext4_read", module="[ext4]"), Region("[unknown]", kind=RegionKind.ARTIFICIAL)
STACKS = [
    (1, ["main"]),
    (2, ["main", READ]),
    (4, ["main", READ, ENTRY, EXT4]),
    (8, ["main", READ, ENTRY, NAMELESS, COPY]),
    (16, ["main", ENTRY]),
    (32, ["main", CLOCK]),
    (64, [WORKER, COPY]),
    (128, [TRUNCATED, WORKER]),
]
FOLDED = {"main": 17, "read": 14, "clock_gettime": 32, "copy": 64, "kworker": 128}


def sampled(path, stacks):
    with Builder(path) as builder:
        metric = builder.metric(Metric("cycles", "count", "sampled"))
        places = [builder.location(Location(at, "x.c", at + 1)) for at in range(len(stacks))]
        samples = [(time, *each) for time, each in enumerate(stacks)]
        add_samples(builder, builder.thread("host", 1, 1), metric, samples, places, module="/opt/app")
    return path


def costs(*arguments, key="name"):
    found = Counter()
    for row in timeloom_json("profile", *arguments)["rows"]:
        found[" ".join(row[key]) if key == "path" else row[key]] += row["exclusive"]
    return {name: cost for name, cost in found.items() if cost}


def plainly_folded(path):
    kept = tuple(dict.fromkeys(path))
    return kept if kept[-1] == path[-1] else (*kept, path[-1])


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    return sampled(tmp_path_factory.mktemp("folds") / "kernel.h5", STACKS)


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    """As PyTorch's `Module.__call__` lies between two forward methods."""
    names = ["call", "net", "call", "linear", "fib", "fib", "fib", *[None] * 7]
    return write_trace(tmp_path_factory.mktemp("folds") / "layers.h5", list(enumerate(names)))


@pytest.mark.parametrize("seed", range(6))
def test_folded_paths_are_as_by_hand_and_every_function_keeps_its_figures(tmp_path, seed):
    events = random_events(seed, 300, names="abcd")
    start = random.Random(seed).choice([0, events[100][0]])
    paths, expected = plain_paths(events, start), {}
    for path, (calls, cost) in paths.items():
        before = expected.get(plainly_folded(path), (0, 0))
        expected[plainly_folded(path)] = before[0] + calls, before[1] + cost
    with api.open(write_trace(tmp_path / "t.h5", events)) as trace:
        rows = trace.profile(by="path", start=start, fold_recursion=True).rows
    found = {row.path: (row.calls, row.exclusive) for row in rows if row.calls or row.exclusive}
    assert found == expected and plain_flat(found) == plain_flat(paths)
    for row in rows:
        assert row.inclusive == sum(
            cost for path, (_, cost) in found.items() if path[: len(row.path)] == row.path
        )


@pytest.mark.parametrize("seed", range(3))
def test_a_folded_bottom_up_tree_names_each_caller_once_and_the_nearest_first(tmp_path, seed):
    events, expected, found = random_events(seed, 300, names="abcd"), Counter(), Counter()
    for path, (_, cost) in plain_paths(events).items():
        callers = tuple(dict.fromkeys(reversed(path)))
        expected.update({callers[: size + 1]: cost for size in range(len(callers))})
    with open_any(write_trace(tmp_path / "t.h5", events)) as trace:
        paths = paths_of(trace, Selection())
        pending = [((), Callers(paths, paths.costs.keys, paths.costs.keys, ()))]
        for names, row in pending:
            below = row.below()
            for region, cost in zip(below.keys.tolist(), below.exclusive.tolist(), strict=True):
                found[key := (*names, trace.regions[region].name)] = cost
                pending += [(key, step) for step in [row.step(region)] if not step.is_leaf]
    assert +found == +expected


def test_a_tree_folds_recursion_unless_told_not_to_and_paths_only_when_asked(layers):
    lines = [" ".join(line.split()) for line in printed("profile", layers, "--format", "tree").splitlines()]
    assert lines[3:8] == [
        "13 ns 100.0% 2 ns 1 call",
        "11 ns 84.6% 2 ns 1 └ net",
        "7 ns 53.8% 2 ns 1 ├ linear",
        "5 ns 38.5% 5 ns 3 │ └ fib",
        "2 ns 15.4% 2 ns 1 └ call ↻",
    ]
    assert lines[8].startswith("↻ Inner calls") and "--no-fold-recursion" in lines[9]
    whole = printed("profile", layers, "--format", "tree", "--no-fold-recursion")
    assert whole.count("fib") == 3 and "↻" not in whole and "folded" not in whole
    assert len(costs(layers, "--by", "path", key="path")) == 7
    assert costs(layers, "--by", "path", "--fold-recursion", key="path")["call net linear fib"] == 5
    assert timeloom_json("profile", layers, "--fold-recursion") == timeloom_json("profile", layers)


def test_folded_paths_of_samples_keep_their_counts(tmp_path):
    trace = sampled(tmp_path / "t.h5", [(5, "abac"), (7, "abc"), (0, "aba")])
    rows = timeloom_json("profile", trace, "--by", "path", "--fold-recursion")["rows"]
    found = {
        "".join(r["path"]): (r["inclusive"], r["exclusive_samples"], r["inclusive_samples"]) for r in rows
    }
    assert found == {"a": (12, 0, 3), "ab": (12, 0, 3), "abc": (12, 2, 2), "aba": (0, 1, 1)}


def test_a_diff_of_folded_paths_does_not_see_the_depth_of_a_recursion(tmp_path):
    base, new = sampled(tmp_path / "a.h5", [(5, "abbc")]), sampled(tmp_path / "b.h5", [(5, "abbbbc")])
    assert any(row["change"] for row in timeloom_json("diff", base, new, "--by", "path")["rows"])
    assert not any(
        row["change"] for row in timeloom_json("diff", base, new, "--by", "path", "--fold-recursion")["rows"]
    )
    assert [row.path for row in api.diff(base, new, by="path", fold_recursion=True).rows if row.new] == [
        tuple("abc")
    ]


@pytest.mark.parametrize(
    "options, in_tree, in_flame",
    [((), 1, 0), (("--fold-recursion",), 1, 1), (("--no-fold-recursion",), 0, 0)],
)
def test_a_report_folds_its_tree_and_if_asked_its_flame_graph(tmp_path, layers, options, in_tree, in_flame):
    timeloom("report", layers, "-o", tmp_path / "r.html", *options)
    tree, flame = (tmp_path / "r.html").read_text().partition('id="paths"')[2].split('id="flame"')
    assert [each.count("↻ Inner calls") for each in (tree, flame)] == [in_tree, in_flame]
    assert tree.count("fib") == (1 if in_tree else 3)


def test_the_kernel_and_its_modules_count_to_the_user_s_function_in_every_grouping(kernel):
    def folded(*options, **named):
        return costs(kernel, "--fold-kernel", *options, **named)

    assert costs(kernel)["ext4_read"] == 4
    assert folded() == folded("--by", "line") == folded("--by", "address") == FOLDED
    modules = {"app": 17, "libc.so.6": 14, "[vdso]": 32, "[kernel]": 192}
    assert folded("--by", "module") == folded("--by", "package") == modules
    assert folded("--by", "path", key="path")["main read"] == 14
    assert folded("--by", "thread", "--module", "libc") == {"thread 1": 14}
    assert folded(kernel, "--by", "thread", "--module", "libc") == {"thread 1": 28}
    assert folded(kernel) == {name: 2 * cost for name, cost in FOLDED.items()}
    assert folded("--exclude", "read")["main"] == 31
    lines = timeloom_json("profile", kernel, "--fold-kernel", "--by", "line")["rows"]
    assert {row["line"]: row["exclusive"] for row in lines if row["name"] == "read"} == {2: 2, None: 12}
    assert all(row["exclusive"] > 0 for row in lines)
    assert "no user frame" in printed("profile", kernel, "--fold-kernel")
    assert "ext4_read" not in printed("profile", kernel, "--fold-kernel", "--format", "tree")


def test_the_api_a_diff_and_a_report_fold_the_kernel(tmp_path, kernel):
    with api.open(kernel) as trace:
        assert {
            row.name: row.exclusive for row in trace.profile(fold_kernel=True).rows if row.exclusive
        } == FOLDED
    assert {row.name: row.new for row in api.diff(kernel, kernel, fold_kernel=True).rows if row.new} == FOLDED
    assert rows_by_name(timeloom_json("diff", kernel, kernel, "--fold-kernel"))["read"]["new"] == 14
    timeloom("report", kernel, "--fold-kernel", "-o", tmp_path / "r.html")
    below_timeline = (tmp_path / "r.html").read_text().partition('id="profile"')[2]
    assert "ext4_read" not in below_timeline and "kworker" in below_timeline


def test_the_kernel_is_known_in_other_tools_files(tmp_path):
    (stacks := tmp_path / "a.folded").write_text("main;read;entry_[k];copy_[k] 3\nmain 1\n")
    assert costs(stacks, "--fold-kernel") == {"read": 3, "main": 1}
    frames = [
        "ffffffffc0001000 xfs_read+0x1 (/lib/modules/6.1.0/kernel/fs/xfs/xfs.ko.xz)",
        "ffffffffc0002000 bpf_prog_1+0x1 (bpf_prog_1)",
        "ffffffff81000000 entry+0x1 (/usr/lib/debug/boot/vmlinux-6.1.0)",
        f"7f0000001000 read+0x1 ({LIBC})",
    ]
    (script := tmp_path / "perf.txt").write_text(
        "app 7 1.000000: 5 cycles:\n" + "".join(f"\t{each}\n" for each in frames) + "\n"
    )
    assert costs(script, "--fold-kernel") == {"read": 5}


def test_a_profile_with_no_stacks_says_that_the_kernel_cannot_be_folded(tmp_path):
    (flat := tmp_path / "callgrind.out").write_text("events: Ir\nob=vmlinux\nfn=copy\n1 5\n")
    assert "the kernel's cost cannot go" in timeloom("profile", flat, "--fold-kernel").stderr


@pytest.mark.long
def test_perf_s_own_recording_of_system_calls_folds_into_them(tmp_path):
    require("perf")
    data, command = tmp_path / "perf.data", ["dd", "if=/dev/zero", "of=/dev/null", "bs=1M", "count=5000"]
    run("perf", "record", "-g", "-e", "cpu-clock", "-o", data, *command)
    whole, folded = costs(data, "--by", "module"), costs(data, "--by", "module", "--fold-kernel")
    assert sum(whole.values()) == sum(folded.values())
    assert max(whole, key=whole.get) == "[kernel]" and max(folded, key=folded.get).startswith("libc")
