"""The public way to read a trace from Python."""

import importlib
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from timeloom.api import arguments
from timeloom.api.arguments import count, nanoseconds, optional, several, text
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.registry import reading_as

if TYPE_CHECKING:
    from timeloom.analysis.calls.calls import Calls
    from timeloom.analysis.critical.results import CriticalPath
    from timeloom.analysis.diff.changes import Diff
    from timeloom.analysis.parallel.breakdown import Breakdown
    from timeloom.analysis.parallel.imbalance import Imbalance
    from timeloom.analysis.parallel.traffic import Messages
    from timeloom.analysis.parallel.waits import Waits
    from timeloom.analysis.sql.engine import Parameters
    from timeloom.analysis.sql.rows import Rows
    from timeloom.formats.profiles.profile import Profile
    from timeloom.formats.query.selection import Selection
    from timeloom.formats.query.trace import Trace as StoredTrace
    from timeloom.viewer.app.notebook import BackgroundViewer

Time = int | float | str | None
AnyPath = str | os.PathLike[str]
Threads = int | Iterable[int] | None

_DESCRIBED, _HEIGHT = 10, 640


def _most_rows(top: int | None) -> int | None:
    return optional(count, "top", top) or None


def _described(name: str, number: int | None) -> int:
    return _DESCRIBED if number is None else count(name, number)


def _least(longer_than: Time) -> int | None:
    if (duration := optional(nanoseconds, "longer_than", longer_than)) and duration < 0:
        raise TimeloomError(
            f'longer_than cannot be negative. Give a duration such as "5ms", not {longer_than!r}.'
        )
    return duration and min(duration, 2**62)


def _grouping(by: str | None) -> str:
    return "function" if by is None else text("by", by)


def _folded(selection: "Selection", unfold: bool, kernel: bool, recursion: bool) -> "Selection":
    return replace(selection, unfold=bool(unfold), fold_kernel=bool(kernel), fold_recursion=bool(recursion))


def _read_as(input_format: str | None) -> AbstractContextManager[None]:
    return reading_as(optional(text, "input_format", input_format))


