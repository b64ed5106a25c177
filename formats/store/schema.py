"""Which tables a trace has, and their columns in the order in which the code handles them."""

from dataclasses import dataclass

FORMAT_NAME = "timeloom"
SIGNATURE = b"\x89HDF\r\n\x1a\n"

EVENT_BLOCK = 65536
SAMPLE_BLOCK = 4096
LINK_BLOCK = 4096
FANOUT = 8  # Nodes of one tier under a node of the next.
MOST_TIERS = 24
BUCKETS = 64  # A node is drawn in this many buckets, or up to twice as many.
DRAWN_DEPTH = 1024  # Deeper calls are stored and profiled, but left out of the level of detail.
REALS = {"reading", "last", "low", "high"}  # These columns are float64. The code carries their bits as int64.
RAW = -1  # The shift of a block that is too small to be worth a level of detail.


@dataclass(frozen=True)
class Layout:
    numbers: tuple[str, ...] = ()
    texts: tuple[str, ...] = ()
    chunk: int = 8192


def _layout(numbers: str = "", texts: str = "", chunk: int = Layout.chunk) -> Layout:
    return Layout(tuple(numbers.split()), tuple(texts.split()), chunk)


@dataclass(frozen=True)
class Sums:
    """A table of totals, as `sum_by_key` merges it."""

    keys: int = 1
    maxima: int = 0


# What a node says about its stretch of a track. Each tier has these tables.
SUMMARIES = {
    "calls": _layout("end duration depth region unfinished"),
    "picks": _layout("time stack value depth below"),
    "levels": _layout("time last low high"),
    "regions": _layout("region calls exclusive inclusive callees longest"),
    "paths": _layout("path calls exclusive"),
    "stacks": _layout("stack samples value"),
    "places": _layout("region location samples value"),
    "unlogged": _layout("region caller calls"),
    "moved": _layout("transfer amount"),
}
SUMS = {
    "regions": Sums(maxima=1),
    "paths": Sums(),
    "stacks": Sums(),
    "places": Sums(keys=2),
    "unlogged": Sums(keys=2),
    "moved": Sums(),
}

TABLES = {
    "command": _layout(texts="word"),
    "settings": _layout(texts="name value"),
    "call_costs": _layout("picoseconds", "name"),
    "modules": _layout(texts="path build_id"),
    "notices": _layout("count missing", "name text"),
    "metrics": _layout("scale", "name unit basis form"),
    "counters": _layout("cumulative", "name unit"),
    "regions": _layout("line kind", "name symbol module file"),
    "locations": _layout("address line user user_line", "file user_file"),
    "threads": _layout("pid tid rank start end", "host name"),
    "tracks": _layout("thread kind metric count depth"),
    "paths": _layout("parent region depth recursive"),
    "stacks": _layout("parent region depth recursive"),
    "events": _layout("delta code", chunk=EVENT_BLOCK),
    "samples": _layout("delta stack value depth below location"),
    "counts": _layout("delta span path region caller calls"),
    "transfers": _layout("kind source_path source_region path region"),
    "amounts": _layout("delta span transfer amount"),
    "readings": _layout("delta reading"),
    "frames": _layout("parent region path start"),
    "returns": _layout("frame end unfinished"),
    "links": _layout("kind source start target end waiting region bytes tag communicator", chunk=LINK_BLOCK),
    "loose/sends": _layout("communicator sender receiver tag posted thread time waiting region bytes"),
    "loose/receives": _layout("communicator sender receiver tag posted thread time waiting region bytes"),
    "loose/members": _layout("communicator process size operation role thread arrival waiting end region"),
    "link_blocks": _layout("count earliest latest"),
    "totals/functions": _layout("track region exclusive inclusive calls samples"),
    "totals/arcs": _layout("track callee caller exclusive inclusive calls"),
    "nodes": _layout("track tier start end shift first count frame"),
    "extents": _layout(" ".join(f"{name}_first {name}_count" for name in SUMMARIES)),
} | {f"totals/{name}": Layout(("track", *SUMMARIES[name].numbers)) for name in SUMS}

# What a column holds in a file of format 1, which lacks it.
ADDED_COLUMNS: dict[str, int | str] = {
    "extents/moved_first": 0,
    "extents/moved_count": 0,
    "locations/user": -1,
    "locations/user_line": 0,
    "locations/user_file": "",
}


def tier_table(tier: int, name: str) -> str:
    return f"tiers/{tier}/{name}"


def number_type(column: str) -> str:
    return "<f8" if column in REALS else "<i8"


def layout(table: str) -> Layout:
    return SUMMARIES[table.rpartition("/")[2]] if table.startswith("tiers/") else TABLES[table]


def bucket_shift(width: int) -> int:
    """Buckets are `1 << shift` ns wide: the widest that are no wider than `width`."""
    return max(0, int(width).bit_length() - 1)
