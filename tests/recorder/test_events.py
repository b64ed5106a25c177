import re

import pytest
from support import require, run

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.perf.abi import HARDWARE_NAMES, SOFTWARE_NAMES
from timeloom.recorder.sampling import pfm
from timeloom.recorder.sampling.events import cache_names, parse_event, pmu_names, split_events

COMPARED = [
    *("type", "config", "config1", "config2", "precise_ip", "pinned", "exclusive"),
    *(f"exclude_{what}" for what in ("user", "kernel", "hv", "idle", "host", "guest")),
]
NAMES = [
    *(name for names in HARDWARE_NAMES + SOFTWARE_NAMES for name in names if name != "bpf-output"),
    *cache_names(),
    *("l1d-read-miss", "LLC-misses", "Data-TLB-write", "r1a8", "r5301c0:u", "software/config=2/u"),
    *(
        f"cycles:{letters}"
        for letters in [
            "u",
            "k",
            "h",
            "uk",
            "p",
            "pp",
            "ppp",
            "upp",
            "P",
            "G",
            "H",
            "uH",
            "kG",
            "I",
            "D",
            "e",
        ]
    ),
    *("cpu-clock:u", "L1-dcache-load-misses:k"),
    *[name for name in pmu_names() if name.startswith(("msr/", "cpu/"))][:8],
]


@pytest.mark.parametrize("name", NAMES)
def test_an_event_has_the_attributes_that_perf_gives_it(name, tmp_path):
    # perf prints them before it opens the event, so also where the machine lacks it. It ends at once,
    # for want of the command.
    command = require("perf"), "record", "-vv", "--no-bpf-event", "-B", "-N", "-e", name
    printed = run(*command, "-o", tmp_path / "data", tmp_path / "none", status=None, errors="replace").stderr
    blocks = [block.split("-----")[0] for block in printed.split("perf_event_attr:")[1:]]
    block = next(block for block in blocks if "sample_type" in block)
    block = re.sub(r"\{ bp_\w+, (config\d) \}", r"\1", block)
    perfs = {key: int(value, 0) for key, value in re.findall(r"^ +(\w+) +(0x[0-9a-f]+|\d+)\b", block, re.M)}
    expected = {key: perfs.get(key, 0) for key in COMPARED}
    ours = [{key: getattr(v.attributes, key) for key in expected} for v in parse_event(name).variants]
    assert expected in ours


@pytest.fixture
def hybrid(tmp_path):
    """sysfs as on a CPU with two types of core."""
    for name, kind, cpus in [("cpu_core", 4, "0-3"), ("cpu_atom", 7, "4-5,8")]:
        files = {
            "type": kind,
            "cpus": cpus,
            "format/event": "config:0-7,32-35",
            "format/umask": "config:8-15",
            "format/inv": "config:23",
            "format/ldlat": "config1:0-15",
            "events/mem-loads": f"event=0xc{kind},umask=0x1,ldlat=3",
        }
        for file, text in files.items():
            (tmp_path / name / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / file).write_text(f"{text}\n")
    return tmp_path


def test_terms_go_to_the_bits_that_sysfs_names(hybrid):
    attributes = parse_event("cpu_core/event=0x1c2,umask=4,inv,ldlat=30/upp", hybrid).on(0)
    assert (attributes.type, attributes.config, attributes.config1) == (4, 0x1_0080_04C2, 30)
    assert (attributes.exclude_kernel, attributes.precise_ip) == (1, 2)


def test_a_plain_event_is_counted_on_every_type_of_core(hybrid):
    # The same numbers as in a perf.data file from such a CPU.
    assert [parse_event("cycles", hybrid).on(cpu).config for cpu in (3, 8)] == [4 << 32, 7 << 32]
    assert [parse_event("r3c", hybrid).on(cpu).type for cpu in (3, 8)] == [4, 7]
    assert [parse_event("mem-loads", hybrid).on(cpu).config for cpu in (3, 8)] == [0x1C4, 0x1C7]


def test_an_event_of_one_type_of_core_is_absent_from_the_others(hybrid):
    event = parse_event("cpu_atom/instructions/", hybrid)
    assert (event.on(0), event.on(4).config) == (None, 7 << 32 | 1)


def test_lists_split_at_commas_outside_slashes():
    typed = ["cycles:u, cpu/event=1,umask=2/k", "{faults,cs:k}:u", "cycles:u"]
    assert split_events(typed) == ["cycles:u", "cpu/event=1,umask=2/k", "faults:u", "cs:ku"]


def test_libpfm_knows_further_names():
    if not pfm.libpfm():
        pytest.skip("libpfm4 is optional, and not installed")
    attributes = parse_event("perf::PERF_COUNT_SW_PAGE_FAULTS:u").on(0)
    assert (attributes.type, attributes.config, attributes.exclude_kernel) == (1, 2, 1)


@pytest.mark.parametrize(
    "name, hint",
    [
        ("cylces", "Did you mean cycles"),
        ("cache-mises:u", "Did you mean cache-misses"),
        ("iTLB-stores", "unknown event"),
        ("nowhere/event=1/", "unknown event"),
        ("cycles:x", "bad modifiers"),
        ("cycles:pppp", "bad modifiers"),
        ("cpu_core/evnt=1/", "Use one of: event, inv"),
        ("cpu_core/umask=0x100/", "from 0 to 0xff"),
        ("cpu_core/umask=many/", "from 0 to 0xff"),
    ],
)
def test_a_bad_event_gets_a_hint(hybrid, name, hint):
    with pytest.raises(TimeloomError, match=hint):
        parse_event(name, hybrid)
