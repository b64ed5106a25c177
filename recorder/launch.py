"""Starting a program as a shell would have, and waiting for it and for its children."""

import ctypes
import errno
import os
import re
import shutil
import signal
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NoReturn, Self

from timeloom.formats.base.errors import RecordError, TimeloomError
from timeloom.recorder.machine import living_processes
from timeloom.recorder.signals import Relay

_PR_SET_CHILD_SUBREAPER = 36
_ADDR_NO_RANDOMIZE, _ASK_PERSONALITY = 0x40000, 0xFFFFFFFF
_POLL_SECONDS = 0.01


def original_environment() -> dict[str, str]:
    """Our environment, without the LC_CTYPE that Python sets for itself in the C locale."""
    environment = dict(os.environ)
    with suppress(OSError):
        if environment.get("LC_CTYPE") in ("C.UTF-8", "C.utf8", "UTF-8"):
            entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
            del environment["LC_CTYPE"]
            environment.update(
                entry.partition("=")[::2] for entry in entries if entry.startswith("LC_CTYPE=")
            )
    return environment


def replace_process(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Exec, with the signals that Python ignores for itself back at their defaults."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if not command[0]:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    os.execvpe(command[0], list(command), environment)


def cannot_run(program: str, error: int) -> RecordError:
    """Why an exec failed, with a shell's exit status."""
    status = 127 if error == errno.ENOENT else 126
    if error == errno.ENOENT and shutil.which(program):
        problem = "its interpreter is missing. Check its #! line, or what `ldd` says of it"
    elif error == errno.ENOENT and os.path.isfile(program):
        problem = f"it is not on PATH. Type ./{program} for the file in this folder"
    elif error == errno.ENOENT:
        problem = "command not found. Check its name and PATH"
    elif os.path.isdir(program):
        problem = "it is a folder. Name a program"
    elif error == errno.ENOEXEC:
        problem = "it is no program for this machine. If it is a script, give it a #! line"
    else:
        problem = f"{os.strerror(error)}. Check that it is a program that you may execute"
    return RecordError(f"cannot run {program or repr(program)}: {problem}.", status)


def refuse_after_stop(relay: Relay) -> None:
    for number in relay.stops():
        raise RecordError(f"{signal.Signals(number).name} came before the program had started.", 128 + number)


def _children() -> dict[int, str]:
    """The names of our living children, by process id."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return {}
    return {pid: name for pid, parent, name in living_processes() if parent == os.getpid()}


def _adopt_orphans(adopt: bool) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (adopt, 0, 0, 0)))


def cpus_to_pin(text: str) -> set[int]:
    """`0-2,5` as {0, 1, 2, 5}."""
    cpus: set[int] = set()
    for part in text.split(","):
        bounds = re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", part.strip())
        if not bounds or not (span := range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1)):
            raise TimeloomError(f"{text!r} is no list of CPUs. Give --pin one such as 2 or 0-3,8.")
        cpus.update(span)
    return cpus


def _pin(pid: int, cpus: set[int]) -> None:
    """The kernel drops the CPUs that it cannot give, and fails only if that leaves none."""
    try:
        os.sched_setaffinity(pid, cpus)
        refused = cpus - os.sched_getaffinity(pid)
    except OSError:
        refused = cpus
    if refused:
        allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))))
        raise TimeloomError(f"the program cannot run on CPU {min(refused)}. Give --pin some of {allowed}.")


@contextmanager
def _fixed_addresses() -> Iterator[None]:
    """For the processes that are forked meanwhile."""
    personality = ctypes.CDLL(None).personality
    before = personality(ctypes.c_ulong(_ASK_PERSONALITY))
    if before < 0 or personality(ctypes.c_ulong(before | _ADDR_NO_RANDOMIZE)) < 0:
        raise RecordError(
            "a security policy forbids turning off address randomisation. Allow the personality call in the"
            " container's seccomp profile, or drop --no-aslr."
        )
    try:
        yield
    finally:
        personality(ctypes.c_ulong(before))


class Program:
    """A forked process that execs its command when released, so that perf events can be opened first.

    While it is open, this process adopts orphans, reaps every child that ends, and passes signals on.
    `relay` must be open.
    """

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        relay: Relay,
        aslr: bool = True,
        cpus: set[int] | None = None,
    ) -> None:
        self._command, self._environment, self._relay = command, environment, relay
        self._aslr, self._cpus = aslr, cpus
        self._status: int | None = None
        self._released = False
        self._stops = 0  # How many signals to stop had come by its end.
        self._undo = ExitStack()
        # Children that are not the program's, such as a shell's `2> >(tee log)`.
        self.strangers = set(_children())

    def __enter__(self) -> Self:
        gate_read, gate_write = os.pipe()
        failure_read, failure_write = os.pipe()
        with (
            open(gate_read, "rb", buffering=0) as gate,
            open(failure_write, "wb", buffering=0) as failure,
            nullcontext() if self._aslr else _fixed_addresses(),
            ExitStack() as undo,
        ):
            self._gate = undo.enter_context(open(gate_write, "wb", buffering=0))
            self._failure = undo.enter_context(open(failure_read, "rb", buffering=0))
            _adopt_orphans(True)
            undo.callback(_adopt_orphans, False)
            self.pid = os.fork()
            if not self.pid:
                try:
                    self._gate.close()
                    for number in signal.valid_signals():  # Our handlers would swallow what is meant for it.
                        if callable(signal.getsignal(number)):
                            signal.signal(number, signal.SIG_DFL)
                    if gate.read(1):
                        signal.pthread_sigmask(signal.SIG_SETMASK, self._relay.program_mask)
                        replace_process(self._command, self._environment)
                except OSError as error:
                    failure.write(b"%d" % (error.errno or errno.EINVAL))
                finally:
                    os._exit(125)
            on_main = threading.current_thread() is threading.main_thread()
            # The kernel would discard the exit status.
            if on_main and signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:
                undo.callback(signal.signal, signal.SIGCHLD, signal.signal(signal.SIGCHLD, signal.SIG_DFL))
            self.strangers.add(undo.enter_context(self._relay.passing_to(self.pid, self._command)))
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()
        if not self._released:
            with suppress(ChildProcessError):
                os.waitpid(self.pid, 0)

    def release(self) -> None:
        """Let it exec."""
        if self._cpus:
            _pin(self.pid, self._cpus)
        refuse_after_stop(self._relay)
        with suppress(BrokenPipeError):  # It has been killed, as `wait` will tell.
            self._gate.write(b"!")
        if error := self._failure.read():
            raise cannot_run(self._command[0], int(error))
        self._released = True

    def _reap(self, flags: int = 0) -> bool:
        if not (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT | flags)):
            return False
        if ended.si_pid == self.pid:
            self._relay.program_ended()
            self._stops = len(self._relay.stops())
            self._status = ended.si_status + (0 if ended.si_code == os.CLD_EXITED else 128)
        with suppress(ChildProcessError):  # The thread that started a helper waits for it too.
            os.waitpid(ended.si_pid, 0)
        return True

    def wait(self) -> int:
        """Its exit status, as a shell gives it."""
        while self._status is None:
            self._reap()
        return self._status

    def outlasts(self, seconds: float, or_children: bool) -> bool:
        """Waits for its end, and perhaps its children's, but no longer than this. True if it runs on."""
        deadline = time.monotonic() + seconds
        with suppress(ChildProcessError):
            while self._status is None or (or_children and self._awaits_survivors()):
                if (left := deadline - time.monotonic()) <= 0:
                    return self._status is None
                if not self._reap(os.WNOHANG):
                    time.sleep(min(left, _POLL_SECONDS * (1 if self._status is None else 10)))
                while self._reap(os.WNOHANG):
                    pass
        return False

    def _awaits_survivors(self) -> bool:
        """Until a signal asks us to stop. The second look finds a child that came during the first."""
        return len(self._relay.stops()) == self._stops and bool(self.survivors() or self.survivors())

    def survivors(self) -> dict[int, str]:
        """The names of the processes that it has left behind, by process id."""
        return {pid: name for pid, name in _children().items() if pid not in self.strangers}
