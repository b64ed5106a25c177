"""Recording with hardware counters, on AArch64, as root and as an ordinary user."""

import re

import pytest
from support import rows_by_name, timeloom

pytestmark = pytest.mark.emulated

TURNS = 200_000_000
LOOP = 2 * TURNS  # Cycles, instructions and ns.
NO_FRAME_POINTERS = "-fomit-frame-pointer", "-mbranch-protection=standard"


def level(user):
    return "" if user == "root" else ":u"


@pytest.mark.short
def test_the_cycles_of_a_known_loop_are_sampled_and_counted(guest, user):
    loop = 2 * 10**9  # Long, since root also counts the kernel as it starts the program.
    run = guest.record(f"{guest.program('known_loop.c')} {loop // 2}", user=user)
    profile = run.profile()
    assert (profile["metric"], profile["basis"]) == ("cycles", "sampled")
    assert profile["total"] == pytest.approx(loop, rel=0.01)
    assert run.profile("--metric", "cpu-clock")["total"] == pytest.approx(loop, rel=0.02)
    assert run.info["complete"]

    cycles, instructions = (run.counts[name + level(user)] for name in ("cycles", "instructions"))
    assert cycles["value"] == pytest.approx(loop, rel=0.01)
    assert instructions["value"] == pytest.approx(loop, rel=0.01)
    assert cycles["coverage"] == instructions["coverage"] == 1
    assert re.search(r"instructions(:u)? +1\.00 +instructions per cycle", run.summary)
    assert ("GHz" in run.summary) == ("context-switches" in run.counts) == (user == "root")


def test_callers_split_ten_to_ninety_with_no_frame_pointers(guest, user):
    run = guest.record(guest.program("gprof_lie.c", *NO_FRAME_POINTERS), user=user)
    profile = run.profile()
    light, heavy = (rows_by_name(profile)[name]["inclusive"] for name in ("light", "heavy"))
    assert (light / profile["total"], heavy / profile["total"]) == pytest.approx((0.1, 0.9), abs=0.01)
    assert {(stack[0], *stack[-3:-1]) for stack in run.stacks("work")} == {
        ("_start", "main", "light"),
        ("_start", "main", "heavy"),
    }


def test_events_are_read_in_a_group_where_the_kernel_can(guest, user):
    second = (
        "instructions" if guest.kernel == "6.12" else "r11"
    )  # Cycles again, as these can trigger samples.
    run = guest.record(f"-e cycles,{second} {guest.program('known_loop.c')} {TURNS}", user=user)
    assert ("events-apart" in run.info["notices"]) == (guest.kernel == "6.1")
    profiles = [run.profile("--metric", event) for event in ("cycles", second)]
    for profile in profiles:
        assert profile["total"] == pytest.approx(LOOP, rel=0.03)
        assert run.counts[profile["metric"] + level(user)]["value"] == pytest.approx(LOOP, rel=0.02)
    together = max if guest.kernel == "6.12" else sum
    assert run.info["samples"] == together(profile["total_samples"] for profile in profiles)
    if second == "instructions":
        assert re.search(r" 1\.00 .* spin\n", timeloom("profile", run.path).stdout)


def test_events_that_take_turns_on_the_counters_are_scaled(guest, user):
    names = [f"cycles:{'u' * count}" for count in range(1, 13)]  # Repeating a modifier changes only the name.
    run = guest.record(f"-F 499 -e {','.join(names)} {guest.program('known_loop.c')} {TURNS}", user=user)
    for name in names:
        profile = run.profile("--metric", name)
        assert profile["basis"] == "estimated"
        assert profile["total"] == pytest.approx(LOOP, rel=0.1)
        assert run.counts[name]["value"] == pytest.approx(LOOP, rel=0.02)
        assert run.counts[name]["coverage"] == pytest.approx(7 / 12, abs=0.1)
    assert "scaled from" in run.summary


