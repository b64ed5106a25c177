"""Recording a command several times into a folder, which `diff` takes as one side."""

import os
import re
import resource
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from timeloom.formats.base.errors import RecordError, TimeloomError
from timeloom.formats.base.outputs import unique_path
from timeloom.formats.base.units import counted
from timeloom.formats.spool.folder import Spool
from timeloom.recorder.signals import Relay
from timeloom.workflows.record.claiming import stem_for
from timeloom.workflows.record.command import Launch, Recording, RecordOptions
from timeloom.workflows.record.keeping import Kept
from timeloom.workflows.record.running import run_recorder

_RUN = re.compile(r"run-\d+\.h5(\.failed)?")


class _Undisturbed(Launch):
    def follow(self, spool: Spool) -> None:
        """Building the trace while the program runs would add noise, and a process's start to each run."""


def record_run(options: RecordOptions, say: Callable[[str], None], relay: Relay | None = None) -> Recording:
    """One run of a series. Its trace is built in this process, once the program has ended."""
    options.check(options.instrument)
    return run_recorder(_Undisturbed(options, relay), say)


def _earlier_runs(folder: Path, force: bool) -> list[Path]:
    """What --force replaces. Runs of two builds in one folder would pass for noise."""
    if not folder.is_dir():
        if os.path.lexists(folder):
            raise TimeloomError(f"{folder} is a file, and with --repeat -o names a folder. Choose another.")
        if not folder.parent.is_dir():
            raise TimeloomError(f"the folder {folder.parent} does not exist. Create it first.")
        return []
    runs = [entry for entry in folder.iterdir() if _RUN.fullmatch(entry.name)]
    for other in set(folder.glob("*.h5")).difference(runs):
        raise TimeloomError(f"{other} would count as one of the runs. Move it, or choose another folder.")
    if runs and not force:
        raise TimeloomError(f"{folder} holds runs. Choose another folder, or pass --force to replace them.")
    return runs


def record_repeated(options: RecordOptions, times: int, say: Callable[[str], None]) -> Recording:
    """`options.output` is the folder. The first run that fails or is interrupted ends the series.

    That run is kept under a name that comparisons pass over, and its exit status is the result's.
    """
    if not options.command:
        raise TimeloomError("--repeat needs a command to run again. Name one after `--`.")
    replace(options, output=None).check(options.instrument)
    folder = options.output or unique_path(stem_for(options.command[0], "runs"), "")
    earlier, made = _earlier_runs(folder, options.force), not folder.is_dir()
    folder.mkdir(exist_ok=True)
    try:
        with Relay() as relay, closing(Kept()) as finished:
            for number in range(1, times + 1):
                output = folder / f"run-{number:0{max(2, len(str(times)))}}.h5"
                say(f"run {number} of {times}")
                last = record_run(replace(options, output=output), say, relay)
                finished.restore()
                if len(finished) < resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2:
                    finished.add(output)
                while earlier:  # Only now, so that a mistyped command costs nothing.
                    if (old := earlier.pop()) != output:
                        old.unlink(missing_ok=True)
                interruption = next(iter(relay.stops()), 0)  # The program may well have answered it with 0.
                if status := last.exit_status or (interruption and 128 + interruption):
                    kept = output.replace(output.with_name(f"{output.name}.failed"))
                    what = "was interrupted" if interruption else f"ended with status {status}"
                    summary = (
                        f"Stopped, as run {number} of {times} {what}. {folder} holds "
                        f"{counted(number - 1, 'whole run')}; {kept.name} is left out of comparisons."
                    )
                    return replace(last, path=folder, exit_status=status, summary=summary)
    except KeyboardInterrupt:
        raise RecordError(f"interrupted. The runs that were finished are in {folder}.", 130) from None
    finally:
        if made:
            with suppress(OSError):
                folder.rmdir()  # Only if it is empty.
    runs = sum(bool(_RUN.fullmatch(name)) for name in os.listdir(folder))
    summary = f"{last.summary}\nWrote {counted(runs, 'run')} to {folder}. Compare them with `timeloom diff`."
    return replace(last, path=folder, summary=summary)
