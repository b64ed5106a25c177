"""V8's .cpuprofile, from `node --cpu-prof` or DevTools. It is read as a trace that holds nothing else."""

import re
from contextlib import closing
from typing import Any

from timeloom.formats.base.errors import DamagedError
from timeloom.formats.base.text import decoded
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.reading.json_keys import EVENT_KEYS, outer_keys
from timeloom.formats.foreign.reading.limits import MOST_ITEMS, check_count
from timeloom.formats.foreign.reading.source import Source

_NODE = re.compile(r'"callFrame"\s*:\s*\{|"functionName"\s*:\s*"\(root\)"')


def recognises(source: Source) -> bool:
    """A heap profile has such nodes too, with sizes."""
    keys = set[str]().union(*outer_keys(source)[:1])
    if keys & EVENT_KEYS or keys.isdisjoint({"nodes", "head", "profile"}):
        return False
    head = decoded(source.head)
    return '"selfSize"' not in head and (keys >= {"nodes", "timeDeltas"} or bool(_NODE.search(head)))


def read(source: Source, builder: Builder) -> None:
    from timeloom.formats.foreign.chrome.assembly import assemble
    from timeloom.formats.foreign.chrome.collecting import Collection
    from timeloom.formats.foreign.chrome.v8 import listed, member
    from timeloom.formats.foreign.reading.documents import load_document

    profile: Any = load_document(source, builder, dict[str, Any], "a V8 profile")
    profile = member(profile, "profile") or profile  # As the inspector's Profiler.stop gives it.
    for key in "nodes", "samples", "timestamps":
        check_count(source, len(listed(member(profile, key))), MOST_ITEMS, key)
    with closing(Collection(builder)) as collection:
        thread = collection.threads.index(0, 0)
        collection.threads.describe(thread, "thread_name", {"name": "JavaScript"})
        collection.v8.add_whole(thread, 0, profile)
        collection.finish()
        if not collection.frames:
            raise DamagedError(
                f"{source.path} holds no samples with times (`samples` and `timeDeltas`). Profile for longer."
            )
        assemble(source, collection, {}, builder)
