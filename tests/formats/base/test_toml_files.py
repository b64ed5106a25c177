"""A mistake in a TOML file is named by its line and its key."""

import msgspec
import pytest

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.toml_files import Table, read_toml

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


class AnyKeys(Table, forbid_unknown_fields=False):
    pass


class Step(Table):
    repeats: int = 1


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", kind=AnyKeys):
        (tmp_path / "a.toml").write_bytes(text.encode(encoding))
        return read_toml(tmp_path / "a.toml", kind)[1]

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_entries_are_found_past_strings_comments_and_arrays_of_tables(read, encoding):
    lines = read(AWKWARD.replace("\n", "\r\n"), encoding).lines
    assert (lines["when",], lines["job", 0, "name"], lines["job", 0, "labels", "x.y"]) == (4, 6, 8)
    assert (lines["job", 1], lines["job", 1, "limits", "time", "hard", 0, "at"]) == (9, 14)
    assert (lines["job", 1, "step", 0], lines["job", 1, "step", 1]) == (15, 16)


@pytest.mark.parametrize(
    ("field", "message"),
    [
        (("name", str), "line 9: `job.name` is missing"),
        (("words", list[str], []), "line 12: `job.words` must be text in quotes, not a whole number"),
        (("words", int | None, None), "line 10: `job.words` must be a whole number, not a list"),
        (("step", list[Step], []), "line 17: `job.step.repeets` .* Write `repeats`"),
    ],
)
def test_a_wrong_missing_or_unknown_entry_is_named(read, field, message):
    job = msgspec.defstruct("Job", [field])
    with pytest.raises(TimeloomError, match=message):
        read(AWKWARD, kind=msgspec.defstruct("Top", [("job", list[job])]))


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