def test_calls_are_logged_and_woven_with_samples(guest, user):
    flags = "-finstrument-functions", "-finstrument-functions-exclude-function-list=work", *NO_FRAME_POINTERS
    run = guest.record(guest.program("gprof_lie.c", *flags), user=user)
    rows = rows_by_name(run.profile("--metric", "time"))
    assert [rows[name]["calls"] for name in ("main", "light", "heavy")] == [1, 1, 1]
    assert "work" not in rows
    sampled = rows_by_name(run.profile("--metric", "cycles"))
    for name in ("light", "heavy"):
        assert rows[name]["inclusive"] - rows[name]["waiting"] == pytest.approx(
            sampled[name]["inclusive"], rel=0.03
        )
    assert sorted(stack[-3:] for stack in run.stacks("work")) == [
        ["main", "heavy", "work"],
        ["main", "light", "work"],
    ]


def test_python_calls_are_logged_and_have_their_cycles(guest, user):
    (guest.shared / "lie.py").write_text(
        "def work(n): return sum(range(n))\n"
        "def light():\n    for _ in range(10): work(30_000)\n"
        "def heavy():\n    for _ in range(10): work(270_000)\n"
        "light(); heavy()\n"
    )
    run = guest.record("python3 /shared/lie.py", user=user)
    rows = rows_by_name(run.profile("--metric", "time"))
    assert [rows[name]["calls"] for name in ("light", "heavy", "work")] == [1, 1, 20]
    sampled = rows_by_name(run.profile("--metric", "cycles"))
    assert sampled["light"]["inclusive"] / sampled["work"]["inclusive"] == pytest.approx(0.1, abs=0.02)


AWKWARD = {
    "libc": ["_start", "main", "through_libc", "compare"],
    "signal": ["_start", "main", "through_signal", "raise", "handler"],
    "child": ["_start", "main", "in_child"],
    "realigned": ["_start", "main", "realigned"],
    "thread": ["worker"],
    "recursion 3": ["_start", "main", *["recurse"] * 4],
}


@pytest.mark.parametrize(
    "flags",
    [
        pytest.param(NO_FRAME_POINTERS, marks=pytest.mark.short, id="signed"),
        pytest.param(("-static", "-mbranch-protection=pac-ret+leaf+b-key"), id="static"),
    ],
)
def test_awkward_stacks_are_whole(guest, flags):
    program = guest.program("awkward_stacks.c", "-pthread", *flags)
    script = "; ".join(f"{program} {kind}" for kind in (*AWKWARD, "vdso"))
    run = guest.record(f"-F 499 sh -c '{script}'", user="nobody")
    known = {name for callers in AWKWARD.values() for name in callers} | {"[truncated]"}
    stacks = [[name for name in stack if name in known] for stack in run.stacks("burn")]
    assert sorted(stacks) == sorted(AWKWARD.values())
    paths = [row["path"] for row in run.profile("--by", "path")["rows"] if row["exclusive_samples"]]
    stubs = [path for path in paths if path[-1] == "time@plt"]
    assert [(path[0], *path[-3:-1]) for path in stubs] == [("_start", "main", "in_vdso")] * (
        "-static" not in flags
    )
    assert any("in_vdso" in path and "__kernel_clock_gettime" in path for path in paths)


def test_code_without_tables_is_followed_by_its_frame_pointers(guest):
    flags = "-O0", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables", "-mbranch-protection=standard"
    run = guest.record(f"{guest.program('awkward_stacks.c', '-pthread', *flags)} libc")
    (stack,) = run.stacks("burn")
    assert [name for name in stack if name in AWKWARD["libc"]] == AWKWARD["libc"]


def test_a_loop_is_disassembled(guest):
    command = f"timeloom record -o run.h5 {guest.program('known_loop.c')} {TURNS // 4}"
    listing = (guest.run(f"{command}; timeloom profile --format assembly --top 1") / "stdout").read_text()
    assert re.search(r"known_loop.c:7\n.*0x\w+ +subs +x0, x0, #1\n.*0x\w+ +b.ne +#0x\w+\n", listing), listing
