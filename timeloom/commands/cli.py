"""The `timeloom` command. Each verb's module is imported only when it is used, to keep start-up short."""

import difflib
import errno
import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence

import click
from click.shell_completion import CompletionItem

from timeloom.commands.streams import STDOUT, guard_streams
from timeloom.formats.base.errors import NO_SPACE, TimeloomError
from timeloom.formats.base.names import printable
from timeloom.formats.base.version import __version__
from timeloom.web.tokens import hidden

VERBS = {
    "demo": "Record a bundled program, print its profile and open the viewer.",
    "instrument": "Run a compiler with the flags that make it log every call.",
    "estimate": "Predict a trace's size and slowdown, and propose a filter.",
    "record": "Sample and log a command and its children into one trace.",
    "snapshot": "Write what a running recording holds now, and let it go on.",
    "profile": "Print a flat or call-path profile.",
    "calls": "Print one function's duration percentiles and slowest calls.",
    "query": "Run SQL over slices, samples, threads and counters.",
    "critical-path": "Print what the run waited for, and what a faster function would gain.",
    "breakdown": "Print each rank's time by kind, and the job's efficiency.",
    "imbalance": "Print how unevenly threads or ranks share each region's work.",
    "waits": "Print the time lost in waiting, where, and for whom.",
    "messages": "Print a rank-by-rank matrix of the bytes sent.",
    "diff": "Compare two runs, or two folders of runs, and fail on a regression.",
    "report": "Write one HTML page of findings that works offline.",
    "catalogue": "Keep runs, and follow a function's cost across releases.",
    "suite": "Run a list of standard workloads and write their reports.",
    "serve": "Serve a team's runs in the browser, and take uploads.",
    "push": "Upload traces to a team server.",
    "agent": "Sample this node's processes on request, or on a schedule.",
    "view": "Show a trace's timeline in the browser.",
    "info": "Say what was recorded, where, and what was lost.",
    "convert": "Import, export, cut or merge traces.",
    "recover": "Build the trace of an interrupted recording.",
    "doctor": "Say what this machine can measure, and how to unlock the rest.",
    "completion": "Print the script that completes these commands in a shell.",
}

# A user's program must find its environment as the user left it.
_STARTS_PROGRAMS = {"demo", "instrument", "estimate", "record", "suite"}


class _Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in VERBS:
            if not ctx.resilient_parsing and (near := difflib.get_close_matches(cmd_name, VERBS, 1)):
                ctx.fail(f"No such command {cmd_name!r}. Did you mean {near[0]}?")
            return None
        module = importlib.import_module(f"timeloom.commands.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        return command

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        """Click's own would import every verb for its description."""
        verbs = [
            CompletionItem(verb, help=text) for verb, text in VERBS.items() if verb.startswith(incomplete)
        ]
        return verbs + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(VERBS.items()))


@click.group(cls=_Verbs, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, message="timeloom %(version)s")
def timeloom() -> None:
    """Record exact calls and counter samples on one clock, and see them as profiles and timelines.

    \b
    Example:
      timeloom record -- ./app
      timeloom view
    """


def _fail(message: str, status: int) -> int:
    click.echo(f"timeloom: {printable(hidden(message))}", err=True)
    return status


def _explained(error: OSError) -> str:
    if error.filename == STDOUT:
        cause = "it is closed" if error.errno == errno.EBADF else error.strerror
        return f"cannot write to {STDOUT}: {cause}. Send it elsewhere."
    if error.errno not in NO_SPACE:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}."
    file = error.filename or f"a temporary file in {os.environ.get('TMPDIR') or '/tmp'}"
    scratch = not error.filename or "/timeloom-" in os.path.dirname(file)
    remedy = "set TMPDIR to" if scratch else "choose"
    return f"cannot write {file}: {error.strerror}. Free some space, or {remedy} another folder."


def run(arguments: Sequence[str]) -> int:
    """Returns the exit status."""
    try:
        status = timeloom.main(arguments, prog_name="timeloom", standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.UsageError as error:
        name = error.ctx.command_path if error.ctx else "timeloom"
        return _fail(f"{' '.join(error.format_message().split())} See `{name} --help`.", error.exit_code)
    except TimeloomError as error:
        return _fail(str(error), error.exit_status)
    except (click.Abort, KeyboardInterrupt):
        return 128 + signal.SIGINT
    except OSError as error:
        if error.errno == errno.EPIPE:
            return 128 + signal.SIGPIPE
        return _fail(_explained(error), 2)
    return status if isinstance(status, int) else 0


def main() -> int:
    guard_streams()
    if _STARTS_PROGRAMS.isdisjoint(sys.argv[1:2]):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy would start a spinning thread on each CPU.
    status = run(sys.argv[1:])
    gc.freeze()  # Else the user waits while Python takes numba apart.
    return status
