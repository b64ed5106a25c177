"""The program neither sees the recorder's files nor can lose them."""

import os
import shlex
import shutil
import subprocess

import pytest
from probing import calls_in
from support import TIMELOOM, timeloom

from timeloom.formats.spool.places import spool_of, spools_in


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "tree" / "out").mkdir(parents=True)
    return tmp_path / "tree"


@pytest.mark.parametrize(
    ("output", "script"),
    [
        ([], "find . -mindepth 1 -delete"),
        (["-o", "out/run.h5"], "rm -r out"),
        (["-o", "run.h5"], "cd ..; rm -r tree; mkdir tree"),
        (["-o", "out/run.h5"], "cd ..; rm -r tree"),
    ],
)
def test_a_program_that_empties_its_folder_sees_nothing_of_ours_and_gets_its_trace(tree, output, script):
    done = timeloom("record", *output, "--", "sh", "-c", f"tar c . | tar t; {script}", cwd=tree)
    assert done.stdout.split() == ["./", "./out/"]
    (trace,) = [path for path in tree.parent.rglob("*") if path.is_file()]
    assert calls_in(trace).complete and not spools_in(trace.parent)


def test_a_spool_that_is_removed_where_it_lies_still_gives_the_whole_trace(build, tree):
    program = build("family.c", "-O2", "-finstrument-functions", "-pthread")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [TIMELOOM, "record", "-o", "run.h5", program, "pause"], cwd=tree, **pipes
    ) as recorder:
        assert recorder.stdout.readline() == "ready\n"
        shelter = spool_of(tree / "run.h5").folder.parent
        assert shelter.name.startswith(".timeloom-") and shelter.stat().st_mode & 0o777 == 0o700
        shutil.rmtree(shelter)
        recorder.communicate("\n")
    calls = calls_in(tree / "run.h5")
    assert (recorder.returncode, calls.flat["leaf"], calls.complete, shelter.exists()) == (0, 20, True, False)


def test_repeats_outlast_a_program_that_empties_its_folder(tree):
    timeloom("record", "--repeat", 3, "-o", "runs", "--", "sh", "-c", "rm -rf ./*", cwd=tree)
    assert [calls_in(tree / "runs" / f"run-0{number}.h5").complete for number in (1, 2, 3)] == [True] * 3


def test_the_command_that_recovers_can_be_pasted_whatever_the_name(tree):
    name = "-a \udcff.h5"
    said = timeloom("record", "-o", name, "--", "mkdir", "--", name, cwd=tree, status=125).stderr
    command = said.split("`")[1].replace("timeloom", shlex.quote(str(TIMELOOM)), 1)
    timeloom("-c", command, command=("sh",), cwd=tree)
    assert calls_in(tree / "FILE").complete and f"{name}.spool" in os.listdir(tree)


def test_the_spool_is_beside_a_trace_that_is_out_of_the_programs_way(tree, tmp_path_factory):
    output = tmp_path_factory.mktemp("elsewhere") / "run.h5"
    timeloom("record", "-o", output, "--", "test", "-f", f"{output}.spool/run.json", cwd=tree)
