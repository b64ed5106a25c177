"""What programs can rely on today, as lines of text. Each line is one promise, so an addition alters none."""

import csv
import inspect
import re
import shutil
import tempfile
from collections import defaultdict
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import get_args, get_origin

import click
from promises.figures import STORED, printed, printed_json

import timeloom
from timeloom.commands import cli

TRACES = STORED / "trace-1"
TOUR, SUMMARY, RANKS = TRACES / "tour.h5", TRACES / "summary.h5", TRACES / "merged.h5"
CATALOGUE = "runs.sqlite"

# Between them, a command's examples must give every key a value.
EXAMPLES = {
    "profile": [[TOUR, "--by", by] for by in ("function", "path", "address", "thread")]
    + [[RANKS, "--by", "process"]],
    "calls": [[TOUR, "worker"], [TOUR, "worker", "--tree"]],
    "query": [[TOUR, "select name from slice"]],
    "critical-path": [[TOUR], [TOUR, "--call", "worker", "--what-if", "spin=50%"]],
    "breakdown": [[TOUR], [RANKS]],
    "imbalance": [[TOUR], [TOUR, "--region", "main"]],
    "waits": [[TOUR, "--kind", "lock", "--kind", "io", "--kind", "condition"], [RANKS]],
    "messages": [[RANKS]],
    "diff": [[SUMMARY, TOUR, "--by", "path", "--fail-above", "1000%"]],
    "estimate": [[TOUR, "--budget", "10MB"]],
    "info": [[TOUR], [RANKS]],
    "doctor": [[]],
    "catalogue list": [[CATALOGUE]],
    "catalogue history": [[CATALOGUE, "fib", "--metric", "time"]],
}
# For timeloom's own reports. The manual shows none of them, so they are no promise.
_INTERNAL = {
    f"Profile.{name}"
    for name in ["by", "columns", "each_record", "facts", "row_count", "rows[].key", "rows[].region"]
}
_MAPS = {"what_if", "settings", "notices", "events", "labels"}  # Their keys are data.


def _function(name, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    needed = [each for each in parameters if each.default is each.empty and each.kind != each.VAR_KEYWORD]
    yield f"{name}({', '.join(each.name for each in needed)})"
    for place, each in enumerate(parameters, 1):
        if each.default is not each.empty:
            yield f"{name} takes {each.name}={each.default!r}"
        if each.kind == each.VAR_KEYWORD:
            yield f"{name} takes any keyword"
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            yield f"{name} takes {each.name} as argument {place}"


def _attributes(name, kind):
    if get_args(kind):
        yield from _attributes(name + "[]" * (get_origin(kind) is list), get_args(kind)[0])
    elif isinstance(kind, type) and kind.__module__.startswith("timeloom"):
        types = {each.name: each.type for each in fields(kind)} if is_dataclass(kind) else {}
        for member in {*vars(kind), *inspect.get_annotations(kind)}:
            if member in ("__enter__", "__call__"):
                yield f"{name}.{member}"
            elif f"{name}.{member}" in _INTERNAL:
                continue
            elif inspect.isfunction(value := getattr(kind, member, None)) and not member.startswith("_"):
                yield from _function(f"{name}.{member}", value)
            elif not member.startswith("_"):
                yield f"{name}.{member}"
                yield from _attributes(f"{name}.{member}", types.get(member))


def api():
    for name in timeloom.__all__:
        value = getattr(timeloom, name)
        if inspect.isfunction(value):
            yield from _function(name, value)
        elif not isinstance(value, type) or issubclass(value, Exception):
            yield name
        else:
            yield from [name] if is_dataclass(value) else _function(name, value)
            yield from _attributes(name, value)


def every_command(command=cli.timeloom, name="timeloom"):
    yield name, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for verb in command.list_commands(context):
            yield from every_command(command.get_command(context, verb), f"{name} {verb}")


def _parameter(spelling, parameter):
    for choice in getattr(parameter.type, "choices", ()):
        yield f"{spelling} {choice}" + " (the default)" * (choice == parameter.default)
    if parameter.multiple or parameter.nargs < 0:
        yield f"{spelling} repeats"


def commands():
    for name, command in every_command():
        arguments = [each for each in command.params if isinstance(each, click.Argument)]
        options = [each for each in command.params if isinstance(each, click.Option) and not each.hidden]
        needed = sorted(max(each.opts, key=len) for each in options if each.required)
        yield " ".join([name, "needs", *needed, f"{sum(each.required for each in arguments)} arguments"])
        for place, argument in enumerate(arguments, 1):
            yield f"{name} argument {place}"
            yield from _parameter(f"{name} argument {place}", argument)
        for option in options:
            for spelling in option.opts + option.secondary_opts:
                yield f"{name} {spelling}" + ("" if option.is_flag else " VALUE")
            yield from _parameter(f"{name} {max(option.opts, key=len)}", option)


def keys(value, path=""):
    """The path of each key, such as `rows[].name`."""
    if isinstance(value, list):
        for item in value:
            yield from keys(item, f"{path}[]")
    elif isinstance(value, dict) and path.rpartition(".")[2] not in _MAPS:
        for key, item in value.items():
            yield (inner := f"{path}.{key}".lstrip("."))
            yield from keys(item, inner)


def _outputs(style, output):
    """Of the examples of each command that has the format. A command that has none is an error."""
    with tempfile.TemporaryDirectory() as folder:
        catalogue = shutil.copy(STORED / "catalogue-1" / CATALOGUE, folder)  # A newer release migrates it.
        for name, command in every_command():
            if any("--format" in each.opts and style in each.type.choices for each in command.params):
                for words in EXAMPLES[name := name.removeprefix("timeloom ")]:
                    if style == "csv" and "--tree" in words:
                        continue
                    yield name, output(*name.split(), *(catalogue if w == CATALOGUE else w for w in words))


def json_keys():
    for name, value in _outputs("json", printed_json):
        yield from {f"{name}: {key}" for key in keys(value)}


def csv_columns():
    """A column's place is a promise too, for `cut` and spreadsheets."""
    headers = defaultdict(list)
    for name, text in _outputs("csv", lambda *words: printed(*words, "--format", "csv")):
        if (header := next(csv.reader(text.splitlines()))) not in headers[name]:
            headers[name].append(header)
    for name, forms in headers.items():
        for form, header in enumerate(forms, 1):
            yield from (f"{name}: form {form}, column {n:2}: {column}" for n, column in enumerate(header, 1))


def header():
    """Programs are built with copies of the header, so its way into the probe is a promise as well."""
    text = Path(timeloom.get_include(), "timeloom.h").read_text()
    yield from re.findall(r"(?m)^TIMELOOM_INLINE_ (\w+ timeloom_\w*[a-z]\(.*?\))", text)
    yield from re.findall(r"#define (TIMELOOM_\w*[A-Z]\(.*?\))", text)
    yield from re.findall(r"defined\((TIMELOOM_\w+)\)", text)
    yield from (f"probe: {each}" for each in re.findall(r'dlsym\(0, "(\w+)"', text))
    yield from (f"probe: {each}" for each in re.findall(r"(?m)^typedef (.*);", text))
    actions = re.search(r"enum \{(.*?)\}", text, re.DOTALL)[1].split(",")
    yield from (f"probe: action {number} is {action.strip()}" for number, action in enumerate(actions))
