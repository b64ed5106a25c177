"""Outliving the signals that are meant for the program, and seeing that it gets each of them once."""

import atexit
import ctypes
import os
import select
import signal
import struct
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple, NoReturn, Self

from timeloom.formats.base.processes import read_stat

STOPS = frozenset({signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGXCPU})

_SUSPENDS = frozenset({signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU})
# A handler that returns from a real one of these would run for ever.
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP, signal.SIGSYS}
_PASSED = frozenset(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD})
_HELD = _PASSED - _SUSPENDS

_PR_SET_NAME = 15
_WITNESS = b"signal-witness"
_SI_USER, _SI_QUEUE, _SI_KERNEL = 0, -1, 0x80
_SIGNALFD_SIGINFO = struct.Struct("I4xiI32xQ72x")
_ANSWER_SECONDS, _POLL_SECONDS = 2.0, 0.02

_libc = ctypes.CDLL(None, use_errno=True)


class _Signal(NamedTuple):
    number: int
    code: int = _SI_USER
    sender: int = 0
    value: int = 0  # That of sigqueue.


def _signal_file(numbers: Collection[int]) -> int:
    mask = ctypes.create_string_buffer(128)
    for number in numbers:
        _libc.sigaddset(mask, number)
    descriptor: int = _libc.signalfd(-1, mask, os.O_NONBLOCK | os.O_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def _all_of(descriptor: int) -> bytes:
    data = b""
    with suppress(BlockingIOError):
        while True:
            data += os.read(descriptor, 1 << 16)
    return data


def _pending(signal_file: int) -> list[_Signal]:
    return list(map(_Signal._make, _SIGNALFD_SIGINFO.iter_unpack(_all_of(signal_file))))


def _rename(command: Sequence[str]) -> None:
    """So that `pkill -f` finds the witness where it finds the program, and not where it finds timeloom."""
    _libc.prctl(_PR_SET_NAME, _WITNESS, *map(ctypes.c_ulong, (0, 0, 0)))
    with suppress(OSError, ValueError):
        area = read_stat("self").arguments
        title = b"\0".join([_WITNESS, *map(os.fsencode, command)])
        ctypes.memmove(area.start, title.ljust(len(area), b"\0"), max(0, len(area) - 1))


def _witness(questions: int, answers: int, signal_file: int, command: Sequence[str]) -> NoReturn:
    """Answers each question with the signals that it has had since the last. It ends with the recorder."""
    try:
        for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {questions, answers, signal_file}:
            with suppress(OSError):
                os.close(descriptor)
        _rename(command)
        os.set_blocking(answers, True)
        while os.read(questions, 1 << 16):
            os.write(answers, bytes([0, *(each.number for each in _pending(signal_file))]))
    finally:
        os._exit(0)


def _ignore(*_: object) -> None:
    """Unlike SIG_IGN, a program does not inherit it."""


def outlive_signals() -> None:
    """For the rest of its life, no signal ends this process but those of STOPS."""
    for number in _HELD - STOPS - _FAULTS:
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _ignore)
    atexit.register(signal.pthread_sigmask, signal.SIG_BLOCK, _HELD)  # Python drops its handlers as it ends.


