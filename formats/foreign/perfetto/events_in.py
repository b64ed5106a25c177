"""TrackEvents. Their plain fields are handled as columns, and only the others are decoded one by one."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from timeloom.formats.base.arrays import FOREVER, Ints, distinct
from timeloom.formats.foreign.chrome import flows, v8
from timeloom.formats.foreign.chrome import notices as repairs
from timeloom.formats.foreign.chrome.nesting import UNNAMED
from timeloom.formats.foreign.perfetto import notices
from timeloom.formats.foreign.perfetto import scanning as column
from timeloom.formats.foreign.perfetto.annotations import arguments_of
from timeloom.formats.foreign.perfetto.messages import BEGIN, COUNTER, END, INSTANT, classes, text_of
from timeloom.formats.foreign.perfetto.notes import OF_LINK, noted_region
from timeloom.formats.foreign.perfetto.packing import ABSENT
from timeloom.formats.foreign.perfetto.rows import SKIPPED, WHOLE, Events, Rows, is_time
from timeloom.formats.foreign.perfetto.scanning import Batch, grouped, parsed
from timeloom.formats.foreign.perfetto.sequences import Context, Interned
from timeloom.formats.foreign.perfetto.tracks_in import Place
from timeloom.formats.model import NONE, Counter

# The phases of Chrome JSON, which legacy events have.
_TYPES = {
    **dict.fromkeys("BbS", BEGIN),
    **dict.fromkeys("EeF", END),
    **dict.fromkeys("iIRnTp", INSTANT),
    "X": WHOLE,
}
_BOUND_ROLES = {1: flows.ARRIVAL, 2: flows.START, 3: flows.STEP}  # By flow_direction.


def interned_region(rows: Rows, interned: Interned, iid: int) -> int:
    """NONE if the file lacks it."""
    if iid not in interned.regions:
        if (entry := interned.get("event_names", iid)) is None:
            return NONE
        own = noted_region(entry)
        interned.regions[iid] = rows.builder.region(own) if own else rows.named(text_of(entry.text))
    return interned.regions[iid]


class EventReader:
    """Of the events of one batch that share a context. `times` are on the trace's clock."""

    def __init__(self, rows: Rows, context: Context, batch: Batch, times: Ints, orders: Ints) -> None:
        self._rows, self._context, self._data, self._table = rows, context, batch.data, batch.rows
        types, tracks = self._table[:, column.TYPE], self._table[:, column.TRACK]
        self._uuids = np.where(tracks == ABSENT, context.defaults.track_event.track_uuid, tracks)
        self._counts = types == COUNTER
        types = np.where((types >= BEGIN) & (types <= INSTANT), types, SKIPPED)
        kinds, unset = self._table[:, column.OWN], np.zeros_like(times)
        self._events = Events(
            types, unset.copy(), unset + ABSENT, times, unset, orders, self._regions(), kinds
        )
        self._flows: list[tuple[int, int, int]] = []  # Row, group and role.

    def _having(self, field: int) -> Ints:
        return np.flatnonzero(self._table[:, field] != ABSENT)

    def _spans(self, chosen: Ints, field: int) -> Iterator[tuple[int, bytes]]:
        for row, (start, end) in zip(
            chosen.tolist(), self._table[chosen, field : field + 2].tolist(), strict=True
        ):
            yield row, self._data[start:end]

    def _decoded(self, chosen: Ints) -> Iterator[tuple[int, Any]]:
        for row, data in self._spans(chosen, column.EVENT):
            if (event := parsed(classes().TrackEvent, data)) is None:
                self._rows.builder.note(notices.UNREADABLE)
            else:
                yield row, event

    def _regions(self) -> Ints:
        iids, places = distinct(self._table[:, column.NAME_IID].clip(0))
        interned = self._context.interned
        known = [interned_region(self._rows, interned, iid) if iid else UNNAMED for iid in iids.tolist()]
        regions = np.array(known, np.int64)[places]
        self._rows.builder.note(notices.NO_NAME, int(np.count_nonzero(regions == NONE)))
        regions[regions == NONE] = UNNAMED
        inline, named = (
            self._having(column.NAME),
            lru_cache(None)(lambda name: self._rows.named(text_of(name))),
        )
        if self._rows.tracks.exported:
            inline = inline[self._table[inline, column.OWN] != OF_LINK]
        regions[inline] = [named(name) for _, name in self._spans(inline, column.NAME)]
        return regions

    def _place(self, uuid: int) -> Place:
        if uuid or not (writer := self._context.writer):
            return self._rows.tracks.place(uuid)
        return Place(self._rows.tracks.thread(writer.pid, writer.tid))

    def _add_readings(self) -> None:
        chosen = np.flatnonzero(self._counts)
        integers, reals = self._table[chosen, column.INTEGER], self._table[chosen, column.REAL]
        values = np.where(
            reals != ABSENT, reals.view(np.float64), np.where(integers != ABSENT, integers, np.nan)
        )
        for uuid, own in grouped(self._uuids[chosen]):
            if not (track := self._rows.tracks.counter(uuid)):
                self._rows.builder.note(notices.NO_TRACK, own.size)
                continue
            with np.errstate(all="ignore"):  # The builder counts what is not finite.
                readings = values[own] * track.multiplier
                if track.incremental:
                    readings = np.cumsum(readings) + self._context.interned.totals[uuid]
                    self._context.interned.totals[uuid] = readings[-1]
            self._rows.add_readings(track.thread, track.counter, self._events.times[chosen[own]], readings)

    def _legacy_place(self, row: int, legacy: Any) -> Place:
        tracks, writer = self._rows.tracks, self._context.writer
        if self._table[row, column.TRACK] != ABSENT and self._uuids[row]:
            return self._place(int(self._uuids[row]))
        if legacy.HasField("pid_override") or (legacy.HasField("tid_override") and writer):
            pid = writer.pid if writer and not legacy.HasField("pid_override") else legacy.pid_override
            return Place(tracks.thread(pid, legacy.tid_override if legacy.HasField("tid_override") else pid))
        return self._place(int(self._uuids[row]))

    def _group(self, row: int, event: Any, by_name: bool) -> int:
        """What the parts of an async slice or a flow share."""
        legacy, interned = event.legacy_event, self._context.interned
        categories = [interned.text("event_categories", iid) for iid in event.category_iids]
        pid = self._rows.tracks.pid_of(self._events.threads[row]) if legacy.HasField("local_id") else None
        scope = *categories, *map(text_of, event.categories), legacy.id_scope, str(pid)
        label = legacy.unscoped_id or legacy.local_id or legacy.global_id
        return hash((scope, str(label), by_name and self._events.regions[row])) | 1

    def _add_legacy(self, row: int, event: Any) -> None:
        legacy, events, rows = event.legacy_event, self._events, self._rows
        events.threads[row], events.groups[row] = self._legacy_place(row, legacy)
        if legacy.name_iid and events.regions[row] == UNNAMED:
            events.regions[row] = max(UNNAMED, interned_region(rows, self._context.interned, legacy.name_iid))
        if legacy.HasField("bind_id") and legacy.flow_direction in _BOUND_ROLES:
            self._flows.append((row, legacy.bind_id, _BOUND_ROLES[legacy.flow_direction]))
        if not legacy.HasField("phase"):
            return
        phase = chr(legacy.phase % 128)
        events.types[row] = _TYPES.get(phase, SKIPPED)
        if phase in "beSF":
            events.groups[row] = self._group(row, event, phase in "SF")
        elif phase == "X":
            rows.builder.note(repairs.NEGATIVE, legacy.duration_us < 0)
            events.lengths[row] = min(max(0, 1000 * legacy.duration_us), FOREVER)
        elif phase in "stf":
            last = flows.FINISH if legacy.bind_to_enclosing else flows.FINISH_AT_NEXT_SLICE
            role = {"s": flows.START, "t": flows.STEP, "f": last}[phase]
            self._flows.append((row, self._group(row, event, False), role))
        elif phase not in _TYPES:
            self._add_other_phase(row, event, phase)

    def _add_other_phase(self, row: int, event: Any, phase: str) -> None:
        rows, thread, time = self._rows, int(self._events.threads[row]), int(self._events.times[row])
        region, arguments = self._events.regions[row], arguments_of(event, self._context.interned)
        name = "" if region == UNNAMED else rows.builder.regions.regions[region].name
        if phase == "M":
            rows.threads.describe(thread, name, arguments)
        elif phase == "P" and name in (v8.BEGINNING, v8.CHUNK) and is_time(np.array(time)):
            key = rows.tracks.pid_of(thread), self._group(row, event, False)
            rows.v8.add(v8.Part(name == v8.CHUNK, time, key, thread, arguments.get("data")))
        elif phase == "C":
            for series, value in arguments.items():
                if isinstance(value, int | float) and abs(value) < 1e308:
                    title = name if series in ("value", "", name) else f"{name} {series}".strip()
                    rows.add_readings(thread, Counter(title), [time], [value])
                else:
                    rows.builder.note(repairs.NOT_NUMBERS)
        else:
            rows.builder.note(repairs.OTHER_PHASES)

    def _add_flows(self) -> None:
        """An export's links come from its notes."""
        chosen = self._having(column.FLOWS)
        for row, event in self._decoded(
            chosen[self._events.threads[chosen] >= len(self._rows.tracks.exported)]
        ):
            self._flows += [(row, flow, flows.STEP) for flow in event.flow_ids or event.flow_ids_old]
            ending = event.terminating_flow_ids or event.terminating_flow_ids_old
            self._flows += [(row, flow, flows.FINISH) for flow in ending]
        table, events = np.array(self._flows, np.int64).reshape(-1, 3), self._events
        rows, groups, roles = table[
            is_time(events.times[table[:, 0]]) & (events.threads[table[:, 0]] != NONE)
        ].T
        regions = np.where(events.regions[rows] == UNNAMED, NONE, events.regions[rows])
        self._rows.flows.add_columns(groups, events.times[rows], roles, regions, events.threads[rows])
        self._rows.threads.saw(events.threads[rows], events.times[rows], events.times[rows])

    def _json(self, fields: bytes) -> bytes:
        if (event := parsed(classes().TrackEvent, fields)) is None:
            self._rows.builder.note(repairs.BAD_ARGUMENTS)
            return b""
        arguments = arguments_of(event, self._context.interned)
        return msgspec.json.encode(arguments) if arguments else b""

    def read(self) -> None:
        events, note = self._events, self._rows.builder.note
        legacy = self._table[:, column.LEGACY] != ABSENT
        note(repairs.OTHER_PHASES, int(np.count_nonzero((events.types == SKIPPED) & ~legacy & ~self._counts)))
        note(notices.OTHER_FIELDS, self._having(column.OTHER).size)
        note(notices.EXTRA_COUNTERS, self._having(column.EXTRA).size)
        if self._rows.tracks.exported:
            events.types[events.kinds == OF_LINK] = SKIPPED
        plain = np.flatnonzero((events.types != SKIPPED) & ~legacy)
        events.threads[:] = NONE
        uuids, places = distinct(self._uuids[plain])
        found = np.array(list(map(self._place, uuids.tolist())), np.int64).reshape(-1, 2)
        events.threads[plain], events.groups[plain] = found[places].T
        events.types[legacy] = SKIPPED
        for row, event in self._decoded(np.flatnonzero(legacy)):
            events.types[row] = event.type if BEGIN <= event.type <= INSTANT else SKIPPED
            self._add_legacy(row, event)
        given, as_json = self._having(column.ARGUMENTS), lru_cache(None)(self._json)
        spans = self._spans(given[events.types[given] != SKIPPED], column.ARGUMENTS)
        self._rows.add_events(events, {row: text for row, fields in spans if (text := as_json(fields))})
        self._add_flows()
        self._add_readings()
