"""Call chains whose user part the kernel wrote later, on its way back to user code. Linux 6.19 has them."""

import numpy as np

from timeloom.formats.model import Notice
from timeloom.formats.perf import abi
from timeloom.formats.perf.abi import Record
from timeloom.formats.perf.records import Ints, Records, damaged, spans

UNRESOLVED = Notice(
    "deferred-chains-missing",
    "Samples whose callers in user code were never written, and show as [truncated]: {count}.",
    missing=True,
)


class DeferredChains:
    """Each record has a cookie, a length and the addresses. A cookie is unique within a recording."""

    def __init__(self, records: Records) -> None:
        records = records.of_type(Record.DEFERRED_CHAIN)
        self._records = records = records[np.argsort(records.word(1), kind="stable")]
        self._cookies, self._lengths = records.word(1), records.word(2)
        if np.any((self._lengths < 0) | (self._lengths > (records.ends - records.offsets - 24) // 8)):
            raise damaged("a call chain is shorter than it says")
        self.unresolved = 0

    def joined(self, words: Ints, lengths: Ints) -> tuple[Ints, Ints]:
        """Samples' chains, one after another, with the addresses in place of each cookie."""
        ends, long = np.cumsum(lengths), np.flatnonzero(lengths > 1)
        waiting = long[words[ends[long] - 2] == abi.CONTEXT_USER_DEFERRED]
        if not waiting.size:
            return words, lengths
        cookies = words[ends[waiting] - 1]
        rows = np.searchsorted(self._cookies, cookies)
        found = np.searchsorted(self._cookies, cookies, side="right") > rows
        self.unresolved += int((~found).sum())
        words, lengths = words.copy(), lengths.copy()
        words[ends[waiting] - 1] = np.where(found, abi.CONTEXT_USER, abi.CONTEXT_TRUNCATED)
        waiting, rows = waiting[found], rows[found]
        lengths[waiting] += (more := self._lengths[rows])
        added = self._records.words_at(spans(self._records.offsets[rows] + 24, more, 8))
        return np.insert(words, np.repeat(ends[waiting], more), added), lengths