class Relay:
    """While it is open, no signal ends this process. It can be opened again inside itself.

    Terminals and launchers signal a whole process group or cgroup, and many programs take a second SIGTERM as
    an order to skip their checkpoint. A process cannot tell whether others got its signal too, so an idle
    child stands beside the program as a witness. It has `spread` seconds to get the signal, since some
    senders go from process to process.
    """

    def __init__(self, spread: float = 0.05) -> None:
        self._spread = spread
        self._stops: list[int] = []
        self._lock = threading.RLock()
        self._depth = 0
        self._program = self._suspension = 0
        self._waiting: list[tuple[float, _Signal]] = []  # Each with the time at which it is passed on.
        self._sightings = Counter[int]()  # The witness's signals that have yet to come here.

    def __enter__(self) -> Self:
        if not self._depth:
            with ExitStack() as undo:
                self._open(undo)
                self._undo = undo.pop_all()
        self._depth += 1
        return self

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._undo.close()

    def _open(self, undo: ExitStack) -> None:
        """Later threads inherit the mask. A signal that goes to an earlier one is told through the pipe."""
        self._file = _signal_file(_PASSED)
        undo.callback(os.close, self._file)
        self._strays, self._bell = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        undo.callback(os.close, self._strays)
        undo.callback(os.close, self._bell)
        self._ignored = {number for number in _HELD if signal.getsignal(number) == signal.SIG_IGN}
        self._on_main = threading.current_thread() is threading.main_thread()
        self.program_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _HELD)
        undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, self.program_mask)
        undo.callback(self._listen)
        if self._on_main:
            undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(self._bell, warn_on_full_buffer=False))
            for number in _HELD - _FAULTS - self._ignored:
                if signal.getsignal(number) is not None:  # Else it is a library's, and cannot be put back.
                    undo.callback(signal.signal, number, signal.signal(number, _ignore))

    def stops(self) -> list[int]:
        """The signals of STOPS that have come so far."""
        if self._depth:
            self._listen()
        return list(self._stops)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """A new Ctrl-C raises KeyboardInterrupt."""
        with ExitStack() as undo:
            self._listen()
            if self._on_main and signal.SIGINT not in self._ignored:
                undo.callback(signal.signal, signal.SIGINT, _ignore)
                signal.signal(signal.SIGINT, signal.default_int_handler)
                undo.callback(signal.pthread_sigmask, signal.SIG_BLOCK, [signal.SIGINT])
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
            yield

    @contextmanager
    def passing_to(self, program: int, command: Sequence[str]) -> Iterator[int]:
        """Gives the witness's process id. `program` is a child of ours."""
        with ExitStack() as undo:
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SUSPENDS)
            undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
            self._listen()
            with ExitStack() as theirs:
                questions, self._questions = os.pipe()
                theirs.callback(os.close, questions)
                undo.callback(os.close, self._questions)
                self._answers, answers = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
                undo.callback(os.close, self._answers)
                undo.callback(os.close, answers)
                if not (witness := os.fork()):
                    _witness(questions, answers, self._file, command)
            undo.callback(_dismiss, witness)
            self._program = program
            self._sightings.clear()
            thread = threading.Thread(target=self._relay, name="signals")
            thread.start()
            undo.callback(thread.join)
            undo.callback(self.program_ended)
            yield witness

    def program_ended(self) -> None:
        """Nothing more is passed on. Call it before the program's id is free for another process."""
        with self._lock:
            self._program = self._suspension = 0
            self._waiting.clear()
        with suppress(BlockingIOError):
            os.write(self._bell, b"\0")

    def _listen(self) -> bool:
        """Whether any signal has come."""
        with self._lock:
            strays = [_Signal(number) for number in _all_of(self._strays) if number in _PASSED]
            came = [each for each in _pending(self._file) + strays if not self._is_ours(each)]
            for each in came:
                if each.number in STOPS and each.number not in self._ignored:
                    self._stops.append(each.number)
                if each.number in _SUSPENDS or each.number == signal.SIGCONT:
                    undone = _SUSPENDS if each.number == signal.SIGCONT else {signal.SIGCONT}
                    self._waiting = [entry for entry in self._waiting if entry[1].number not in undone]
                    self._suspension = each.number if each.number in _SUSPENDS else 0
                if self._program:
                    self._waiting.append((time.monotonic() + self._spread, each))
            return bool(came)

    @staticmethod
    def _is_ours(came: _Signal) -> bool:
        """Whether it tells of this process's own writes or CPU time."""
        return came.sender == os.getpid() or (came.number, came.code) == (signal.SIGXCPU, _SI_KERNEL)

    def _drop_witnessed(self) -> None:
        """Real-time signals queue. Of the others, several may have reached the witness as one."""
        answered = select.poll()
        answered.register(self._answers, select.POLLIN)
        while True:
            with suppress(OSError):  # With no witness, a signal twice is better than none.
                os.write(self._questions, b"?")
                answered.poll(1000 * _ANSWER_SECONDS)
                self._sightings.update(_all_of(self._answers))
            if not self._listen():
                break
        kept, matched = [], set()
        shares_group = os.getpgid(self._program) == os.getpgrp()
        for due, each in self._waiting:
            witnessed = self._sightings[each.number] > 0
            if each.number >= signal.SIGRTMIN:
                self._sightings[each.number] -= witnessed
            else:
                matched.add(each.number)
            if not (witnessed and shares_group):
                kept.append((due, each))
        for number in matched:
            del self._sightings[number]
        self._waiting = kept

    def _send(self, each: _Signal) -> None:
        if each.sender == self._program and each.number not in STOPS:
            return  # It was meant for the program's parent.
        if each.code == _SI_QUEUE:
            _libc.sigqueue(self._program, each.number, ctypes.c_void_p(each.value))
        else:
            with suppress(PermissionError):
                os.kill(self._program, each.number)

    def _suspend_with_program(self) -> None:
        """A shell sees its job stop only when this process does."""
        if os.waitid(os.P_PID, self._program, os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT):
            number, self._suspension = self._suspension, 0
            signal.pthread_kill(threading.get_ident(), number)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
            signal.pthread_sigmask(signal.SIG_BLOCK, [number])

    def _relay(self) -> None:
        poller = select.poll()
        for descriptor in (self._file, self._strays):
            poller.register(descriptor, select.POLLIN)
        while self._program:
            # Another thread may take a signal from under this one.
            poller.poll(1000 * _POLL_SECONDS * (1 if self._waiting or self._suspension else 10))
            with self._lock, suppress(ProcessLookupError, ChildProcessError):
                self._listen()
                now = time.monotonic()
                if self._waiting:
                    self._drop_witnessed()
                while self._waiting and self._waiting[0][0] <= now:
                    self._send(self._waiting.pop(0)[1])
                if self._suspension:
                    self._suspend_with_program()


def _dismiss(witness: int) -> None:
    with suppress(ChildProcessError):
        if not os.waitpid(witness, os.WNOHANG)[0]:
            os.kill(witness, signal.SIGKILL)
            os.waitpid(witness, 0)
