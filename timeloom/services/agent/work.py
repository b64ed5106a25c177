"""An agent's work: sampling one of its user's processes at a time, and sending the result."""

import os
import secrets
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from timeloom.formats.base.children import Child, ChildDiedError
from timeloom.formats.base.command_lines import runs_others
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.masking import known_tokens
from timeloom.services.agent.child import Task, run
from timeloom.services.agent.outbox import Outbox
from timeloom.services.agent.processes import Running, checked, processes
from timeloom.services.push.sending import Endpoint, PushError, Rejected, Unavailable, push
from timeloom.web import tokens
from timeloom.web.errors import Refused

SHORTEST_SECONDS = 0.1
_MOST_LISTED = 500
_MOST_REMEMBERED = 100
_BUILD_SECONDS = 600  # A first sample compiles kernels, perhaps on a busy node.
_SHUTDOWN_SECONDS = 20
_LONGEST_PAUSE_SECONDS = 300


@dataclass(slots=True)
class Sample:
    process: Running
    seconds: float
    trace: Path
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    state: str = "sampling"  # Then "failed", "kept" on the node, "sending" or "stored".
    error: str = ""
    url: str = ""
    taken: threading.Event = field(default_factory=threading.Event)

    def described(self) -> dict[str, Any]:
        facts = {name: getattr(self, name) for name in ("id", "state", "seconds", "error", "url")}
        return facts | {"pid": self.process.pid, "name": self.process.name}


