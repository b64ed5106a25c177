"""A mistake in a TOML file is named by its line and its key."""

import pytest

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.toml_files import read_toml

AWKWARD = '''\
title = """
[[job]]
name = "not an entry" \\""""
when = 1979-05-27 07:32:00Z  # name = 1
[[job]]
name = 'a # b'
[job.labels]
"x.y" = 1
[[ job ]]
words = [
  "one",  # ]
  2,
]
limits . time = { soft = 1, hard = [{ at = 2 }] }
[[job.step]]
[[job.step]]
repeets = 3
'''


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "a.toml").write_bytes(text.encode(encoding))
        return read_toml(tmp_path / "a.toml")

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_entries_are_found_past_strings_comments_and_arrays_of_tables(read, encoding):
    top = read(AWKWARD.replace("\n", "\r\n"), encoding)
    first, second = top.tables("job")
    assert first.require("name", str) == "a # b"
    assert (top.line("when"), first.line("name"), first.table("labels").line("x.y")) == (4, 6, 8)
    assert (second.line(), second.line("limits", "time", "hard", 0, "at")) == (9, 14)
    assert [step.line() for step in second.tables("step")] == [15, 16]


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda job: job.require("name", str), "line 9: `job.name` is missing"),
        (lambda job: job.texts("words"), "line 12: `job.words` must be text"),
        (lambda job: job.get("words", int), "line 10: `job.words` must be a whole number, not a list"),
        (lambda job: job.tables("limits"), r"line 14: `job.limits` must be a list of tables"),
        (lambda job: job.tables("step")[1].only("repeats"), "line 17: `job.step.repeets` .* Write `repeats`"),
    ],
)
def test_a_wrong_missing_or_unknown_entry_is_named(read, ask, message):
    with pytest.raises(TimeloomError, match=message):
        ask(read(AWKWARD).tables("job")[1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = 1\nb = two\n", "line 2: .*`b = two`"),
        ("a = 1\na = 2\n", "line 2: .*`a = 2`"),
        ("a = 1\nb = [1,\n", "line 2: "),
        ("a = " + "[" * 5000, "nests too deeply"),
        ("\x89HDF\0\0\0\0", "is not a TOML file"),
    ],
    ids=["bare word", "twice", "cut short", "deep", "binary"],
)
def test_what_is_not_toml_is_refused(read, text, message):
    with pytest.raises(TimeloomError, match=message):
        read(text)
