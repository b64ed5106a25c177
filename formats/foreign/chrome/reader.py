"""Chrome Trace Event JSON.

`document` decodes the file piece by piece, `collecting` turns the events into rows that are sorted outside
memory, and `assembly` hands them to the builder thread by thread.
"""

import re
from contextlib import closing

from timeloom.formats.base.text import decoded
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.reading.json_keys import EVENT_KEYS, outer_keys
from timeloom.formats.foreign.reading.source import Source

_EVENTS = re.compile(r'"traceEvents"\s*:\s*\[|"ph"\s*:\s*"[A-Za-z]"')


def recognises(source: Source) -> bool:
    """Damage can hide the keys, so the head is searched for events too."""
    objects = outer_keys(source)
    return bool(objects and (objects[-1] & EVENT_KEYS or _EVENTS.search(decoded(source.head))))


def read(source: Source, builder: Builder) -> None:
    from timeloom.formats.foreign.chrome.assembly import assemble
    from timeloom.formats.foreign.chrome.collecting import Collection
    from timeloom.formats.foreign.chrome.document import Document

    bare = any("ph" in keys for keys in outer_keys(source)[:1])
    with source.open_utf8() as stream, closing(Collection(builder)) as collection:
        document = Document(source, stream, builder)
        for piece in document.pieces(bare):
            collection.add(piece)
        collection.add_listed_samples(document.members.pop("samples", None))
        collection.finish()
        assemble(source, collection, document.members, builder)
