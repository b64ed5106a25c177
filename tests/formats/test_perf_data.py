import json
import random
import struct
from collections import Counter

import numpy as np
import pytest
from sampling import Summary, plan_for
from support import require, run

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.build.builder import Builder
from timeloom.formats.perf.abi import CONTEXT_USER, MAGIC, Attributes, Field, Record, pack_record
from timeloom.formats.perf.datafile import read_perf_data
from timeloom.formats.perf.layout import Layouts
from timeloom.formats.perf.records import Records
from timeloom.formats.perf.spaces import History, Mapping

FILES = [
    "branch-4.14",
    "callgraph-3.8",
    "group_desc-4.14",
    "hybrid_topology",
    "i686-3.4",
    "piped.hw_and_sw-3.4",
]


def imported(source, folder):
    with Builder(folder / "trace.h5", force=True) as builder:
        read_perf_data(source, builder)
    return Summary(folder / "trace.h5")


@pytest.mark.parametrize("name", FILES)
def test_files_from_real_hardware_give_the_totals_that_perf_reports(corpus, tmp_path, name):
    manifest = json.loads((corpus / "manifest.json").read_text())
    (entry,) = [entry for entry in manifest if entry["file"] == f"perf-data/{name}.data"]
    trace = imported(corpus / entry["file"], tmp_path)
    samples = sum(trace.profile(metric.name).total_samples for metric in trace.metrics)
    assert samples == entry["expect"]["counts"]["samples"]
    for expected in [entry["expect"], *entry["expect"].get("other_metrics", [])]:
        profile = trace.profile(expected["metric"])
        assert (profile.total_samples, profile.total) == (expected["total"], expected["period_total"])
        modules = Counter()
        for row in profile.rows:
            modules[row.module] += row.exclusive_samples
        for module in expected["user_modules"]:
            assert modules[module["name"]] == module["samples"]


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("events", ["cpu-clock:u", "{cpu-clock,page-faults}:Su"])
def test_a_new_file_agrees_with_perf_script(build, tmp_path, piped, events):
    plan_for()
    perf, data = require("perf"), tmp_path / "perf.data"
    program = build("awkward_stacks.c", "-O0", "-pthread")
    record = perf, "record", "--no-bpf-event", "-N", "--buildid-mmap", "-g", "-e", events, "-o"
    if piped:
        data.write_bytes(run(*record, "-", program, "faults", text=False).stdout)
    else:
        run(*record, data, program, "faults")
    expected = Counter()
    for line in run(perf, "script", "-G", "-F", "event,period,ip,sym", "-i", data).stdout.splitlines():
        period, event, _, symbol = line.split()
        expected[event[:-1], symbol] += int(period)
    trace = imported(data, tmp_path)
    assert len(trace.metrics) == events.count(",") + 1
    for metric in trace.metrics:
        assert trace.rows(metric.name)["touch_pages"].exclusive == expected[metric.name, "touch_pages"] > 0
    assert ["main", "burn"] in [stack[-2:] for stack in trace.stacks("burn")]


def deferred(data, kept):
    """A pipe's bytes as the kernel writes them with `defer_callchain`, but with only some of its records."""
    records, layouts = Records.split(data, 16, len(data))[0], Layouts()
    layouts.learn(records)
    parts, head = [data[:16]], 8 * len(layouts.all[0].head)
    for cookie, (kind, misc, body) in enumerate(records.each(), 1 << 32):
        chain = np.frombuffer(body[head + 8 :], "<i8").tolist() if kind == Record.SAMPLE else []
        if CONTEXT_USER not in chain:
            parts.append(pack_record(kind, body, misc))
            continue
        first, rest = [*chain[: (at := chain.index(CONTEXT_USER))], -640, cookie], chain[at + 1 :]
        parts.append(pack_record(kind, body[:head] + np.array([len(first), *first]).tobytes(), misc))
        if kept(cookie):
            parts.append(pack_record(22, np.array([cookie, len(rest), *rest, 0, 0]).tobytes(), misc))
    return b"".join(parts)


def test_deferred_chains_are_joined_to_their_samples_or_missed(build, tmp_path):
    plan_for()
    program = build("awkward_stacks.c", "-O0", "-pthread")
    record = require("perf"), "record", "--no-bpf-event", "-N", "--buildid-mmap", "-g", "-e", "cpu-clock"
    data = run(*record, "--user-callchains", "-o", "-", program, "faults", text=False).stdout

    def read(data):
        (tmp_path / "pipe").write_bytes(data)
        trace = imported(tmp_path / "pipe", tmp_path)
        rows = trace.profile(by="path").rows
        return sum((Counter({row.path: row.exclusive}) for row in rows), Counter()), trace.complete

    paths, _ = expected = read(data)
    assert ("main", "touch_pages") in [path[-2:] for path in paths]
    assert read(deferred(data, lambda cookie: True)) == expected == (paths, True)
    halved, complete = read(deferred(data, lambda cookie: cookie % 2))
    assert not complete and halved["[truncated]", "burn"] > 0
    assert sum(halved.values()) == sum(paths.values())


def test_a_file_cut_short_gives_its_first_samples_and_says_so(corpus, tmp_path):
    (cut := tmp_path / "cut").write_bytes((corpus / "perf-data/callgraph-3.8.data").read_bytes()[:300_001])
    trace = imported(cut, tmp_path)
    assert 0 < trace.samples < 1768
    assert not trace.complete


@pytest.mark.parametrize("name", ["group_desc-4.14", "branch-4.14"])
def test_a_damaged_file_is_read_or_refused_in_a_sentence(corpus, tmp_path, name):
    whole, chance, outcomes = (corpus / f"perf-data/{name}.data").read_bytes(), random.Random(1), set()
    for _ in range(40):
        data = bytearray(whole)
        for _ in range(8):
            data[chance.randrange(chance.choice([400, len(data)]))] = chance.randrange(256)
        (damaged := tmp_path / "damaged").write_bytes(data)
        try:
            imported(damaged, tmp_path)
            outcomes.add("read")
        except TimeloomError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_an_address_keeps_the_meaning_that_it_had_at_each_time():
    chance, history, pages, past = random.Random(2), History(), {}, []
    for time in range(200):
        start = chance.randrange(60)
        new = Mapping(start, start + chance.randint(1, 15), chance.randrange(9), f"/lib{time % 5}")
        history.map(time, new)
        pages |= {page: (new.path, page - start + new.offset) for page in range(start, new.end)}
        past.append(dict(pages))
    for time, pages in enumerate(past):
        space = history.spaces[sum(began <= time for began in history.times) - 1]
        for page, meaning in pages.items():
            found = space.find(page)
            assert (found.path, page - found.start + found.offset) == meaning


@pytest.mark.parametrize(
    ("time", "period"), [(2**63, 1), (2**62 + 9, 1), (2**58 + 1, 1), (9, 2**63), (9, 2**56)]
)
def test_a_time_or_a_period_that_would_wrap_around_is_refused(tmp_path, time, period):
    attributes = Attributes(sample_type=Field.TIME | Field.PERIOD).changed()
    records = [pack_record(Record.ATTRIBUTES, bytes(attributes))]
    records += [pack_record(Record.SAMPLE, struct.pack("<QQ", *row)) for row in ((1, 1), (time, period))]
    (tmp_path / "pipe").write_bytes(MAGIC + struct.pack("<Q", 16) + b"".join(records))
    with pytest.raises(TimeloomError, match="damaged: a sample's"):
        imported(tmp_path / "pipe", tmp_path)
