"""What a trace or a spool of format 1 implies, where format 2 says it. This loads no array library."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from timeloom.formats.model import Lane, LaneKind, Process, Region, RegionKind, Thread, complete_processes
from timeloom.formats.run import FACT_NAMES, Run

_NUMBERS = "rank", "ranks", "origin", "clocks"
_MADE_UP_IDS = 10**9
_PROCESS_NAME = re.compile(r"process -?[0-9]+")


def _number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"-?[0-9]{1,18}", text) else None


def upgraded_run(run: Run) -> Run:
    """It kept its facts among the settings."""
    settings = {name: text for name, text in run.settings.items() if not _PROCESS_NAME.fullmatch(name)}
    facts: dict[str, Any] = {fact: settings.pop(name, "") for name, fact in FACT_NAMES.items()}
    facts |= {fact: _number(facts[fact]) for fact in _NUMBERS}
    sampled, error = settings.pop("sampled events", ""), settings.pop("clock error", "")
    return replace(
        run,
        **facts,
        logged="calls" in settings and not facts["imported"],
        probed=list(filter(None, settings.pop("probed functions", "").split("; "))),
        filtered_live="filter" in settings,
        filtered_later="filtered" in settings,
        sampled_apart=sampled == "independent",
        clock_apart=sampled not in ("", "independent"),
        in_session=settings.pop("session", "") == "yes",
        clock_error=(bound := _number(error.removesuffix(" ns"))),
        clock_remark=error * (bound is None),
        settings=settings,
    )


def upgraded_region(region: Region) -> Region:
    """It has no kind for an inlined function, but gives only those a file and no line."""
    inlined = region.kind == RegionKind.NATIVE and region.symbol and "/" in region.file and not region.line
    return replace(region, kind=RegionKind.INLINED) if inlined else region


def upgraded_threads(columns: dict[str, list[Any]], run: Run, settings: dict[str, str]) -> list[Thread]:
    """Its threads have their process's numbers, an import's names are settings, and lanes are threads."""
    processes: dict[tuple[str, int], Process] = {}
    threads = []
    names = "host", "pid", "rank", "tid", "name", "start", "end"
    for host, pid, rank, tid, name, start, end in zip(*map(columns.__getitem__, names), strict=True):
        process = processes.setdefault((host, pid), Process(host, pid, settings.get(f"process {pid}", "")))
        process.rank = process.rank if rank is None else rank
        threads.append(thread := Thread(process, tid, name, start, end))
        if run.imported and tid >= _MADE_UP_IDS and re.fullmatch("async [0-9]+", name):
            thread.tid, thread.lane = None, Lane(LaneKind.ASYNC)
        elif name == "Master thread":  # Score-P calls every main thread so.
            with suppress(IndexError):
                process.name = process.name or run.command[0].rpartition("/")[2]
    complete_processes(threads)
    return threads
