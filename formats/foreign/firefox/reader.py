"""Firefox's profiles: Gecko's own, and the processed ones of profiler.firefox.com and samply."""

import re

from timeloom.formats.base.text import decoded
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.reading.json_keys import EVENT_KEYS, outer_keys
from timeloom.formats.foreign.reading.source import Source

_SIGNS = re.compile(r'"(preprocessedProfileVersion|stackwalk|stackTable|breakpadId|markerSchema)"\s*:')


def recognises(source: Source) -> bool:
    keys = set[str]().union(*outer_keys(source)[:1])
    if keys & EVENT_KEYS or keys.isdisjoint({"meta", "libs", "threads", "profile"}):
        return False
    sure = keys >= {"meta", "libs", "threads"} or keys >= {"profile", "fileType", "systemHost"}
    return sure or bool(_SIGNS.search(decoded(source.head)))


def read(source: Source, builder: Builder) -> None:
    from timeloom.formats.foreign.firefox.assembly import assemble
    from timeloom.formats.foreign.firefox.layout import Profile
    from timeloom.formats.foreign.reading.documents import load_document

    assemble(source, load_document(source, builder, Profile, "a Firefox profile"), builder)
