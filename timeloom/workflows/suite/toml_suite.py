"""A suite as a TOML file."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from msgspec import Meta, field

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.toml_files import Keys, Places, Table, advice, as_list, read_toml
from timeloom.formats.base.units import parse_time
from timeloom.workflows.suite.workloads import MEASURES, Suite, Tool, Workload

MOST_REPEATS = 10_000

# Raises a TimeloomError unless `record` takes these options.
OptionCheck = Callable[[Sequence[str]], None]

_VALGRIND_OUTPUT = ("--tool", "--callgrind-out-file", "--xml", "--xml-file", "--xml-fd", "--xml-socket")
_IGPROF_OUTPUT = ("-o", "--output")


class _Defaults(Table, kw_only=True):
    measure: str | None = None
    repeats: Annotated[int, Meta(ge=1, le=MOST_REPEATS)] | None = None
    timeout: object = None
    folder: str = ""
    environment: dict[str, object] = {}


class _Entry(_Defaults, kw_only=True):
    name: str
    command: str | list[str] | None = None
    options: list[str] = []
    file: str | None = None
    metric: str = ""


class _File(Table):
    title: str = ""
    rules: str = ""
    labels: dict[str, object] = {}
    defaults: _Defaults = field(default_factory=_Defaults)
    workload: list[_Entry] = []


def _texts_by_name(table: dict[str, object], at: Keys, places: Places) -> dict[str, str]:
    """msgspec would not say which key of such a table is wrong."""
    for key, value in table.items():
        if not key or "=" in key or "\0" in key:
            raise places.error((*at, key), "is not a name. Write one without `=`")
        if type(value) not in (str, int):
            raise places.error((*at, key), "must be text in quotes")
    return {key: str(value) for key, value in table.items()}


def _shared(table: _Defaults, at: Keys, places: Places) -> tuple[int | None, dict[str, str]]:
    """Checks the keys that `defaults` has too. Gives the timeout and the environment."""
    if table.measure not in (None, *MEASURES):
        raise places.error(
            (*at, "measure"), f"cannot be {table.measure!r}. {advice(table.measure or '', MEASURES)}"
        )
    timeout = None
    with suppress(TimeloomError):
        timeout = parse_time(str(table.timeout))
    if table.timeout is not None and not timeout:
        raise places.error(
            (*at, "timeout"), 'must be a time above zero with its unit, as in "90s" or "10min"'
        )
    return timeout, _texts_by_name(table.environment, (*at, "environment"), places)


def _check_options(options: list[str], tool: Tool, at: Keys, places: Places, check: OptionCheck) -> None:
    if tool == "none":
        raise places.error(at, "are for a profiler, and this workload has none. Remove them")
    if tool == "record":
        try:
            return check(options)
        except TimeloomError as error:
            raise places.error(at, f"do not suit `timeloom record`: {error}") from error
    taken = _IGPROF_OUTPUT if tool.startswith("igprof") else _VALGRIND_OUTPUT
    for position, option in enumerate(options):
        if option.partition("=")[0] in taken:
            problem = f"hold {option}, after which the profiler's output could not be read. Remove it"
            raise places.error((*at, position), problem)


def _workload(entry: _Entry, at: Keys, defaults: _Defaults, places: Places, check: OptionCheck) -> Workload:
    def refuse(key: str, problem: str) -> TimeloomError:
        return places.error((*at, key), problem)

    # A default is checked even if every workload overrides it.
    default_timeout, default_environment = _shared(defaults, ("defaults",), places)
    timeout, environment = _shared(entry, at, places)
    words, file = as_list(entry.command), entry.file
    measure = entry.measure or ("file" if file else defaults.measure) or "record"
    if entry.command is not None and not (words and words[0].strip()):
        raise refuse("command", "is empty. Name a program")
    if not entry.name.strip():
        raise refuse("name", "is empty. Name the workload")
    if measure == "file" and not file:
        raise refuse("file", "is missing. Name the file to read")
    if measure != "file" and file is not None:
        raise refuse("file", 'is read only with `measure = "file"`. Remove one of them')
    if not words and not file:
        raise refuse("command", "is missing. Add it, as text for the shell or a list of words")
    if not words and (entry.repeats or 1) > 1:
        raise refuse("repeats", "needs a command: one file read twice is not two runs. Remove it")
    tool, folder = MEASURES[measure][0], places.path.absolute().parent / (entry.folder or defaults.folder)
    if entry.options:
        _check_options(entry.options, tool, (*at, "options"), places, check)
    return Workload(
        entry.name,
        f"{places.path}, line {places.line(at)}",
        measure,
        tool,
        folder,
        entry.command if isinstance(entry.command, str) else tuple(words),
        options=tuple(entry.options),
        file=folder / file if file else None,
        metrics=(entry.metric,) if entry.metric else (),
        repeats=(entry.repeats or defaults.repeats or 1) if words else 1,
        timeout=timeout or default_timeout,
        environment=default_environment | environment,
    )


def read_toml_suite(path: Path, check_record: OptionCheck) -> Suite:
    top, places = read_toml(path, _File)
    workloads: dict[str, Workload] = {}
    for position, entry in enumerate(top.workload):
        at = "workload", position
        if entry.name in workloads:
            raise places.error((*at, "name"), f"repeats {entry.name!r}. Give each workload its own")
        workloads[entry.name] = _workload(entry, at, top.defaults, places, check_record)
    if not workloads:
        raise places.error(("workload",), "is missing. Begin each workload with [[workload]]")
    if "workload" in top.labels:
        raise places.error(("labels", "workload"), "is set to each workload's name. Remove it")
    labels, rules = _texts_by_name(top.labels, ("labels",), places), path.parent / top.rules
    return Suite(top.title or path.stem, list(workloads.values()), labels, rules if top.rules else None)
