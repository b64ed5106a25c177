"""Processes and threads, for a file in which their numbers alone do not tell them apart."""

from timeloom.formats.build.builder import Builder
from timeloom.formats.model import Lane, Process


class Tasks:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._processes: dict[tuple[object, ...], Process] = {}
        self._threads: dict[tuple[object, ...], int] = {}

    def process(self, host: str, pid: int, rank: int | None = None, instance: int = 0) -> Process:
        if (key := (host, pid, rank, instance)) not in self._processes:
            self._processes[key] = self._builder.new_process(host, pid)
            self._processes[key].rank = rank
        return self._processes[key]

    def thread(self, process: Process, tid: int | None, lane: Lane | None = None, instance: int = 0) -> int:
        if (key := (process, tid, lane, instance)) not in self._threads:
            self._threads[key] = self._builder.new_thread(process, tid, lane)
        return self._threads[key]
