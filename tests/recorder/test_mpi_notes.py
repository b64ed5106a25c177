"""The reader of MPI's notes, fed directly, for what a real run cannot be made to do at will."""

import numpy as np
import pytest
from tables import loose_ends

from timeloom.formats.build.builder import Builder
from timeloom.formats.combine.matching import UNRECEIVED
from timeloom.formats.model import NONE
from timeloom.formats.perf.processes import ProcessTable
from timeloom.formats.query.links import link_batches
from timeloom.formats.query.trace import Trace
from timeloom.formats.spool.blocks import BadBlock
from timeloom.formats.spool.libraries import mpi
from timeloom.formats.spool.libraries.mpi import Note
from timeloom.formats.spool.notes import Context
from timeloom.formats.store.schema import Links

WORLD = 77
MINUTE = 60 * 10**9


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Notes are (time, process, kind, values...). Each is settled, and matched if it can be, at once."""

    def messages(*notes):
        with Builder(tmp_path / "t.h5") as builder:
            processes = ProcessTable(builder, "h")
            reader = mpi.Reader(
                Context(builder, processes, lambda ticks: ticks, lambda codes: codes * 0 + NONE)
            )
            for time, process, kind, *values in notes:
                column = np.array([[*values, *[0] * (8 - len(values))]]).T
                reader.add(
                    processes.thread(process, process, time), np.array([kind]), np.array([time]), column
                )
                monkeypatch.setattr(reader, "_due", 0)
                reader.settle(time + 1)
            reader.finish()
        with Trace(tmp_path / "t.h5") as trace:
            links = Links.joined(list(link_batches(trace, (0, 1 << 62))))
            return sorted(zip(links.start, links.end, strict=True)), list(trace.warnings), loose_ends(trace)

    return messages


def joined(time=1, first=0):
    return [(time + rank, first + rank, Note.JOINED, WORLD, rank, 2) for rank in range(2)]


def send(time, process=0):
    return time, process, Note.SENT, WORLD, 1, 8, time


def receive(time, kind=Note.RECEIVED, posted=None, address=0, process=1):
    return time, process, kind, WORLD, address, 8, posted or time


@pytest.mark.parametrize("address", [0, -1])
def test_a_receive_that_is_still_open_keeps_its_turn_across_batches(read, address):
    notes = [receive(10, Note.POSTED, address=address), send(20), send(30), receive(40)]
    assert read(*joined(), *notes, receive(50, Note.COMPLETED, 10))[:2] == ([(20, 50), (30, 40)], [])


def test_a_cancelled_receive_gives_up_its_turn(read):
    notes = [receive(10, Note.POSTED), receive(15, Note.WITHDRAWN, 10), send(20), receive(40)]
    assert read(*joined(), *notes)[:2] == ([(20, 40)], [])


@pytest.mark.parametrize("freed", [[], [receive(15, Note.ABANDONED, 10)]])
def test_a_receive_that_is_never_completed_still_takes_its_message(read, freed):
    notes = [receive(10, Note.POSTED), *freed, send(20), send(30), receive(40)]
    assert read(*joined(), *notes)[:2] == ([(30, 40)], [UNRECEIVED.sentence(1)])


def test_a_later_job_with_the_same_id_does_not_receive_an_earlier_ones_message(read):
    notes = [*joined(), send(20), *joined(30, first=2), send(40, process=2), receive(50, process=3)]
    assert read(*notes)[:2] == ([(40, 50)], [UNRECEIVED.sentence(1)])


def test_sends_to_a_rank_that_is_not_recorded_are_kept_without_a_warning(read):
    links, warnings, loose = read(joined()[0], send(20), send(MINUTE), send(2 * MINUTE))
    assert (links, warnings, loose.sends.time.tolist()) == ([], [], [20, MINUTE, 2 * MINUTE])


@pytest.mark.parametrize("note", [(31,), (Note.JOINED, WORLD, 2, 2), (Note.TOOK_PART, WORLD, 9 << 32 | 2)])
def test_nonsense_is_refused(read, note):
    with pytest.raises(BadBlock):
        read((1, 0, *note))
