import numpy as np
import pytest
from tables import table_of

from timeloom.formats.build.builder import Builder
from timeloom.formats.combine.copying import copy_trace
from timeloom.formats.model import NONE, LinkKind
from timeloom.formats.query.links import link_batches, link_blocks
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Links

COUNT = 100_000


@pytest.fixture(scope="module")
def linked(tmp_path_factory):
    chance, path = np.random.default_rng(1), tmp_path_factory.mktemp("links") / "t.h5"
    start = np.arange(COUNT) * 10 + 100
    source, target, delay, wait = chance.integers(0, [[3], [3], [50], [100]], (4, COUNT))
    nothing = np.full(COUNT, NONE)
    links = table_of(
        Links, 0 * start, source, start, target, start + delay, start - wait, nothing, start, delay, nothing
    )
    with Builder(path) as builder:
        for tid in range(3):
            builder.thread("host", 1, tid)
        for batch in np.array_split(np.arange(COUNT), 7):
            builder.add_links(links.where(chance.permutation(batch)))
    with Trace(path) as trace:
        yield trace, links


def in_order(batches):
    links = Links.joined(list(batches))
    return links.where(np.argsort(links.start))


def test_a_window_has_the_links_within_it_and_reads_few_blocks(linked):
    trace, links = linked
    window = 300_000, 301_000
    inside = (links.start >= window[0]) & (links.end < window[1]) & (links.source != 1) & (links.target != 1)
    assert np.array_equal(in_order(link_batches(trace, window, [0, 2])).matrix, links.where(inside).matrix)
    assert len(link_blocks(trace, window)) <= 2
    assert (trace.links, trace.duration) == (COUNT, links.end.max())


def test_a_cut_moves_its_links_to_its_own_clock_and_threads(linked, tmp_path):
    trace, links = linked
    with Builder(tmp_path / "cut.h5") as builder:
        copy_trace(trace, Selection(start=5000, end=9000, threads=[2]), builder)
    kept = links.where((links.start >= 5000) & (links.end < 9000) & (links.source == 2) & (links.target == 2))
    with Trace(tmp_path / "cut.h5") as cut:
        found = in_order(link_batches(cut, (0, 4000)))
    assert np.array_equal(found.end, kept.end - 5000)
    assert np.array_equal(found.waiting, np.maximum(kept.waiting - 5000, 0))
    assert set(found.source) == set(found.target) == {0}


def test_a_link_to_no_thread_is_refused(tmp_path):
    with pytest.raises(ValueError, match="links/target"), Builder(tmp_path / "t.h5") as builder:
        thread = builder.thread("host", 1, 1)
        builder.add_links(Links.of_rows([(LinkKind.FLOW, thread, 0, thread + 1, 5, *[NONE] * 5)]))
