"""The arguments of Python's calls, regions and marks."""

import sys

import pytest
from logged_arguments import arguments_by_name
from probing import THROTTLED, logged
from pythons import TRACE, VERSIONS, WITH_TIMELOOM, python
from support import PROGRAMS, long

from timeloom.recorder.drain import Treatment

PROGRAM = PROGRAMS / "python_arguments.py"
NAMED = "echo", "every_kind", "fails", "counts", "drops", "Thing.method", "fetch", "waits", "descend"
CAPTURED = dict.fromkeys(NAMED, Treatment.ARGUMENTS)


@pytest.fixture(params=[*VERSIONS[::2], *long(*VERSIONS[1::2])])
def version(request):
    return request.param


def captured(folder, interpreter, *words, **options):
    calls, output = logged(
        folder, *WITH_TIMELOOM, interpreter, PROGRAM, *words, treatments=CAPTURED, **options
    )
    assert calls.complete and not output
    return arguments_by_name(folder / TRACE)


def in_order(calls, name):
    return sorted(calls, key=lambda call: call[name])


def test_values_are_logged_without_running_the_programs_code(tmp_path, version):
    found = captured(tmp_path, python(version), "values")
    values = [
        0,
        -(2**63),
        2**64 - 1,
        str(2**64),
        "-1" + "0" * 254 + "…",
        "<int of 10001 bits>",
        True,
        None,
        1,
    ]
    values += [0.1, -0.0, 1e300, "nan", "inf"]
    values += ["", 'a"\\\n\0', "é€😀", r"\udc80\ud800", "x" * 256, "x" * 256 + "…", "😀" * 64 + "…"]
    values += [r"a\xff", "b" * 256 + "…", "<list>", "<dict>", "<function>"]
    values += [7, str(2**70), 0.5, "sub", "sub", "<Spy>"]
    assert repr(found["echo"]) == repr([{"value": value, "return": value} for value in values])
    assert found["region"] == found["mark"] == [{"value": value} for value in values]


def test_every_kind_of_parameter_has_its_name_and_its_first_value(tmp_path, version):
    found = captured(tmp_path, python(version), "signatures")
    full, bare, crowded = found["every_kind"]
    given = {"first": 1, "second": "two", "third": 3.0, "named": 5, "rest[0]": "x", "rest[1]": None}
    assert full == given | {"extra": "e", "return": "changed"}
    assert bare == {"first": 1, "second": 2, "third": 3, "named": 4, "return": "changed"}
    assert (len(crowded), crowded["rest[27]"], crowded["[more]"]) == (34, 30, 19)
    assert found["fails"] == [{"reason": "why", "raise": "<unknown>" if version == "3.11" else "<KeyError>"}]
    assert found["counts"] == [{"stop": 2}, {}, {"return": "done"}]
    assert found["drops"] == [{"thing": "<Thing>", "return": True}]
    assert found["Thing.method"] == [{"self": "<Thing>", "größe": 1, "return": None}]
    assert [call for call in found["decorated"] if call] == [{"version": 2}] * 2
    assert (found["named"], found["by keyword"]) == ([{"name": "bob"}], [{}])
    assert found["named mark"] == [{"name": "eve", "self": 1}]
    assert found["secrets"] == [
        {"url": "https://me:HIDDEN@host/?page=2&token=HIDDEN", "api_key": "HIDDEN", "key": "k"}
    ]
    assert found["signatures"] == [{}]


def test_a_call_that_awaits_has_its_arguments_on_its_lane(tmp_path, version):
    captured(tmp_path, python(version), "tasks")
    found, numbers = arguments_by_name(tmp_path / TRACE, lanes=True), range(300)
    assert in_order(found["fetch"], "number") == [{"number": n, "return": -n} for n in numbers]
    urls = sorted(call["url"] for call in found["request"] if call)
    assert urls == sorted(f"/item/{n:0{n % 90}}" for n in numbers)
    assert in_order(filter(None, found["managed"]), "number") == [{"number": n} for n in numbers]
    assert list(filter(None, found["wrapped"])) == [{"kind": "async"}] * 300
    assert not any(found["sleep"])


def test_a_greenlets_call_has_its_arguments_on_its_lane(tmp_path):
    captured(tmp_path, sys.executable, "greenlets")
    found = arguments_by_name(tmp_path / TRACE, lanes=True)
    assert in_order(found["waits"], "number") == [{"number": n, "return": -n} for n in range(20)]


def test_each_call_of_a_recursion_has_its_own_in_every_thread(tmp_path, version):
    found = captured(tmp_path, python(version), "threads")
    assert found["descend"] == [{"depth": n, "return": n} for n in range(300, -1, -1)] * 4


def test_a_tiny_function_is_not_throttled_if_its_arguments_are_asked_for(tmp_path):
    found = captured(tmp_path, sys.executable, "many", 120_000, policy=THROTTLED)
    assert found["echo"] == [{"value": n, "return": n} for n in range(120_000)]


def test_nothing_is_captured_unless_it_is_asked_for(tmp_path):
    logged(tmp_path, *WITH_TIMELOOM, sys.executable, PROGRAM, "signatures")
    having = {name for name, calls in arguments_by_name(tmp_path / TRACE).items() if any(calls)}
    assert having == {"decorated", "named", "named mark", "secrets"}
