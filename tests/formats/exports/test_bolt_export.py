"""BOLT's fdata, against perf2bolt's and in BOLT's own hands."""

import re
import shutil
from pathlib import Path

import pytest
from feedback import ELSEWHERE, FOLDER, PLANTED, ROUNDS, by_function, converted, fdata, recorded, refusal
from support import long, missing, require, run

RELOCATED = "-O2", "-Wl,-q"
HOT = {"branches", "one_line", "often", "seldom", "direct", "namesake"}


def tool(name):
    """Debian keeps it out of the PATH, but for a name under which perf2bolt does not know itself."""
    found = shutil.which(name) or max(Path("/usr/lib").glob(f"llvm-*/bin/{name}"), default=None)
    return found or missing(name)


def as_bolt_reads(program, profile):
    """The function at each address, with the counts of its blocks."""
    words = tool("llvm-bolt"), program, "-o", "/dev/null", "-data", profile, "-print-cfg", "-lite=0"
    functions = run(*words).stdout.split('Binary Function "')[1:]
    counts = {
        (text.partition('"')[0], re.search(r"Address +: (\w+)", text)[1]): re.findall(
            r"Exec Count +: (\d+)", text
        )
        for text in functions
    }
    return {function: found for function, found in counts.items() if any(map(int, found))}


def test_local_functions_are_named_with_their_files_and_have_their_samples(build, tmp_path):
    program = build(PLANTED, ELSEWHERE, *RELOCATED, compiler="clang")
    text, said = converted(recorded(tmp_path, program, ROUNDS), tmp_path / "p.fdata")
    samples = by_function(text)
    assert text.startswith("no_lbr cycles\n")
    assert "relocations" not in said
    assert {"branches", "namesake/planted.c/1", "namesake/elsewhere.c/1"} <= samples.keys()
    often, seldom = samples["often/planted.c/1"], samples["seldom/planted.c/1"]
    assert often / (often + seldom) == pytest.approx(0.75, abs=0.1)


@pytest.mark.parametrize("way", ["clang -pie", "gcc -fno-pie -no-pie", *long("clang -flto", "gcc -flto")])
def test_bolt_reads_from_our_profile_what_it_reads_from_that_of_perf2bolt(tmp_path, way):
    """With three static functions of one name, two of them in files of one name with a space in it."""
    perf2bolt, sources = tool("perf2bolt"), [PLANTED]
    for folder, text in {
        "one": ELSEWHERE.read_text().replace("elsewhere", "further").replace("20", "21"),
        "two": "long further(long);" + ELSEWHERE.read_text().replace("namesake(x)", "further(namesake(x))"),
    }.items():
        (tmp_path / folder).mkdir()
        sources.append(tmp_path / folder / ("same name.c" if "gcc" in way else "same.c"))
        sources[-1].write_text(text)
    program, data, theirs = tmp_path / "planted", tmp_path / "perf.data", tmp_path / "theirs.fdata"
    run(require(way.split()[0]), *way.split()[1:], *RELOCATED, *sources, "-o", program)
    sampling = "-e", "cpu-clock:u", "-F", 10000, "--no-buildid-cache"
    run(require("perf"), "record", *sampling, "-o", data, program, ROUNDS)
    run(perf2bolt, "-nl", "-p", data, "-o", theirs, program)
    theirs.write_text(re.sub("no_lbr.*", "no_lbr cycles", theirs.read_text()))
    ours = fdata(converted(data, tmp_path / "ours.fdata")[0])

    def bare(rows):
        return sorted((name.split("/")[0], at, n) for (name, at), n in rows.items() if "@PLT" not in name)

    assert bare(ours) == bare(fdata(theirs.read_text()))
    read = as_bolt_reads(program, tmp_path / "ours.fdata")
    assert read == as_bolt_reads(program, theirs)
    assert sum(name.startswith("namesake") for name, _ in read) == 3
    assert {re.split(r"[./(]", name)[0] for name, _ in read} >= HOT


def test_clones_and_cold_parts_keep_their_own_symbols(build, tmp_path):
    program = build(FOLDER / "parts.c", *RELOCATED)
    text, _ = converted(recorded(tmp_path, program, ROUNDS), tmp_path / "p.fdata")
    names = {re.sub(r"\.\d+", "", name) for name in by_function(text)}
    assert {"scaled.constprop/parts.c/1", "loop.cold/parts.c/1", "loop"} <= names
    read = " ".join(name for name, _ in as_bolt_reads(program, tmp_path / "p.fdata"))
    assert "scaled.constprop" in read
    assert "loop.cold" in read


def test_the_rewritten_program_runs_and_a_recording_of_it_is_refused(build, tmp_path):
    bolt, program = tool("llvm-bolt"), build(FOLDER / "shapes.cpp", *RELOCATED, compiler="clang++")
    converted(recorded(tmp_path, program, ROUNDS), tmp_path / "p.fdata")
    layout = "-reorder-blocks=ext-tsp", "-reorder-functions=cdsort", "-split-functions"
    said = run(bolt, program, "-o", tmp_path / "faster", "-data", tmp_path / "p.fdata", *layout).stdout
    assert "normalizing samples by instruction count" in said
    assert int(re.search(r"(\d+) out of \d+ functions .* non-empty execution profile", said)[1]) >= 2
    assert "BOLT has already rewritten" in refusal(
        recorded(tmp_path, "./faster", ROUNDS), tmp_path / "q.fdata"
    )


def test_a_stripped_program_needs_its_unstripped_twin_and_one_without_relocations_draws_a_warning(
    build, tmp_path
):
    program = build(PLANTED, ELSEWHERE, "-O2", compiler="clang")
    run("strip", program, "-o", tmp_path / "stripped")
    trace = recorded(tmp_path, "./stripped", ROUNDS // 4)
    assert "is stripped" in refusal(trace, tmp_path / "p.fdata")
    text, said = converted(trace, tmp_path / "p.fdata", "--binary", program)
    assert {name.partition("/")[0] for name in by_function(text)} >= HOT
    assert "Link it with -Wl,-q" in said