class Trace:
    """An open trace. Times count from its start, and are given in ns or as text such as "200ms"."""

    def __init__(self, path: AnyPath, *, input_format: str | None = None) -> None:
        from timeloom.formats.opening import open_any

        with _read_as(input_format):
            self._stored = open_any(arguments.path("path", path))
        self._closed = False
        self._viewer: BackgroundViewer | None = None
        self._viewing = ExitStack()  # Stops the viewer, and then closes its base.
        self._compares = False

    def __repr__(self) -> str:
        return f"timeloom.open({str(self.path)!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _stop_viewer(self) -> None:
        self._viewer = None
        self._viewing.close()

    @property
    def _trace(self) -> "StoredTrace":
        if self._closed:
            raise TimeloomError(f"{self.path} has been closed. Ask inside the `with` block, or open it anew.")
        return self._stored

    @property
    def path(self) -> Path:
        """The file that was opened."""
        return self._stored.path

    def close(self) -> None:
        """Let go of the file, and stop its viewer. Results stay usable."""
        self._closed = True
        self._stop_viewer()
        self._stored.close()

    def info(self) -> dict[str, Any]:
        """What `timeloom info --format json` prints."""
        from timeloom.viewer.reports.info import info_record

        return info_record(self._trace)

    def _select(
        self, metric: str | None, start: Time, end: Time, threads: Threads, ranks: Threads
    ) -> "Selection":
        from timeloom.formats.query.selection import select

        window = optional(nanoseconds, "start", start), optional(nanoseconds, "end", end)
        tids = several(arguments.whole, "threads", threads)
        return select(
            self._trace,
            optional(text, "metric", metric),
            *window,
            tids,
            ranks=several(arguments.whole, "ranks", ranks),
        )

    def profile(
        self,
        metric: str | None = None,
        *,
        by: str | None = "function",
        start: Time = None,
        end: Time = None,
        threads: Threads = (),
        ranks: Threads = (),
        module: str | None = None,
        top: int | None = None,
        rules: AnyPath | None = None,
        sort: str | None = "work",
        unfold: bool = False,
        fold_kernel: bool = False,
        fold_recursion: bool = False,
    ) -> "Profile":
        """As `timeloom profile`. `threads` are thread ids, and `rules` is the path of a rules file."""
        from timeloom.formats.profiles.rules import load_rules
        from timeloom.viewer.reports.request import Request

        selection = _folded(
            self._select(metric, start, end, threads, ranks), unfold, fold_kernel, fold_recursion
        )
        if rules is not None:
            selection = load_rules(arguments.path("rules", rules)).apply(self._trace, selection)
        module, sort = optional(text, "module", module), "work" if sort is None else text("sort", sort)
        return Request(self._trace, selection, _grouping(by), module, sort=sort).profile(top=_most_rows(top))

    def calls(
        self,
        name: str,
        *,
        slowest: int | None = _DESCRIBED,
        under: str | None = None,
        longer_than: Time = None,
        start: Time = None,
        end: Time = None,
        threads: Threads = (),
        ranks: Threads = (),
    ) -> "Calls":
        """As `timeloom calls`."""
        from timeloom.analysis.calls.calls import calls

        selection = self._select(None, start, end, threads, ranks)
        asked = _described("slowest", slowest), optional(text, "under", under), _least(longer_than)
        return calls(self._trace, text("name", name), selection, *asked)

    def sql(
        self,
        query: str,
        parameters: "Parameters" = None,
        *,
        start: Time = None,
        end: Time = None,
        threads: Threads = (),
        ranks: Threads = (),
    ) -> "Rows":
        """As `timeloom query`. `parameters` is a list for the places `?`, or a dict for `$name`."""
        from timeloom.analysis.sql.rows import query_rows

        selection = self._select(None, start, end, threads, ranks)
        if not isinstance(parameters, Mapping):
            parameters = several(lambda _, value: value, "parameters", parameters)
        return query_rows(self._trace, selection, text("query", query), parameters)

    def slices(
        self,
        name: str | None = None,
        *,
        under: str | None = None,
        longer_than: Time = None,
        start: Time = None,
        end: Time = None,
        threads: Threads = (),
        ranks: Threads = (),
    ) -> "Rows":
        """The single calls that `calls` would count, and marks, each with its thread and its arguments."""
        from timeloom.analysis.sql.rows import slice_rows

        selection = self._select(None, start, end, threads, ranks)
        names = optional(text, "name", name), optional(text, "under", under)
        return slice_rows(self._trace, selection, *names, _least(longer_than))

    def critical_path(
        self,
        what_if: Mapping[str, float] | None = None,
        *,
        call: str | None = None,
        by: str | None = None,
        start: Time = None,
        end: Time = None,
        threads: Threads = (),
        ranks: Threads = (),
    ) -> "CriticalPath":
        """As `timeloom critical-path`. `what_if` has the share of its time that each name would lose."""
        from timeloom.analysis.critical.critical import critical_path

        changes = optional(arguments.shares_by_name, "what_if", what_if)
        selection = self._select(None, start, end, threads, ranks)
        names = optional(text, "call", call), optional(text, "by", by)
        return critical_path(self._trace, selection, changes, *names)

    def breakdown(
        self,
        *,
        by: str | None = None,
        start: Time = None,
        end: Time = None,
        threads: Threads = (),
        ranks: Threads = (),
    ) -> "Breakdown":
        """As `timeloom breakdown`."""
        from timeloom.analysis.parallel.breakdown import breakdown

        return breakdown(
            self._trace, self._select(None, start, end, threads, ranks), optional(text, "by", by)
        )

    def imbalance(
        self,
        metric: str | None = None,
        *,
        by: str | None = None,
        start: Time = None,
        end: Time = None,
        threads: Threads = (),
        ranks: Threads = (),
        region: str | None = None,
        top: int | None = None,
    ) -> "Imbalance":
        """As `timeloom imbalance`."""
        from timeloom.analysis.parallel.imbalance import imbalance

        selection = self._select(metric, start, end, threads, ranks)
        by, region = optional(text, "by", by), optional(text, "region", region)
        return imbalance(self._trace, selection, by, region, _most_rows(top))

    def waits(
        self,
        *,
        kinds: str | Iterable[str] | None = (),
        longest: int | None = _DESCRIBED,
        start: Time = None,
        end: Time = None,
        threads: Threads = (),
        ranks: Threads = (),
    ) -> "Waits":
        """As `timeloom waits`."""
        from timeloom.analysis.parallel.waits import waits

        chosen = several(text, "kinds", kinds)
        selection = self._select(None, start, end, threads, ranks)
        return waits(self._trace, selection, chosen, _described("longest", longest))

    def messages(
        self, *, start: Time = None, end: Time = None, threads: Threads = (), ranks: Threads = ()
    ) -> "Messages":
        """As `timeloom messages`."""
        from timeloom.analysis.parallel.traffic import traffic

        return traffic(self._trace, self._select(None, start, end, threads, ranks)).result

    def export(
        self,
        path: AnyPath,
        *,
        to: str | None = None,
        metric: str | None = None,
        start: Time = None,
        end: Time = None,
        threads: Threads = (),
        ranks: Threads = (),
        module: str | None = None,
        binary: AnyPath | None = None,
        force: bool = False,
    ) -> list[str]:
        """As `timeloom convert`. Returns sentences on what the format could not carry."""
        from timeloom.formats.exporting import export, within_module

        module, to = optional(text, "module", module), optional(text, "to", to)
        selection = within_module(self._trace, self._select(metric, start, end, threads, ranks), module)
        copy = optional(arguments.path, "binary", binary)
        return export(self._trace, selection, arguments.path("path", path), to, force, copy)

    def show(
        self,
        *,
        base: "Trace | AnyPath | None" = None,
        port: int | None = 0,
        height: int | None = _HEIGHT,
        proxy: str | None = None,
        source_roots: AnyPath | Iterable[AnyPath] | None = (),
    ) -> None:
        """As `timeloom view`; in a notebook, inside the cell until the trace is closed.

        Where the kernel is on another machine, `proxy` is the address that leads to its `{port}`.
        The source panel shows only files under the folders in `source_roots`.
        `base` is what to compare with: an open trace, a file, or a folder of repeated runs.
        """
        port = optional(arguments.port, "port", port) or 0
        height = optional(count, "height", height) or _HEIGHT
        proxy, folders = optional(text, "proxy", proxy), several(arguments.path, "source_roots", source_roots)
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        if not hasattr(shell, "kernel"):
            from timeloom.viewer.app.server import serve

            with ExitStack() as stack:
                serve(self._trace, port, source_roots=folders, base=_runs(base, stack))
            return
        from timeloom.analysis.sources import checked_roots
        from timeloom.viewer.app.notebook import BackgroundViewer

        roots = checked_roots(folders)
        # A base is read afresh each time, as its file may have been recorded again.
        if not self._viewer or self._viewer.source_roots != roots or self._compares or base is not None:
            self._stop_viewer()
            with ExitStack() as stack:
                self._viewer = BackgroundViewer(self._trace, port, roots, _runs(base, stack))
                stack.callback(self._viewer.stop)
                self._viewing, self._compares = stack.pop_all(), base is not None
        frame = self._viewer.frame(height, proxy)
        importlib.import_module("IPython.display").display(
            {"text/html": frame, "text/plain": repr(self)}, raw=True
        )


