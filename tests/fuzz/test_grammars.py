"""What people type: filters, rules, suites, sizes, times and the names of events."""

import re
import runpy
import tomllib
from collections import Counter
from fractions import Fraction

import pytest
from fuzzing import TEXT, cases, damaged
from support import ROOT
from synthetic import random_events, write_trace

from timeloom.commands.suite import check_record_options
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.text import decoded
from timeloom.formats.base.toml_files import Table, read_toml
from timeloom.formats.base.units import parse_size, parse_time
from timeloom.formats.filters import Filter, escaped, load_filter, parse_rules
from timeloom.formats.model import Region
from timeloom.formats.profiles.profile import profile
from timeloom.formats.profiles.rules import load_rules
from timeloom.formats.query.trace import Trace
from timeloom.recorder.sampling.events import parse_event, split_events
from timeloom.workflows.suite.reading import read_suite

NAMES = ["main", "walk(int, char*)", "größe<'a>", "step.isra.0", "operator[]"]
FILTER = r"""# What to leave out.
SCOREP_FILE_NAMES_BEGIN EXCLUDE */lib/*.c INCLUDE */lib/[a-c]?.c SCOREP_FILE_NAMES_END
SCOREP_REGION_NAMES_BEGIN
  EXCLUDE * MANGLED _Z4walk*
  INCLUDE main walk(int,\ char\*) operator\[\]
SCOREP_REGION_NAMES_END
"""
RULES = """fold = [{ function = "step" }]
[[rename]]
name = 'walk'
function = ["walk(*)", "[f-h]r*"]  # Both.
[[component]]
name = \"\"\"core\"\"\"
"function" = [
  "main", "operator[]",
]
[[component]]
name = "rest"
file = "src/*.c"
module = "lib?"
"""
SUITE = """title = "nightly"
rules = "rules.toml"
labels = { release = 12 }
defaults.measure = "callgrind"
[[workload]]
name = "a"
command = ["./a", "-n", "3"]
measure = "record"
options = ["--event", "cpu-clock", "--exclude", "f*"]
timeout = "1.5s"
metric = "time"
[workload.environment]
A = "1"
"""
TOML = """a.b = 1979-05-27 07:32:00
"c d".'e' = [1, [2.5, "]"], { f = {}, g = '''
#''' }]
[[h]]
[[h.i]] # [j]
k = \"\"\"x\\\"\"\"\"
[h.l]
m = []
[[h]]
n = true
"""
_PIECES = [*"²٣\x1c\x85\u2028\0\t\r\n -_.,:/'\"\\()<>[]{}*?!#=&", '"""', "@@@", "\\u0000", "[z-a]", "]]"]
_VALUES = ["[]", "{}", "[[]]", "[{}]", '""', '" "', "0", "-1", "1.5", "nan", "true", "07:32:00", '"\\u0000"']


def insert_a_piece(data, chance):
    place = chance.randrange(len(data) + 1)
    data[place:place] = chance.choice(_PIECES).encode()


def change_a_value(data, chance):
    if values := list(re.finditer(rb'(?<== )("[^"]*"|\w+|\[[^]]*\]|\{[^}]*\})', bytes(data))):
        data[slice(*chance.choice(values).span())] = chance.choice(_VALUES).encode()


def fuzz(name, count, seeds, check):
    """Some damaged seeds must pass `check`, and the rest be refused in a sentence."""
    outcomes = Counter()
    for label, chance in cases(name, count):
        data = damaged(chance.choice(seeds).encode(), chance, [*TEXT, *[insert_a_piece, change_a_value] * 3])
        try:
            check(data)
            outcomes["read"] += 1
        except TimeloomError as error:
            assert str(error).endswith("."), (label, data)
            outcomes["refused"] += 1
        except Exception as error:
            error.add_note(f"{label}: {data!r}")
            raise
    assert outcomes["read"] and outcomes["refused"]


def as_argument(data):
    """As Python gives a program its arguments, which cannot hold a NUL."""
    return data.replace(b"\0", b"").decode(errors="surrogateescape")


def test_a_damaged_filter_is_refused_or_judges_every_function(saved):
    regions = [Region(name, "_Z4walki", file="/lib/ab.c") for name in NAMES]

    def check(data):
        rules = load_filter(saved(data))
        excluded = [rules.excludes(region) for region in regions]
        assert not any(excluded) or any(rule.excludes for rule in rules.rules)
        assert len(rules.warnings()) <= 1

    fuzz("filters", 300, [FILTER], check)


