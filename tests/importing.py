"""What a trace holds that was read from another tool's file."""

from timeloom.formats.profiles.profile import profile
from timeloom.formats.query.selection import Selection


def notices(trace):
    return {notice.name: count for notice, count in trace.notices.items()}


def exclusive_by_path(trace, metric=None):
    rows = profile(trace, Selection(metric, unfold=True), by="path").rows
    return {row.path: row.exclusive for row in rows if row.exclusive}


def exclusive_by_line(trace, metric=None):
    rows = profile(trace, Selection(metric), by="line").rows
    return {(row.name, row.file, row.line): row.exclusive for row in rows if row.line}
