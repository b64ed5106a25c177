import json

import pytest

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.filters import Filter, escaped, load_filter, parse_rules
from timeloom.formats.model import TRUNCATED, Region

RULES = """# Made for the naïve solver.

SCOREP_FILE_NAMES_BEGIN
  EXCLUDE */vendor/*  INCLUDE */vendor/ours.c
SCOREP_FILE_NAMES_END
SCOREP_REGION_NAMES_BEGIN
  EXCLUDE get_* tiny\\ é  # The last match decides.
          MANGLED _Z4stepi
  INCLUDE get_big kept
"""
VERDICTS = {
    Region("get_x"): True,
    Region("get_big"): False,
    Region("tiny é"): True,
    Region("step(int)", "_Z4stepi"): True,
    Region("step(long)", "_Z4stepl"): False,
    Region("kept", file="/src/vendor/deep/theirs.c"): True,
    Region("other", file="/src/vendor/ours.c"): False,
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "latin-1"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_filter_means_the_same_however_it_was_saved(tmp_path, encoding, ending):
    (tmp_path / "f").write_bytes(RULES.replace("\n", ending).encode(encoding))
    chosen = load_filter(tmp_path / "f")
    assert {region: chosen.excludes(region) for region in VERDICTS} == VERDICTS
    assert chosen.warnings() == []


def test_quick_patterns_override_the_file_and_need_no_parameters(tmp_path):
    (tmp_path / "f").write_text(RULES)
    chosen = load_filter(tmp_path / "f", ["step", "ns::*", "*::operator[](char*)"], ["kept", "ns::big"])
    names = ["step(long)", "ns::small() const", "*::operator[](char*)", "ns::big(int)"]
    assert [chosen.excludes(Region(name)) for name in names] == [True, True, True, False]
    assert not chosen.excludes(Region("kept", file="/vendor/x.c"))
    assert chosen.insists_on(Region("ns::big(int)")) and not chosen.insists_on(Region("get_big"))
    assert not load_filter(exclude=["*"]).excludes(TRUNCATED)


def test_a_pattern_that_matches_nothing_is_named_with_its_line():
    chosen = Filter(parse_rules("SCOREP_REGION_NAMES_BEGIN\nEXCLUDE main\nmian", "my.filter"))
    chosen.excludes(Region("main"))
    assert chosen.warnings() == ["These patterns match no function: mian (my.filter, line 3)."]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\nEXCLUDE f", "outside any block"),
        ("SCOREP_REGION_NAMES_BEGIN\nf", "neither EXCLUDE nor INCLUDE"),
        ("SCOREP_REGION_NAMES_BEGIN\nSCOREP_FILE_NAMES_BEGIN", "Close that block"),
        ("SCOREP_REGION_NAMES_BEGIN\nSCOREP_FILE_NAMES_END", "has no SCOREP_FILE_NAMES_BEGIN"),
        ("SCOREP_FILE_NAMES_BEGIN\nEXCLUDE MANGLED f", "not to files"),
        ("SCOREP_REGION_NAMES_BEGIN\nEXCLUDE f \\\ng", "backslash"),
    ],
)
def test_a_syntax_error_names_its_line(text, cause):
    with pytest.raises(TimeloomError, match=f"my.filter, line 2: .*{cause}"):
        parse_rules(text, "my.filter")


@pytest.mark.parametrize(
    "name", ["operator[](char*) const", "!$omp for @a.c:4", "f#1?", "a\\", "EXCLUDE", "SCOREP_FILE_NAMES_a #"]
)
def test_an_escaped_name_matches_itself_alone(name):
    chosen = Filter(parse_rules(f"SCOREP_REGION_NAMES_BEGIN EXCLUDE {escaped(name)}\n", "f"))
    assert chosen.excludes(Region(name))
    assert not any(chosen.excludes(Region(other)) for other in (name + "x", name[:-1] + "x", "for", "const"))


def test_real_filters_give_score_ps_verdicts(corpus):
    entries = [
        e for e in json.loads((corpus / "manifest.json").read_text()) if e["format"] == "scorep-filter"
    ]
    assert entries
    for entry in entries:
        chosen = load_filter(corpus / entry["file"])
        assert len(chosen.rules) == sum(
            entry["expect"]["counts"][f"{k}_patterns"] for k in ("file", "region")
        )
        for probe in entry["expect"]["probes"]:
            region = Region(probe["name"], probe["mangled"] or "", file=probe["file"] or "")
            assert chosen.excludes(region) == probe["excluded"], (entry["file"], probe)
