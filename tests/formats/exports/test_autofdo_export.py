"""clang's sample profile: what it says of planted work, and what the compilers make of it."""

import os
import random
import re

import pytest
from feedback import (
    ELSEWHERE,
    FOLDER,
    FOR_PROFILING,
    PLANTED,
    ROUNDS,
    converted,
    line_of,
    offset,
    recorded,
    refusal,
    sample_profile,
)
from support import long, require, run

from timeloom.formats.foreign.feedback.bodies import Body, components
from timeloom.formats.foreign.feedback.frequencies import frequencies, with_stand_ins
from timeloom.formats.symbols.inlining import Position
from timeloom.formats.symbols.instructions import UNDECODED, Instruction

UNIQUE = "-funique-internal-linkage-names"
THREE_IN_FOUR = pytest.approx(0.75, abs=0.1)


def profile_of(program, folder, rounds=ROUNDS):
    text, said = converted(recorded(folder, program, rounds), folder / "p.afdo")
    run(require("llvm-profdata"), "show", "--sample", folder / "p.afdo")
    return sample_profile(text), said


def share(one, other):
    return one / (one + other)


def hot_share(profile):
    hot = profile["branches"].call(offset("three in four", "branches"), "outer")
    work = hot.call(offset("call of inner", "outer"), "inner").at(offset("work of inner", "inner"))
    return share(work, profile["branches"].at(offset("one in four", "branches")))


def compiled_with(profile, source, *flags, compiler="clang"):
    use = "-g", *FOR_PROFILING, f"-fprofile-sample-use={profile}", "-fno-caret-diagnostics"
    return run(compiler, *use, *flags, "-S", "-emit-llvm", source, "-o", "-")


