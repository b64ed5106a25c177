"""A changed number in a spool's `samples`, `uprobes` or `run.json` is noticed. A cut is not taken for one."""

import json
import struct

import pytest
from probing import built
from sampling import decode
from spools import batches_of, kept_spool, sealed_samples

from timeloom.formats.base.errors import DamagedError
from timeloom.formats.base.parts import Part
from timeloom.formats.build.builder import Builder
from timeloom.formats.perf import feed
from timeloom.formats.perf.abi import PIPE_HEADER_SIZE, Attributes, Field, Record, pack_record
from timeloom.formats.perf.checksums import CHECKSUM
from timeloom.formats.perf.processes import ProcessTable
from timeloom.formats.query.trace import Trace
from timeloom.formats.spool import folder
from timeloom.formats.symbols.resolver import Symbols

SAMPLE_BYTES = 32
PROBED = "Calls logged through uprobes"


def sample_file(rounds=3, each=10, unwritten=0):
    """A batch for each round. Its samples have a period of 7."""
    attributes = Attributes(sample_type=Field.TID | Field.TIME | Field.PERIOD).changed()
    batches = [pack_record(Record.UNWRITTEN, struct.pack("QQ", unwritten, 0))]
    batches.append(pack_record(Record.ATTRIBUTES, bytes(attributes)))
    for first in range(0, rounds * each, each):
        rows = (struct.pack("IIQQ", 5, 5, first + index, 7) for index in range(each))
        samples = b"".join(pack_record(Record.SAMPLE, row) for row in rows)
        batches.append(samples + pack_record(Record.ROUND, struct.pack("Q", first + each)))
    return sealed_samples([*batches, pack_record(Record.END, bytes(8))])


def start_of(data, batch):
    return PIPE_HEADER_SIZE + sum(CHECKSUM.size + len(records) for records in batches_of(data)[:batch])


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def decoded(tmp_path, data):
    (tmp_path / "samples").write_bytes(data)
    return decode(tmp_path / "samples")


@pytest.mark.parametrize(
    "at", [0, 8, 10, 12, CHECKSUM.size + 24], ids=["type", "size", "far", "crc", "period"]
)
def test_samples_end_before_a_damaged_batch(tmp_path, at):
    data = sample_file()
    start = start_of(data, 3)
    trace = decoded(tmp_path, flipped(data, start + at))
    assert (trace.samples, trace.profile().total, trace.complete) == (10, 70, False)
    assert f"damaged, so {len(data) - start} bytes" in " ".join(trace.warnings)


def test_a_batch_that_is_gone_whole_is_missed(tmp_path):
    data = sample_file()
    trace = decoded(tmp_path, data[: start_of(data, 3)] + data[start_of(data, 4) :])
    assert (trace.samples, trace.complete) == (10, False)


def test_a_damaged_count_of_dropped_samples_is_not_reported(tmp_path):
    data = sample_file(unwritten=40)
    assert "reached: 40." in " ".join(decoded(tmp_path, data).warnings)
    trace = decoded(tmp_path, flipped(data, PIPE_HEADER_SIZE + CHECKSUM.size + 8))
    warnings = " ".join(trace.warnings)
    assert "damaged" in warnings and "dropped" not in warnings
    assert (trace.samples, trace.complete) == (30, False)


def test_a_batch_that_is_cut_short_gives_its_whole_samples(tmp_path):
    data = sample_file()
    trace = decoded(tmp_path, data[: start_of(data, 3) + CHECKSUM.size + 4 * SAMPLE_BYTES + 9])
    warnings = " ".join(trace.warnings)
    assert "cut off" in warnings and "damaged" not in warnings
    assert trace.samples == 14


def test_a_file_that_grows_by_odd_amounts_is_followed_to_its_end(tmp_path):
    data, path = sample_file(), tmp_path / "samples"
    with Builder(tmp_path / "live.h5") as builder, path.open("wb", buffering=0) as file:
        follower, settled = (
            feed.SampleFeed([Part(path)], builder, Symbols(builder), ProcessTable(builder, "here"), 0),
            [],
        )
        for at in range(0, len(data), 13):
            file.write(data[at : at + 13])
            settled.append(follower.advance())
        follower.finish()
    assert [time for time in settled if time is not None] == [10, 20, 30]
    with Trace(tmp_path / "live.h5") as trace:
        assert (trace.samples, trace.complete) == (30, True)


def test_batches_that_straddle_the_readers_pieces_are_all_read(tmp_path, monkeypatch):
    monkeypatch.setattr(feed, "_PIECE", 300_000)
    trace = decoded(tmp_path, sample_file(rounds=6, each=7000))
    assert (trace.samples, trace.complete) == (42_000, True)


def test_a_sample_from_years_before_the_start_is_refused(tmp_path):
    (tmp_path / "samples").write_bytes(sample_file())
    with pytest.raises(DamagedError, match="a sample's time"):
        decode(tmp_path / "samples", origin=2**58)


def test_uprobes_end_before_a_damaged_round(tmp_path):
    spool = kept_spool("uprobes", tmp_path)
    data, whole = spool.uprobes.read_bytes(), built(spool)
    spool.uprobes.write_bytes(flipped(data, len(data) - 8))  # The count of hits, in the last round.
    calls = built(spool)
    assert "cut off or damaged" in calls.warnings and not calls.complete
    assert calls.flat == whole.flat and PROBED in calls.warnings

    spool.uprobes.write_bytes(flipped(data, data.index(struct.pack("=IHH", 9, 2, 88)) + 16))  # A hit's time.
    calls = built(spool)
    assert PROBED not in calls.warnings and not calls.complete


def test_uprobes_with_a_changed_table_are_left_out(tmp_path):
    spool = kept_spool("uprobes", tmp_path)
    data = spool.uprobes.read_bytes()
    spool.uprobes.write_bytes(data.replace(b'"low": 0', b'"low": 1'))
    calls = built(spool)
    assert "cut off or damaged" in calls.warnings and PROBED not in calls.warnings


def test_a_header_with_a_changed_number_is_refused(tmp_path):
    spool = kept_spool("calls", tmp_path)
    fields = json.loads(spool.header.read_text())
    spool.header.write_text(json.dumps(fields | {"origin": fields["origin"] + 1}))
    with pytest.raises(DamagedError, match=r"run\.json is damaged"):
        spool.read_header()


def test_a_header_that_is_being_rewritten_is_read_again(tmp_path, monkeypatch):
    spool = kept_spool("calls", tmp_path)
    header = spool.read_header()
    spool.header.write_bytes(flipped(spool.header.read_bytes(), 60))
    monkeypatch.setattr(folder.time, "sleep", lambda _: spool.write_header(header))
    assert spool.read_header() == header
