"""Reading the arguments of every call and mark, in the slow and obvious way."""

import json
from collections import defaultdict

from timeloom.formats.model import KIND_BITS, LEAVE, NONE, TrackKind
from timeloom.formats.query.arguments import block_arguments
from timeloom.formats.query.trace import Trace


def _refuse(constant):
    raise ValueError(f"{constant} is not JSON")


def arguments_by_name(path, lanes=False):
    """For each name, what each of its calls or marks has, in order. They are threads', or else lanes'."""
    found = defaultdict(list)
    with Trace(path) as trace:
        for number, track in enumerate(trace.tracks):
            if track.kind not in (TrackKind.REGIONS, TrackKind.MARKS):
                continue
            if bool(trace.threads[track.thread].lane) != lanes:
                continue
            stack = []
            for block in trace.index.blocks(number, (0, trace.duration + 1)):
                strings = block_arguments(trace, block).tolist()
                for code, string in zip(trace.index.events(block).code.tolist(), strings, strict=True):
                    if not code & LEAVE:
                        stack.append({})
                        found[trace.regions[code >> KIND_BITS].name].append(stack[-1])
                    call = stack.pop() if code & LEAVE else stack[-1]
                    if string != NONE:
                        call.update(json.loads(trace.store.string(string), parse_constant=_refuse))
    return found
