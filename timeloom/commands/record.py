"""`timeloom record`."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from timeloom.commands.options import FOLDER, PATH, PROGRAM, SHARE, SIZE, TIME, Whole, filter_options
from timeloom.commands.printing import narrating, say
from timeloom.commands.progress import working
from timeloom.commands.push_options import patience_option, push_options
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.filters import load_filter
from timeloom.recorder.sampling.events import cache_names, hardware_names, software_names
from timeloom.recorder.signals import outlive_signals
from timeloom.workflows.record.batch import record_rank, run_unless_among
from timeloom.workflows.record.command import RecordOptions, record
from timeloom.workflows.record.options import MOST_TRIGGERS, TRIGGER_PAUSE
from timeloom.workflows.record.repeat import record_repeated
from timeloom.workflows.record.user import become

_POSITIVE = Whole(1)
ONLY_PARSING = object()  # As a context's `obj`: the options are checked, and nothing will run.


def _become(context: click.Context, _: click.Parameter, name: str | None) -> None:
    if name is not None and not context.resilient_parsing and context.obj is not ONLY_PARSING:
        become(name)


def _events(context: click.Context, parameter: click.Parameter, partial: str) -> list[str]:
    earlier, comma, last = partial.rpartition(",")
    names = [*hardware_names(), *software_names(), *cache_names()]
    return [earlier + comma + name for name in names if name.startswith(last)]


def _fraction(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    kind: Any = SHARE if text and "%" in text else click.FLOAT
    return None if text is None else float(kind.convert(text, parameter, context))


@click.command("record", context_settings={"allow_interspersed_args": False})
@click.option(
    "-o", "--output", type=PATH, metavar="FILE",
    help="The trace to write. [default: PROGRAM-DATE-TIME.h5]",
)  # fmt: skip
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@click.option(
    "--repeat", type=_POSITIVE, metavar="N",
    help="Record N runs, for `timeloom diff`. -o then names a folder.",
)  # fmt: skip
@click.option(
    "-e", "--event", "events", multiple=True, metavar="EVENT[,EVENT...]", shell_complete=_events,
    help="Events, as perf spells them. The first triggers samples; the others are read at each sample.",
)  # fmt: skip
@click.option(
    "-F", "--frequency", type=_POSITIVE, metavar="HZ", help="Samples a second. [default: about 1000]"
)
@click.option("-c", "--period", type=_POSITIVE, metavar="PERIOD", help="Sample once in this many events.")
@click.option("--no-sample", "sample", flag_value=False, default=True, help="Only log calls.")
@click.option("--no-instrument", "instrument", flag_value=False, default=True, help="Only take samples.")
@click.option("--no-throttle", "throttle", flag_value=False, default=True, help="Log even tiny, hot calls.")
@click.option(
    "--no-openmp", "openmp", flag_value=False, default=True, help="Log no OpenMP; MPI is still logged."
)
@click.option(
    "--no-python-stacks", "python_stacks", flag_value=False, default=True,
    help="Sample Python's interpreter as the native program that it is.",
)  # fmt: skip
@filter_options
@click.option("--summarize", is_flag=True, help="Keep only counts and times for each call path: no timeline.")
@click.option(
    "--max-size", type=SIZE,
    help="Never have more than this on disk. At the cap, calls are only counted; with --last, the oldest go.",
)  # fmt: skip
@click.option("--last", type=TIME, help="Keep only this much of the end of the run, however long it is.")
@click.option(
    "--trigger", "triggers", multiple=True, metavar="'NAME>TIME'",
    help="With --last: write a numbered trace when a call takes longer, as in 'handle>50ms'; repeatable.",
)  # fmt: skip
@click.option(
    "--max-triggers", type=_POSITIVE, default=MOST_TRIGGERS, show_default=True, metavar="N",
    help="Write no more such traces than this.",
)  # fmt: skip
@click.option(
    "--trigger-pause", type=TIME, default=TRIGGER_PAUSE,
    help="After such a call, ignore others for this long. [default: 1s]",
)  # fmt: skip
@click.option("--c-calls", is_flag=True, help="Also log Python's calls into C functions.")
@click.option("--locks", is_flag=True, help="Log waits for mutexes, read-write locks and conditions.")
@click.option("--io", is_flag=True, help="Log I/O and sleeps that block.")
@click.option("--heap", is_flag=True, help="Sum the heap's allocations by call stack.")
@click.option(
    "--probe", "probes", multiple=True, metavar="SYMBOL",
    help="Log these functions of an unmodified binary, as in '*' or 'libz:deflate*'; repeatable.",
)  # fmt: skip
@click.option(
    "--args", multiple=True, metavar="PATTERN",
    help="Also log the arguments and results of these functions, as in 'handle*'; repeatable.",
)  # fmt: skip
@click.option("--wait-children", is_flag=True, help="Go on until the program's children have ended too.")
@click.option("--pid", type=_POSITIVE, metavar="PID", help="Sample a running process, and leave it running.")
@click.option(
    "--cgroup", type=FOLDER, metavar="PATH",
    help="Sample every process of a cgroup, such as a batch job. Needs root.",
)  # fmt: skip
@click.option("--all-cpus", is_flag=True, help="Sample everything that runs on this machine. Needs root.")
@click.option("--duration", type=TIME, help="Stop recording after this long. The program runs on.")
@click.option(
    "--no-aslr", "aslr", flag_value=False, default=True, help="Use the same addresses in every run."
)
@click.option("--pin", metavar="CPUS", help="Run the program only on these CPUs, as in 2 or 0-3,8.")
@click.option(
    "--session-dir", type=FOLDER, metavar="DIR",
    help="Under mpirun or srun: write one trace for each rank into this shared folder.",
)  # fmt: skip
@click.option(
    "--fraction", callback=_fraction, metavar="SHARE",
    help="Record only this share of jobs, such as 5% or 0.05, and run the rest untouched.",
)  # fmt: skip
@click.option(
    # Eager, so that root looks at none of the paths in the other options.
    "--user", metavar="NAME", is_eager=True, expose_value=False, callback=_become,
    help="As root: run the command, and write its trace, as this user.",
)  # fmt: skip
@push_options
@patience_option
@click.argument("command", nargs=-1, type=PROGRAM, metavar="-- COMMAND [ARG]...")
def command(
    filter_file: Path | None, exclude: tuple[str, ...], include: tuple[str, ...], **options: Any
) -> int:
    """Sample a command and log its calls, with all its threads and children, into one trace.

    Any program can be sampled. Calls are logged with --probe, or after `timeloom instrument`.
    The exit status is the program's. With --pid, --cgroup or --all-cpus, no command is needed.

    \b
    Examples:
      timeloom record -- ./app input.txt
      timeloom record --probe '*' --probe 'libz:*' -- ./app
      timeloom record -o run.h5 -e cycles,cache-misses --locks -- ./server
      timeloom record -- python3 script.py
      timeloom record --last 10s --trigger 'handle>50ms' --args handle -- ./service
      timeloom record --pid 4242 --duration 10s
    """
    delivery = options.pop("delivery")
    repeat, session_dir, fraction = map(options.pop, ("repeat", "session_dir", "fraction"))
    if repeat and (session_dir or fraction is not None):
        raise TimeloomError("--session-dir and --fraction run a job once. Drop --repeat.")
    if options["triggers"] and (repeat or session_dir):
        raise TimeloomError(
            "--trigger's traces would pass for runs or ranks. Drop --repeat or --session-dir."
        )
    if fraction is not None:
        run_unless_among(fraction, options["command"], say)
    asked = RecordOptions(**options, rules=load_filter(filter_file, exclude, include), progress=working)
    outlive_signals()
    if session_dir:
        recording = record_rank(asked, session_dir, say)
    elif repeat:
        recording = record_repeated(asked, repeat, say)
    else:
        with narrating() as narrate:
            recording = record(asked, narrate)
    with suppress(OSError):  # A terminal that has gone must not change the exit status.
        if recording.advice:
            say(f"the program has no instrumented functions, so no calls were logged. {recording.advice}")
        if recording.summary:
            click.echo(recording.summary, err=True)
    if delivery:
        delivery.after_recording(recording.path, bool(recording.summary), say)
    return recording.exit_status