@pytest.fixture(scope="module")
def planted(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    return *profile_of(build(PLANTED, ELSEWHERE, *FOR_PROFILING, compiler="clang"), folder), folder / "p.afdo"


def test_a_branch_and_the_calls_inlined_in_it_get_their_share(planted):
    assert hot_share(planted[0]) == THREE_IN_FOUR
    assert planted[0]["branches"].at(offset("never", "branches")) == 0


def test_discriminators_tell_the_calls_on_one_line_apart(planted):
    calls = {key[2]: (key, body) for key, body in planted[0]["one_line"].inlined.items()}
    (often, outer), (seldom, inner) = calls["outer"], calls["inner"]
    assert often[0] == seldom[0] == offset("both", "one_line")
    assert often[1] != seldom[1]
    assert share(outer.total, inner.total) == THREE_IN_FOUR


def test_heads_and_targets_follow_the_calls(planted):
    profile = planted[0]
    assert share(profile["often"].head, profile["seldom"].head) == THREE_IN_FOUR
    targets = {line: called for (line, _), called in profile["calls"].targets.items() if called}
    through = targets.pop(offset("through a pointer", "calls"))
    assert through.keys() == {"often", "seldom"}
    assert share(through["often"], through["seldom"]) == THREE_IN_FOUR
    assert {line: set(called) for line, called in targets.items()} == {
        offset("directly", "calls"): {"direct"}
    }


def test_clang_inlines_as_recorded_and_weighs_the_branch_as_planted(planted):
    done = compiled_with(planted[2], PLANTED, "-Rpass=sample-profile", "-Rpass-analysis=sample-profile")
    assert "'inner' inlined into 'branches' to match profiling context" in done.stderr
    applied = re.findall(rf"planted.c:{line_of('one in four')}:\d+: remark: Applied (\d+)", done.stderr)
    assert applied == [str(planted[0]["branches"].at(offset("one in four", "branches")))]
    code = re.search(r"define [^\n]*@branches\(.*?\n}", done.stdout, re.DOTALL)[0]
    weights = dict(re.findall(r'^(!\d+) = !{!"branch_weights", (i32 \d+, i32 \d+)}', done.stdout, re.M))
    pairs = [
        sorted(map(int, re.findall(r" (\d+)", weights[name])))
        for name in re.findall(r"br .*!prof (!\d+)", code)
    ]
    assert THREE_IN_FOUR in [share(high, low) for low, high in pairs]


def test_namesakes_draw_a_warning_whose_remedy_parts_them_and_lets_every_sample_apply(
    planted, build, tmp_path
):
    assert "share these names, and so a profile: namesake. Add " + UNIQUE in planted[1]
    profile, said = profile_of(build(PLANTED, ELSEWHERE, *FOR_PROFILING, UNIQUE, compiler="clang"), tmp_path)
    assert "share these names" not in said
    assert sum("namesake" in name for name in profile) == 2
    check = "-mllvm", "-sample-profile-check-sample-coverage=95", "-Rpass-analysis=sample-profile"
    remarks = compiled_with(tmp_path / "p.afdo", PLANTED, UNIQUE, *check).stderr
    assert f"planted.c:{line_of('namesake')}:" in remarks
    assert "available profile samples" not in remarks


@pytest.mark.parametrize(
    "flags", ["-fno-pie -no-pie -gdwarf-4", *long("-gsplit-dwarf", "-gline-tables-only", "-gz", "-flto")]
)
def test_other_ways_to_build_give_the_same_shares(build, tmp_path, flags):
    program = build(PLANTED, ELSEWHERE, *FOR_PROFILING, *flags.split(), compiler="clang")
    assert hot_share(profile_of(program, tmp_path)[0]) == THREE_IN_FOUR


def test_a_build_by_gcc_gives_lines_without_its_discriminators_and_a_warning(build, tmp_path):
    profile, said = profile_of(build(PLANTED, ELSEWHERE, "-O2"), tmp_path)
    assert "was not built by clang" in said
    assert hot_share(profile) == THREE_IN_FOUR
    assert not any(discriminator for body in profile.values() for _, discriminator in body.lines)


def test_plain_debug_information_draws_a_warning(build, tmp_path):
    profile, said = profile_of(build(PLANTED, ELSEWHERE, "-O2", compiler="clang"), tmp_path)
    assert "has no discriminators" in said
    assert hot_share(profile) == THREE_IN_FOUR


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("-g0", "has no debug information. Build it with -g -fdebug-info-for-profiling"),
        pytest.param("-gline-tables-only", "has a known first line", marks=pytest.mark.long),
        pytest.param("-fpseudo-probe-for-profiling", "has pseudo-probes", marks=pytest.mark.long),
        pytest.param("-gdwarf64", "64-bit DWARF", marks=pytest.mark.long),
    ],
)
def test_a_build_that_cannot_give_a_right_profile_is_refused(build, tmp_path, flags, reason):
    program = build(PLANTED, ELSEWHERE, "-O2", flags, compiler="clang")
    assert reason in refusal(recorded(tmp_path, program, ROUNDS // 10), tmp_path / "p.afdo")


def test_cxx_has_linkage_names_and_clang_promotes_the_usual_target_of_a_virtual_call(build, tmp_path):
    source, usual, rare = FOLDER / "shapes.cpp", "_ZNK7PolygonILi4EE4areaEd", "_ZNK7PolygonILi3EE4areaEd"
    profile, _ = profile_of(build(source, *FOR_PROFILING, compiler="clang++"), tmp_path, 3 * ROUNDS)
    (total,) = (body for name, body in profile.items() if name.startswith("_ZN12_GLOBAL__N_15total"))
    assert total.depth >= 5
    targets = total.all_targets()
    assert share(targets[usual], targets[rare]) == pytest.approx(0.9, abs=0.08)
    remarks = compiled_with(tmp_path / "p.afdo", source, "-Rpass=pgo-icall-prom", compiler="clang++").stderr
    assert re.search(r"Promote indirect call to (\w+)", remarks)[1] == usual


@pytest.mark.long
def test_rustc_applies_the_profile_of_its_own_build(tmp_path):
    unstable = {"cwd": tmp_path, "env": os.environ | {"RUSTC_BOOTSTRAP": "1"}}
    rustc = require("rustc"), "-O", "-g", "-Zdebug-info-for-profiling", FOLDER / "squares.rs"
    run(*rustc, **unstable)
    profile, said = profile_of(tmp_path / "squares", tmp_path)
    assert "discriminators" not in said
    name = next(iter(profile))
    assert "7squares5mixed" in name
    assert profile[name].depth >= 4
    remarks = run(*rustc, "-Zprofile-sample-use=p.afdo", "-Cremark=sample-profile-impl", **unstable).stderr
    assert re.search(r"squares.rs:4:.* Applied [1-9]\d{2,} samples", remarks)


def packed(*numbers):
    bits = ""
    for number in numbers:
        wide = f"{number >> 5:07b}1{number & 31:05b}0"
        bits = ("1" if not number else f"{number:06b}0" if number < 32 else wide) + bits
    return int(bits, 2)


def test_a_discriminator_is_unpacked_whatever_the_widths_of_its_parts():
    chance = random.Random(1)
    for _ in range(2000):
        base, turns, copy = (chance.choice([0, chance.randrange(32), chance.randrange(4096)]) for _ in "abc")
        assert components(packed(base, turns, copy)) == (base, turns or 1)
    assert components(0) == (0, 1)


def test_a_line_has_its_busiest_copy_times_the_turns_of_an_unrolled_loop():
    body = Body()
    body.count((Position("f", 10, 12, packed(1, 4)),), 100, 3, True)
    body.count((Position("f", 10, 12, packed(1)),), 150, 2, True)
    body.count((Position("f", 10, 0, 0),), 7, 1, True)
    body.count((Position("f", 10, 9, 0), Position("g", 1, 2, 0)), 5, 1, True)
    assert "".join(body.text("f")) == "f\n 2.1: 400\n 65535: g:5\n  1: 5\n"
    assert body.total == 612


def estimates(listing, samples, returns=True):
    """Each instruction takes one byte, and the first is at 0x10."""
    code = [Instruction(at, at + 1, text.strip()) for at, text in enumerate(listing.split(";"), 0x10)]
    return frequencies(code, 0x10, dict(enumerate(samples, 0x10)), lambda _: returns)


@pytest.mark.parametrize(
    ("test", "skip", "end"), [("je 0x15", "jmp 0x17", "retq"), ("cbz x0, #0x15", "b #0x17", "ret")]
)
def test_instructions_get_their_blocks_mean_and_a_test_without_samples_gets_that_of_its_branches(
    test, skip, end
):
    listing = f"cmp; {test}; add; {skip}; nop; sub; sub; {end}"
    assert estimates(listing, [0, 0, 40, 20, 0, 12, 8, 0]) == [40, 40, 30, 30, None, 10, 10, 40]


def test_a_stall_is_cut_down_but_a_loop_with_all_samples_on_one_instruction_stays_hot():
    assert estimates("a; b; c; retq", [10, 10, 100, 10]) == [(30 + 63) / 4] * 4
    assert estimates("a; b; c; jne 0x10", [0, 6400, 0, 0]) == [200] * 4


def test_a_case_of_a_switch_does_not_lend_its_samples_to_an_error_before_it():
    listing, samples = "jmpq *%rax; mov; callq 0x99 <fail>; add; retq", [9, 0, 0, 8, 8]
    assert estimates(listing, samples, returns=False) == [9, 0, 0, 8, 8]
    assert estimates(listing, samples, returns=True) == [9, 4, 4, 4, 4]


def test_code_that_cannot_be_decoded_still_gives_each_line_its_own_count():
    code = list(with_stand_ins([Instruction(0, 4, "mov"), Instruction(4, 20, UNDECODED)], [0, 12, 40]))
    assert frequencies(code, 0, {5: 10, 9: 10, 13: 1, 19: 3}, lambda _: True)[1:] == [10, 10, 2, 2]
