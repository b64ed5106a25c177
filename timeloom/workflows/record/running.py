"""A recording from the claim of its spool to its trace, with what becomes of the spool after a failure."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from timeloom.formats.base.errors import RecordError, TimeloomError
from timeloom.formats.spool.folder import Spool
from timeloom.formats.spool.places import brought_out
from timeloom.workflows.record.claiming import claim_spool
from timeloom.workflows.record.recorder import Recorder


@dataclass(frozen=True, slots=True)
class Recording:
    """A finished recording."""

    path: Path
    exit_status: int  # The program's, or 0 where timeloom started none.
    summary: str
    advice: str = ""  # How to get calls logged, where the program loaded the probe and never called it.
    spooled: int = 0  # The bytes that the probe's events and notes took in the spool.


@contextmanager
def _keeping(spool: Spool) -> Iterator[None]:
    """Once the program has run, a failure must not cost its recording."""
    try:
        yield
    except (TimeloomError, OSError, KeyboardInterrupt) as error:
        with suppress(OSError):
            spool.remove_builds()
        remedy = "The recording is lost, as its spool was removed. Record again."
        if os.path.isfile(spool.header):
            remedy = f"The recording is kept: run `{brought_out(spool).recover_command('-o', 'FILE')}`."
        if isinstance(error, KeyboardInterrupt):
            raise RecordError(f"interrupted before the trace was built. {remedy}", 130) from None
        cause = f"cannot write the trace: {error.strerror or error}." if isinstance(error, OSError) else error
        raise RecordError(f"{cause} {remedy}") from None


def run_recorder(recorder: Recorder, say: Callable[[str], None]) -> Recording:
    """Fill a spool and write its trace."""
    options, recorder.say = recorder.options, say
    name = recorder.command[0] if recorder.command else str(options.cgroup or "all-cpus")
    with recorder.relay, closing(recorder), (spool := claim_spool(options, name, say)).held():
        try:
            status = recorder.run(spool)
        except BaseException as error:
            if recorder.released:
                with _keeping(spool):
                    raise
            recorder.close()
            spool.remove()
            if isinstance(error, OSError):
                raise RecordError(f"cannot start recording: {error}. Run `timeloom doctor`.") from None
            raise
        with _keeping(spool):
            summary = recorder.build(spool, spool.output, say)
        spooled = spool.events.stat().st_size if spool.events.exists() else 0
        recorder.close()  # NFS cannot remove a folder whose files are open.
        spool.remove()
    return Recording(spool.output, status, summary, recorder.advice, spooled)