class Agent:
    """Its methods may be called from any thread. `owner` is the user whose processes it sees; None is all."""

    def __init__(
        self,
        outbox: Outbox,
        owner: int | None,
        longest: float,
        endpoint: Endpoint | None,
        labels: Mapping[str, str],
        say: Callable[[str], None],
    ) -> None:
        self.outbox, self.owner, self.longest, self.endpoint, self.say = outbox, owner, longest, endpoint, say
        self.closing = threading.Event()
        self.labels = labels
        self._samples: dict[str, Sample] = {}
        self._current: Sample | None = None
        self._child: Child | None = None
        self._lock = threading.Lock()
        self._to_send = threading.Event()
        if endpoint:
            threading.Thread(target=self._keep_sending, args=(endpoint,), daemon=True).start()

    def listing(self, find: str = "") -> dict[str, Any]:
        found = [each for each in processes(self.owner) if find in f"{each.pid} {each.name} {each.command}"]
        return {"processes": list(map(asdict, found[:_MOST_LISTED])), "count": len(found)}

    def ask(self, request: object) -> Sample:
        """Start the sample that a client asks for. These three numbers are all that a client can choose."""
        match request:
            case {"pid": int(pid), "started": int(started), "seconds": int() | float() as seconds, **rest}:
                if not rest and not any(isinstance(value, bool) for value in (pid, started, seconds)):
                    if not SHORTEST_SECONDS <= seconds <= self.longest:
                        limits = f"{SHORTEST_SECONDS:g} to {self.longest:g} seconds"
                        raise Refused(400, f"this agent samples for {limits}. Ask for a time between those.")
                    return self.start(checked(pid, started, self.owner), seconds, "request")
        raise Refused(
            400, "a request has the numbers pid, started and seconds, and no more. Send just those."
        )

    def start(self, process: Running, seconds: float, trigger: str) -> Sample:
        with self._lock:
            if self.closing.is_set():
                raise Refused(503, "the agent is stopping. Start it again.")
            if self._current:
                raise Refused(409, "the agent is taking another sample. Ask again when that has ended.")
            sample = self._current = Sample(process, seconds, self.outbox.name_for(process.name))
            self._samples[sample.id] = sample
            if len(self._samples) > _MOST_REMEMBERED:
                del self._samples[next(iter(self._samples))]
        threading.Thread(target=self._take, args=(sample, trigger), daemon=True).start()
        return sample

    def sample(self, name: str) -> Sample:
        if sample := self._samples.get(name):
            return sample
        raise Refused(404, "the agent knows no such sample. Take a new one.")

    def _record(self, sample: Sample, output: Path) -> None:
        process, hide = sample.process, sorted(known_tokens())
        task = Task(
            process.pid, process.started, self.owner, sample.seconds, output, self.outbox.largest, hide
        )
        # A wrapper that drops root can start us from a path that our own user cannot follow.
        python = sys.executable if os.access(sys.executable, os.X_OK) else "/proc/self/exe"
        child = Child(run, task, executable=python)
        try:
            with self._lock:
                self._child = child
                if self.closing.is_set():
                    child.stop()
            child.wait(sample.seconds + _BUILD_SECONDS)
            child.kill()
            child.receive()
        except ChildDiedError:
            problem = f"the recorder ended with status {child.wait()}. Run `timeloom doctor`."
            raise TimeloomError(problem) from None
        finally:
            with self._lock:
                self._child = None
            child.close()

    def _take(self, sample: Sample, trigger: str) -> None:
        name, state = f"{sample.process.name} ({sample.process.pid})", "failed"
        labels = {**self.labels, "trigger": trigger}
        if not runs_others(sample.process.name):  # Else the server names it after its script.
            labels = {"workload": sample.process.name, **labels}
        try:
            with self.outbox.reserved() as output:
                self._record(sample, output)
                self.outbox.add(output, sample.trace, labels)
            state = "sending" if self.endpoint else "kept"
            self.say(f"sampled {name} into {sample.trace}")
        except (TimeloomError, OSError) as error:
            sample.error = tokens.hidden(str(error))
            self.say(f"warning: no sample of {name}: {sample.error}")
        finally:
            with self._lock:
                self._current = None
                if sample.state == "sampling":  # The sender may have been quicker.
                    sample.state = state
            sample.taken.set()
            self.send_soon()

    def send_soon(self) -> None:
        self._to_send.set()

    def _note(self, trace: Path, state: str, url: str = "", error: str = "") -> None:
        with self._lock:
            for sample in self._samples.values():
                if sample.trace == trace:
                    sample.url, sample.error, sample.state = url, error, state

    def _send_all(self, endpoint: Endpoint, rejected: set[Path]) -> None:
        """The newest goes first, as someone may be waiting for it."""
        while waiting := [trace for trace in self.outbox.traces() if trace not in rejected]:
            trace = waiting[-1]
            try:
                url = push(trace, endpoint, self.outbox.labels(trace), patience=0)
            except PushError as error:
                self._note(trace, "kept", error=str(error))
                if not isinstance(error, Rejected):
                    raise
                rejected.add(trace)
                self.say(f"warning: {trace.name} is kept, and not sent again: {error}")
            else:
                self.outbox.remove(trace)
                self._note(trace, "stored", url)
                self.say(f"pushed {trace.name}: {url}")

    def _keep_sending(self, endpoint: Endpoint) -> None:
        rejected: set[Path] = set()
        pause: float | None = None
        while not self.closing.is_set():
            self._to_send.clear()
            try:
                self._send_all(endpoint, rejected)
                pause = None
            except (PushError, OSError) as error:
                if pause is None:
                    self.say(f"warning: {error} Traces wait in {self.outbox.folder}, and are sent later.")
                pause = min(2 * (pause or 0.5), _LONGEST_PAUSE_SECONDS)
                if isinstance(error, Unavailable):
                    self.closing.wait(min(error.retry_after, _LONGEST_PAUSE_SECONDS))
            self._to_send.wait(pause)

    def close(self) -> None:
        """A sample in progress ends early. It is kept, for the next agent in this folder to send."""
        with self._lock:
            self.closing.set()
            sample = self._current
            if self._child:
                self._child.stop()
        self.send_soon()
        if sample and not sample.taken.wait(_SHUTDOWN_SECONDS) and (child := self._child):
            child.kill()
            sample.taken.wait(_SHUTDOWN_SECONDS)
        self.outbox.close()


def owner_to_serve(any_user: bool) -> int | None:
    if any_user and os.geteuid():
        raise TimeloomError("--any-user needs root. Drop it, or start an agent as each user.")
    return None if any_user else os.geteuid()
