"""New recordings by perf, as files and as text. Every page fault is a sample, so none depends on timing."""

import os
import shutil
import socket
import struct
import time
from collections import Counter

import pytest
from sampling import plan_for
from support import require, run

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.opening import open_any
from timeloom.formats.perf.abi import Record, pack_record
from timeloom.formats.perf.identity import untouched_build_ids
from timeloom.formats.perf.records import Records
from timeloom.formats.profiles.profile import Selection, profile

EVENT = "page-faults:u"


def record(program, data, *options, piped=False):
    plan_for()
    command = require("perf"), "record", "--no-bpf-event", "-N", "-c", "1", "-e", EVENT, *options, "-o"
    done = run(*command, "-" if piped else data, program, text=False)
    if piped:
        data.write_bytes(done.stdout)
    return data


def script(data, *options):
    return run(require("perf"), "script", "-i", data, *options).stdout


def faults_by_perf(data):
    return Counter(line.split()[1] for line in script(data, "-G", "-F", "ip,sym").splitlines())


def rows(trace):
    return {row.name: row for row in profile(trace, Selection()).rows}


@pytest.fixture(scope="module")
def program(build):
    return build("page_faults.c", "-O0")


@pytest.fixture(scope="module")
def recording(program, tmp_path_factory):
    data = record(program, tmp_path_factory.mktemp("perf") / "perf.data", "-g")
    return data, faults_by_perf(data)


@pytest.mark.parametrize(
    "options",
    ["", "-G", "--header --ns -F+pid,+misc", "-F+srcline", "-F ip,sym", "-G -F comm,tid,ip,sym,dso"],
)
def test_perf_script_gives_the_same_samples_whichever_fields_it_prints(recording, tmp_path, options):
    data, expected = recording
    (text := tmp_path / "text").write_text(script(data, *options.split()))
    with open_any(text) as trace:
        assert trace.samples == expected.total()
        assert rows(trace)["touch"].exclusive == expected["touch"] > 0
        assert "-G" in options or rows(trace)["main"].inclusive >= expected["touch"]
        assert trace.complete


@pytest.mark.parametrize(("options", "piped"), [("-z", False), ("-z", True), ("--threads", False)])
def test_compressed_piped_and_divided_recordings_have_all_samples_and_names(
    program, tmp_path, options, piped
):
    data = record(program, tmp_path / "perf.data", "-g", "--buildid-mmap", options, piped=piped)
    expected = faults_by_perf(data)
    with open_any(data / "data" if data.is_dir() else data) as trace:
        assert trace.samples == expected.total()
        assert rows(trace)["touch"].exclusive == expected["touch"] > 0
        assert "perf-data-cut-short" not in {notice.name for notice in trace.notices}


def test_a_program_that_was_replaced_lends_no_names_to_a_file_without_build_ids(build, program, tmp_path):
    copy = shutil.copy(program, tmp_path / "app")
    data = record(copy, tmp_path / "perf.data", "--no-buildid")
    shutil.copy(build("page_faults.c", "-O0", "-Dtouch=other"), copy)
    with open_any(data) as trace:
        assert next(iter(rows(trace))).startswith("app+0x")


def test_a_file_stands_in_for_its_build_id_only_if_it_is_the_same_unchanged_inode_on_the_same_host(program):
    status, host = program.stat(), socket.gethostname()

    def trusted(inode=status.st_ino, host=host, written=status.st_ctime + 1):
        identity = struct.pack("<32xIIQ16x", os.major(status.st_dev), os.minor(status.st_dev), inode)
        data = pack_record(Record.MMAP2, identity + bytes(program) + b"\0")
        records, _ = Records.split(data, 0, len(data))
        return list(untouched_build_ids(records, host, written, time.monotonic_ns(), {}))

    assert trusted() == [str(program)]
    assert trusted(inode=status.st_ino + 1) == trusted(host=host + "2") == []
    assert trusted(written=status.st_ctime - 1) == []


def test_the_samples_of_independent_events_add_up(program, tmp_path):
    data = record(program, tmp_path / "perf.data", "-e", "minor-faults:u")
    with open_any(data) as trace:
        assert len(trace.metrics) == 2
        assert trace.samples == faults_by_perf(data).total()


def test_a_file_that_lacks_its_last_sections_says_so(recording, tmp_path):
    data, expected = recording
    (cut := tmp_path / "cut").write_bytes(data.read_bytes()[:-1000])
    with open_any(cut) as trace:
        assert (trace.samples, trace.complete) == (expected.total(), False)


def test_a_file_from_a_big_endian_machine_is_told_how_to_be_converted(tmp_path):
    (data := tmp_path / "perf.data").write_bytes(b"2ELIFREP" + bytes(200))
    with pytest.raises(TimeloomError, match=r"big-endian.*perf script"):
        open_any(data)
