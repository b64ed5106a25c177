"""What a trace defines while it is built: everything that its tracks refer to by index."""

from timeloom.formats.build.tracks import Shared
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.masking import masked_command, masked_text
from timeloom.formats.model import NONE, Counter, Location, Metric, Notice, Region, Run, Thread, Transfer
from timeloom.formats.store.records import location_record

LONGEST_NAME = 1_000_000


class Definitions:
    """Equal things get one index."""

    def __init__(self, shared: Shared) -> None:
        self.run = Run()
        self.threads: list[Thread] = []
        self.metrics: list[Metric] = []
        self._shared = shared
        self._locations: dict[Location, int] = {}
        self._counters: dict[Counter, int] = {}
        self._thread_indices: dict[tuple[str, int, int], int] = {}

    def region(self, region: Region) -> int:
        if max(len(region.name), len(region.symbol), len(region.module), len(region.file)) > LONGEST_NAME:
            raise TimeloomError(
                f"a name that begins {region.name[:40]!r} has over {LONGEST_NAME:,} characters, "
                "which is the limit."
            )
        return self._shared.regions.index(region)

    def location(self, location: Location) -> int:
        if location.user:
            self.region(location.user.region)
        return self._locations.setdefault(location, len(self._locations))

    def transfer(self, transfer: Transfer) -> int:
        paths, regions = len(self._shared.paths), len(self._shared.regions)
        if not all(
            NONE <= index < size for index, size in zip(transfer[1:], [paths, regions] * 2, strict=True)
        ):
            raise ValueError("a transfer given to the builder has no such path or region")
        return self._shared.transfer(transfer)

    def counter(self, counter: Counter) -> int:
        return self._counters.setdefault(counter, len(self._counters))

    def metric(self, metric: Metric) -> int:
        names = [known.name for known in self.metrics]
        if metric.name in names:
            return names.index(metric.name)
        self.metrics.append(metric)
        return len(names)

    def thread(self, host: str, pid: int, tid: int) -> int:
        index = self._thread_indices.setdefault((host, pid, tid), len(self.threads))
        if index == len(self.threads):
            self.threads.append(Thread(host, pid, tid))
        return index

    def path(self, parent: int, region: int) -> int:
        """The call path that extends `parent` (NONE for a root), or past the limits one for [more paths]."""
        if not (NONE <= parent < len(self._shared.paths) and 0 <= region < len(self._shared.regions)):
            raise ValueError("a path given to the builder has no such parent or region")
        return self._shared.paths.capped_child(parent, region)

    def saw(self, thread: int, time: int) -> None:
        """The thread was alive at this time."""
        seen, time = self.threads[thread], max(0, int(time))
        seen.start = time if seen.start == NONE else min(seen.start, time)
        seen.end = max(seen.end, time)

    def note(self, notice: Notice, count: int = 1) -> None:
        if count:
            self._shared.notices[notice] += int(count)

    def _write_definitions(self) -> None:
        store, run = self._shared.store, self.run
        store.describe({key: getattr(run, key) for key in ("host", "system", "started", "exit_status")})
        duration = max([0, *(thread.end for thread in self.threads)])
        store.describe({"duration": duration, "timeline": self._shared.timeline})
        store.write("command", [(word,) for word in masked_command(run.command)])
        store.write("settings", [(name, masked_text(value)) for name, value in run.settings.items()])
        store.write("call_costs", [(round(ns * 1000), name) for name, ns in run.call_costs.items()])
        store.write("modules", run.build_ids.items())
        notices = self._shared.notices.items()
        store.write("notices", [(count, n.missing, n.name, n.text) for n, count in notices])
        store.write("counters", [(c.cumulative, c.name, c.unit) for c in self._counters])
        store.write("metrics", [(m.scale, m.name, m.unit, m.basis, m.form) for m in self.metrics])
        regions = self._shared.regions.regions
        store.write("regions", [(r.line, r.kind, r.name, r.symbol, r.module, r.file) for r in regions])
        store.write("locations", [location_record(place, self.region) for place in self._locations])
        store.write("threads", map(_thread_record, self.threads))


def _thread_record(thread: Thread) -> tuple[int | str, ...]:
    rank = NONE if thread.rank is None else thread.rank
    name = masked_text(thread.name) if " " in thread.name else thread.name  # Some tools put a command there.
    return thread.pid, thread.tid, rank, max(0, thread.start), max(0, thread.end), thread.host, name
