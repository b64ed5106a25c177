"""A suite as a TOML file."""

from collections.abc import Callable, Sequence
from pathlib import Path

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.toml_files import Table, read_toml
from timeloom.formats.base.units import parse_time
from timeloom.workflows.suite.workloads import MEASURES, Suite, Tool, Workload

MOST_REPEATS = 10_000

# Raises a TimeloomError unless `record` takes these options.
OptionCheck = Callable[[Sequence[str]], None]

_SHARED_KEYS = ("measure", "repeats", "timeout", "folder", "environment")
_VALGRIND_OUTPUT = ("--tool", "--callgrind-out-file", "--xml", "--xml-file", "--xml-fd", "--xml-socket")
_IGPROF_OUTPUT = ("-o", "--output")


def _refuse_nul(table: Table) -> None:
    """No argument, variable or path can hold one."""
    for key, value in table.values.items():
        if any(isinstance(v, str) and "\0" in v for v in (value if isinstance(value, list) else [value])):
            raise table.error(key, "holds a NUL character. Remove it")


def _texts_by_name(table: Table) -> dict[str, str]:
    _refuse_nul(table)
    for key, value in table.values.items():
        if not key or "=" in key or "\0" in key:
            raise table.error(key, "is not a name. Write one without `=`")
        if type(value) not in (str, int):
            raise table.error(key, "must be text in quotes")
    return {key: str(value) for key, value in table.values.items()}


def _repeats(table: Table) -> int | None:
    repeats = table.get("repeats", int)
    if repeats is not None and not 1 <= repeats <= MOST_REPEATS:
        raise table.error("repeats", f"must be from 1 to {MOST_REPEATS:,}")
    return repeats


def _timeout(table: Table) -> int | None:
    if "timeout" not in table:
        return None
    try:
        if limit := parse_time(str(table.values["timeout"])):
            return limit
    except TimeloomError:
        pass
    raise table.error("timeout", 'must be a time above zero with its unit, as in "90s" or "10min"')


def _options(table: Table, tool: Tool, check_record: OptionCheck) -> tuple[str, ...]:
    table.get("options", list)
    options = table.texts("options")
    if options and tool == "none":
        raise table.error("options", "are for a profiler, and this workload has none. Remove them")
    if tool == "record" and options:
        try:
            check_record(options)
        except TimeloomError as error:
            raise table.error("options", f"do not suit `timeloom record`: {error}") from error
    elif options:
        taken = _IGPROF_OUTPUT if tool.startswith("igprof") else _VALGRIND_OUTPUT
        for position, option in enumerate(options):
            if option.partition("=")[0] in taken:
                problem = f"hold {option}, after which the profiler's output could not be read. Remove it"
                raise table.error("options", problem, position)
    return tuple(options)


def _command(table: Table) -> str | tuple[str, ...]:
    words = table.texts("command")
    if "command" in table and not (words and words[0].strip()):
        raise table.error("command", "is empty. Name a program")
    return words[0] if isinstance(table.values.get("command"), str) else tuple(words)


def _workload(table: Table, defaults: Table, check_record: OptionCheck) -> Workload:
    table.only("name", "command", "options", "file", "metric", *_SHARED_KEYS)
    _refuse_nul(table)
    name, command, file = table.require("name", str), _command(table), table.get("file", str)
    if not name.strip():
        raise table.error("name", "is empty. Name the workload")
    measure = table.choice("measure", MEASURES) or ("file" if file else defaults.get("measure", str))
    measure = measure or "record"
    if measure == "file" and not file:
        raise table.error("file", "is missing. Name the file to read")
    if measure != "file" and file is not None:
        raise table.error("file", 'is read only with `measure = "file"`. Remove one of them')
    if not command and not file:
        raise table.error("command", "is missing. Add it, as text for the shell or a list of words")
    if not command and (_repeats(table) or 1) > 1:
        raise table.error("repeats", "needs a command: one file read twice is not two runs. Remove it")
    tool, metric = MEASURES[measure][0], table.get("metric", str)
    folder = table.path.absolute().parent / (table.get("folder", str) or defaults.get("folder", str) or "")
    return Workload(
        name,
        f"{table.path}, line {table.line()}",
        measure,
        tool,
        folder,
        command,
        options=_options(table, tool, check_record),
        file=folder / file if file else None,
        metrics=(metric,) if metric else (),
        repeats=(_repeats(table) or _repeats(defaults) or 1) if command else 1,
        timeout=_timeout(table) or _timeout(defaults),
        environment=_texts_by_name(defaults.table("environment"))
        | _texts_by_name(table.table("environment")),
    )


def read_toml_suite(path: Path, check_record: OptionCheck) -> Suite:
    top = read_toml(path)
    top.only("title", "rules", "labels", "defaults", "workload")
    _refuse_nul(top)
    defaults = top.table("defaults")
    defaults.only(*_SHARED_KEYS)
    _refuse_nul(defaults)
    # A default is checked even if every workload overrides it.
    defaults.choice("measure", MEASURES)
    defaults.get("folder", str)
    _repeats(defaults)
    _timeout(defaults)
    workloads: dict[str, Workload] = {}
    for table in top.tables("workload"):
        workload = _workload(table, defaults, check_record)
        if workloads.setdefault(workload.name, workload) is not workload:
            raise table.error("name", f"repeats {workload.name!r}. Give each workload its own")
    if not workloads:
        raise top.error("workload", "is missing. Begin each workload with [[workload]]")
    if "workload" in (labels := top.table("labels")):
        raise labels.error("workload", "is set to each workload's name. Remove it")
    rules = top.get("rules", str)
    return Suite(
        top.get("title", str) or path.stem,
        list(workloads.values()),
        _texts_by_name(labels),
        path.parent / rules if rules else None,
    )
