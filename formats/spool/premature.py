"""Traces that end in the middle of a run."""

from timeloom.formats.build.builder import NEVER_RETURNED, Builder
from timeloom.formats.combine import matching
from timeloom.formats.model import Notice
from timeloom.formats.perf import feed
from timeloom.formats.spool import code_log, notices, uprobes

# What would be amiss at the end of a run, and is as it should be in the middle of one.
_PREMATURE = {
    *(each.name for each in (NEVER_RETURNED, notices.EVENTS_CUT_OFF, feed.CUT_OFF, uprobes.CUT_OFF)),
    *(each.name for each in (matching.UNRECEIVED, matching.UNSENT, matching.INCOMPLETE, code_log.DAMAGED)),
    "unfinished_waits",
    "openmp-unmatched",
}


class MidwayBuilder(Builder):
    def note(self, notice: Notice, count: int = 1) -> None:
        if notice.name not in _PREMATURE:
            super().note(notice, count)
