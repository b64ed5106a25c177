"""Warnings about runs that were not measured alike, or not measured whole."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from timeloom.analysis.diff.runs import Measured
from timeloom.formats.base.names import display_name, some

_NAMED = 3


def _settings(*keys: str) -> Callable[[Measured], str]:
    return lambda run: ", ".join(filter(None, map(run.run.settings.get, keys))) or "none"


def _ours(describe: Callable[[Measured], str]) -> Callable[[Measured], str]:
    """Another tool's file does not say how it was recorded."""
    return lambda run: "" if run.run.imported else describe(run)


# What should be equal, and how to describe it. An empty description means unknown.
_CONDITIONS: dict[str, Callable[[Measured], str]] = {
    "hosts": lambda run: run.run.host,
    "kernels or CPUs": lambda run: run.run.system,
    "formats": lambda run: run.run.imported or "timeloom",
    "bases of the figures": lambda run: "sampled" if run.total_samples is not None else "not sampled",
    "sampling rates": _ours(_settings("sampling")),
    "filters": _settings("filter", "filtered"),
    "settings for logging and throttling": _ours(_settings("calls")),
    "pinned CPUs": _ours(_settings("pinned to CPUs")),
    "limits": _settings("duration limit", "size limit", "cut"),
    "program's arguments": lambda run: (" ".join(run.run.command[1:]) or "none") if run.run.command else "",
}


def _some(words: Iterable[str]) -> str:
    return some([display_name(word) for word in sorted(words)], _NAMED, separator=" / ")


def _differences(base: Sequence[Measured], new: Sequence[Measured]) -> Iterator[str]:
    for what, describe in _CONDITIONS.items():
        before, after = ({describe(run) for run in side} - {""} for side in (base, new))
        if before and after and len(before | after) > 1:
            yield f"The {what} differ: {_some(before)} in the base, {_some(after)} in the new."
    if any(run.untimed for run in (*base, *new)):
        yield "A trace of format 1 has no times for throttled calls, so theirs are rough. Record it anew."


def caveats(base: Sequence[Measured], new: Sequence[Measured]) -> list[str]:
    """Each side's first run speaks for it, except where another lost data or failed."""
    sentences = list(_differences(base, new))
    shared = [text for text in base[0].warnings if text in new[0].warnings]
    for side in (base, new):
        for run in side:
            if run.run.exit_status:
                sentences.append(f"{run.source}: the program ended with status {run.run.exit_status}.")
            if run is side[0] or not run.complete:
                sentences += [f"{run.source}: {text}" for text in run.warnings if text not in shared]
    return list(dict.fromkeys(sentences + shared))
