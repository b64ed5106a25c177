"""The arguments of regions and marks in C and C++."""

import pytest
from logged_arguments import arguments_by_name
from probing import logged
from pythons import TRACE
from support import run, timeloom

from timeloom.recorder.instrument.compilers import INCLUDE

STRICT = ("-O2", f"-I{INCLUDE}", "-Wall", "-Wextra", "-Wshadow", "-pedantic", "-Werror")
COMPILERS = [
    "gcc -std=gnu99",
    "clang",
    "g++ -std=c++11",
    "clang++ -Wno-deprecated",
    "gcc -finstrument-functions",
]


def built(build, compiler, *flags):
    name, *own = compiler.split()
    return build("with_arguments.c", *STRICT, *own, *flags, compiler=name)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_every_kind_of_value_arrives(build, tmp_path, compiler):
    calls, _ = logged(tmp_path, built(build, compiler))
    found = arguments_by_name(tmp_path / TRACE)
    assert found["numbers"] == [
        {"least": -(2**63), "most": 2**64 - 1, "tenth": 0.1, "odd": "-inf", "yes": True, "at": "0xbeef"}
    ]
    assert found["texts"] == [
        {
            "url": '/a/path/that/needs/the/heap?q="1"',
            "none": None,
            "raw": "a\0\n\\xff\\",
            "long": "€" * 85 + "…",
            "password": "HIDDEN",
        }
    ]
    assert (found["here"], found["bare"], calls.warnings) == ([{"n": 3}], [{}], "")


@pytest.mark.parametrize("compiler", ["gcc", "g++"])
@pytest.mark.parametrize("flags", [(), ("-DTIMELOOM_DISABLE",)])
def test_arguments_are_not_evaluated_when_nothing_records(build, compiler, flags):
    assert run(built(build, compiler, *flags)).stdout == "0\n"


def test_each_of_many_calls_and_marks_keeps_its_own(build, tmp_path):
    logged(tmp_path, built(build, "gcc"), 30_000)
    found = arguments_by_name(tmp_path / TRACE)
    urls = [f"/item/{index:0{index % 200}}" for index in range(30_000)]
    assert found["request"] == [{"id": index, "url": url} for index, url in enumerate(urls)]
    assert found["seen"] == [{"url": url} for url in urls]
    assert (found["whole"], any(found["bare"])) == ([{"evaluated": 1}], False)


def test_those_of_an_excluded_region_do_not_go_to_its_caller(build, tmp_path):
    timeloom(
        "record", "-o", tmp_path / "t.h5", "--no-sample", "--exclude", "texts", "--", built(build, "gcc")
    )
    found = arguments_by_name(tmp_path / "t.h5")
    assert "texts" not in found and "url" not in found["numbers"][0]


def test_a_summary_has_none(build, tmp_path):
    timeloom("record", "-o", tmp_path / "t.h5", "--no-sample", "--summarize", "--", built(build, "gcc"))
    assert b"hunter2" not in (tmp_path / "t.h5").read_bytes()
    assert "texts" in timeloom("profile", tmp_path / "t.h5").stdout


@pytest.mark.parametrize("option", ["--summarize", "--no-instrument"])
def test_options_that_log_no_call_are_refused_with_args(tmp_path, option):
    refused = timeloom("record", "-o", tmp_path / "t.h5", "--args", "f", option, "--", "true", status=None)
    assert refused.returncode and "--args" in refused.stderr and option in refused.stderr