def _runs(base: Trace | AnyPath | None, stack: ExitStack) -> "list[StoredTrace]":
    """`stack` closes those that are opened here."""
    if base is None:
        return []
    if isinstance(base, Trace):
        return [base._trace]
    from timeloom.workflows.many.summing import runs_of

    return [stack.enter_context(Trace(path))._trace for path in runs_of(arguments.path("base", base))]


def open(path: AnyPath, *, input_format: str | None = None) -> Trace:
    """Open a trace for reading. Raises TimeloomError, with the cause, if it cannot be read."""
    return Trace(path, input_format=input_format)


def diff(
    base: AnyPath,
    new: AnyPath,
    metric: str | None = None,
    *,
    by: str | None = "function",
    rules: AnyPath | None = None,
    fail_above: float | None = None,
    unfold: bool = False,
    fold_kernel: bool = False,
    fold_recursion: bool = False,
    input_format: str | None = None,
) -> "Diff":
    """As `timeloom diff`. `fail_above` is a share of the base total: 0.1 for 10%."""
    from timeloom.formats.query.selection import Selection
    from timeloom.workflows.diff import diff_paths

    sides = arguments.path("base", base), arguments.path("new", new)
    metric, rules = optional(text, "metric", metric), optional(arguments.path, "rules", rules)
    fail_above = optional(arguments.share, "fail_above", fail_above)
    selection = _folded(Selection(metric), unfold, fold_kernel, fold_recursion)
    with _read_as(input_format):
        return diff_paths(*sides, selection, _grouping(by), rules, fail_above)
