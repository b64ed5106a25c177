"""Recording what is already running: a process, a cgroup, or every CPU."""

import select
import time
from collections.abc import Callable
from contextlib import ExitStack

from timeloom.formats.spool.folder import Spool
from timeloom.recorder.machine import tsc_is_usable
from timeloom.recorder.sampling.targets import Process
from timeloom.workflows.record.options import RecordOptions
from timeloom.workflows.record.recorder import Recorder
from timeloom.workflows.record.running import Recording, run_recorder

_POLL_SECONDS = 0.02


class _Attachment(Recorder):
    def __init__(
        self, options: RecordOptions, log_calls: bool, ready: Callable[[str | None], None], stop: int | None
    ) -> None:
        super().__init__(options, log_calls)
        self._ready, self._stop = ready, stop
        if isinstance(self.target, Process):
            self.command = self.target.command

    def _wait(self, origin: int) -> None:
        assert self.target
        poller, duration = select.poll(), self.options.duration
        if self._stop is not None:
            poller.register(self._stop, select.POLLIN)
        deadline = (origin + duration) / 1e9 if duration else float("inf")
        while (
            not self.relay.stops()
            and (left := deadline - time.monotonic()) > 0
            and not self.target.has_ended()
        ):
            if poller.poll(1000 * min(left, _POLL_SECONDS)):
                break

    def run(self, spool: Spool) -> int:
        use_tsc = tsc_is_usable()
        with self.relay, ExitStack() as parts:
            drain = parts.enter_context(self.new_drain(spool, use_tsc)) if self.logs_calls else None
            with self.recording(spool, drain, use_tsc) as header:
                self.released = True
                self._ready(drain.address if drain else None)
                self.follow(spool)
                self._wait(header.origin)
        return 0


def attach(
    options: RecordOptions,
    say: Callable[[str], None] = lambda _: None,
    *,
    log_calls: bool = False,
    ready: Callable[[str | None], None] = lambda _: None,
    stop: int | None = None,
) -> Recording:
    """Record the `pid`, `cgroup` or `all_cpus` of the options, and leave it running.

    With `log_calls` an arena is drained too, for a process that loads the probe by itself. `ready` is called
    once recording has begun, with that arena's address (for TIMELOOM_ARENA) or None. The recording ends with
    its target, its duration, a signal to stop, or when the descriptor `stop` can be read or its
    other end is closed.
    """
    options.check(log_calls)
    return run_recorder(_Attachment(options, log_calls, ready, stop), say)