def test_an_escaped_name_excludes_itself_and_no_longer_name():
    pieces = [piece for piece in _PIECES if piece != "\0"] + ["a", "é", "EXCLUDE", "SCOREP_FILE_NAMES_END"]
    for label, chance in cases("escaped", 300):
        name = "".join(chance.choices(pieces, k=chance.randint(1, 4)))
        rules = Filter(parse_rules(f"SCOREP_REGION_NAMES_BEGIN EXCLUDE {escaped(name)}\n", "filter"))
        assert rules.excludes(Region(name)) and not rules.excludes(Region(name + "x")), (label, name)


def test_damaged_rules_are_refused_or_keep_the_total(saved, tmp_path):
    with Trace(write_trace(tmp_path / "trace.h5", random_events(1, 60, NAMES))) as trace:
        total = profile(trace).total

        def check(data):
            rules = load_rules(saved(data))
            result = profile(trace, rules.apply(trace), "component" if rules.has_components else "function")
            assert sum(row.exclusive for row in result.rows) == total

        fuzz("rules", 200, [RULES], check)


def test_every_entry_of_a_toml_file_has_a_line(saved):
    class AnyKeys(Table, forbid_unknown_fields=False):
        pass

    def entries(value, keys=()):
        yield keys
        if isinstance(value, dict | list):
            for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
                yield from entries(inner, (*keys, key))

    def check(data):
        _, places = read_toml(path := saved(data), AnyKeys)
        assert set(entries(tomllib.loads(decoded(path.read_bytes())))) - {()} == set(places.lines)

    fuzz("toml", 400, [TOML, RULES, SUITE], check)


@pytest.mark.parametrize("kind", ["TOML", "LIST", "XML"])
def test_a_damaged_suite_is_refused_or_can_be_run(saved, kind):
    seed = runpy.run_path(str(ROOT / "tests" / "workflows" / "test_suite_files.py"))[kind]

    def check(data):
        workloads = read_suite(saved(data), check_record_options).workloads
        names = [workload.name for workload in workloads]
        assert names and all(names) and len(set(names)) == len(names)
        for place, workload in enumerate(workloads):
            assert workload.command or workload.file
            assert workload.reuses in (None, *names[:place])
            assert workload.repeats >= 1 and (workload.timeout is None or workload.timeout > 0)
            words = *workload.command, *workload.options, *workload.environment.values(), str(workload.folder)
            assert "\0" not in "".join(words)

    fuzz(f"suite {kind}", 200, [seed, SUITE] if kind == "TOML" else [seed], check)


@pytest.mark.parametrize(
    ("parse", "units"),
    [
        (parse_time, {"ns": 1, "µs": 10**3, "ms": 10**6, "s": 10**9, "min": 60 * 10**9}),
        (parse_size, {"": 1, "kB": 10**3, "MB": 10**6, "GiB": 2**30}),
    ],
)
def test_a_damaged_quantity_is_refused_or_is_its_number_times_its_unit(parse, units):
    def check(data):
        value = parse(text := as_argument(data))
        number, unit = re.fullmatch(r"([\d.]+(?:[eE][-+]?\d+)?)\s*(\S*)", text.strip()).groups()
        assert 0 <= value < 2**62
        assert unit not in units or value == round(Fraction(number) * units[unit])

    fuzz(parse.__name__, 500, [number + unit for number in ("200", "1.5 ", ".25e3") for unit in units], check)


def test_a_damaged_event_name_is_refused_or_describes_an_event(tmp_path):
    files = {
        "type": "4",
        "format/event": "config:0-7",
        "format/inv": "config:23",
        "events/slots": "event=0xa4",
    }
    for name, text in files.items():
        (tmp_path / "cpu" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "cpu" / name).write_text(text)

    def check(data):
        names = split_events([as_argument(data)])
        assert names
        for name in names:
            event = parse_event(name, tmp_path)
            assert event.name == name and event.on(0) is not None

    seeds = ["cycles:upp,r1a8", "{cpu-clock,faults}:Su", "cpu/event=0x3c,inv/k", "slots:u", "LLC-load-misses"]
    fuzz("events", 200, seeds, check)
