"""`timeloom suite`."""

import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from timeloom.commands import record
from timeloom.commands.options import FOLDER, PATH, SHARE, parse_labels, rules_option
from timeloom.commands.printing import print_lines, say
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.names import printable

_NOT_FOR_WORKLOADS = ("output", "repeat", "pid", "cgroup", "session_dir", "user")


def check_record_options(options: Sequence[str]) -> None:
    try:
        context = record.command.make_context(
            "record", list(options), help_option_names=[], obj=record.ONLY_PARSING
        )
    except click.UsageError as error:
        raise TimeloomError(" ".join(error.format_message().split())) from error
    if words := context.params["command"]:
        raise TimeloomError(f"{words[0]!r} is not an option. Write each word as a text of its own.")
    for parameter in record.command.params:
        given = context.get_parameter_source(parameter.name or "") == click.core.ParameterSource.COMMANDLINE
        if given and parameter.name in _NOT_FOR_WORKLOADS:
            raise TimeloomError(f"the suite decides what {parameter.opts[-1]} would. Remove it.")


def _labels(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    labels = parse_labels(map(printable, texts))
    if not all(labels.values()):
        raise click.BadParameter("a label has no value. Write it as in version=1.4.")
    if "workload" in labels:
        raise click.BadParameter("`workload` is set to each workload's name. Choose another key.")
    return labels


def _leave(number: int, frame: object) -> None:
    raise SystemExit(128 + number)


@click.command("suite")
@click.argument("file", type=PATH, metavar="SUITE")
@click.option(
    "-o", "--output", type=FOLDER, required=True, metavar="DIR", help="The folder to write or resume."
)
@click.option("--base", type=FOLDER, metavar="DIR", help="Compare with the suite that wrote this folder.")
@click.option(
    "--base-suite", type=PATH, metavar="SUITE",
    help="Also run this suite, into the --base folder, with the two taking turns.",
)  # fmt: skip
@click.option(
    "--fail-above",
    type=SHARE,
    metavar="PERCENT",
    help="Exit with 1 on a significant rise above this, as in 10%.",
)
@click.option(
    "--label", "labels", multiple=True, metavar="KEY=VALUE", callback=_labels,
    help="Label the runs, as in version=1.4; repeatable.",
)  # fmt: skip
@click.option("--catalogue", type=PATH, metavar="FILE", help="Add the runs here. [default: in DIR]")
@rules_option
@click.option("--skip-missing", is_flag=True, help="Run the other workloads if a profiler is missing.")
@click.option("--force", is_flag=True, help="Run everything again, in place of resuming.")
def command(file: Path, base_suite: Path | None, **options: Any) -> int:
    """Run a list of standard workloads, and write their reports with an index page.

    SUITE is a TOML file, or a list of `command @@@ profiler @@@ label`. The same command again resumes.
    The exit status is 2 if a workload failed, or else 1 if one regressed.

    \b
    Example:
      timeloom suite candles.toml -o results/1.5 --base results/1.4 --fail-above 10%
    """
    from timeloom.services.catalogue.suite_history import SuiteHistory
    from timeloom.workflows.suite.index import summary_lines
    from timeloom.workflows.suite.options import SuiteOptions
    from timeloom.workflows.suite.reading import read_suite
    from timeloom.workflows.suite.run_suite import run_suite

    suite = read_suite(file, check_record_options)
    base = read_suite(base_suite, check_record_options) if base_suite else None
    chosen = SuiteOptions(base_suite=base, **options)
    # Workloads are in groups of their own, which get none of our signals, so we must live to end them.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _leave)
    outcomes = run_suite(suite, chosen, SuiteHistory, say)
    print_lines(summary_lines(chosen.output, outcomes))
    statuses = {outcome.status for outcome in outcomes}
    return 2 if "failed" in statuses else int("regressed" in statuses)
