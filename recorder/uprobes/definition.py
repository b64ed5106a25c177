"""One kernel event that stands for all the probes of a recording.

The uprobe PMU needs no such definition, but its events cannot be inherited: the kernel looks for the file's
name in the memory of whichever process forks, and fails that fork. A definition alone changes no process.
Breakpoints go only into those on which a perf event is opened.
"""

import ctypes
import os
import secrets
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from timeloom.formats.base.errors import RecordError

if TYPE_CHECKING:  # Asking for tracefs must not load the disassembler.
    from timeloom.recorder.uprobes.points import Point

_MOUNTS = (Path("/sys/kernel/tracing"), Path("/sys/kernel/debug/tracing"))
_DESCRIPTORS = Path("/proc/self/fd")
_FSOPEN, _FSCONFIG, _FSMOUNT = 430, 431, 432  # The same on every architecture.
_CLOSE_ON_EXEC, _CREATE = 1, 6
# Removes the definition once its input closes, so also if the recorder is killed. That fails while the
# kernel is still closing the events.
_JANITOR = """
trap '' HUP INT TERM
read -r _
for _ in $(seq 300); do
    [ -d "$1/events/$2" ] || exit 0
    echo "-:$2" >> "$1/uprobe_events" || sleep 0.1
done
"""


@cache
def _private_mount() -> int | None:
    """A descriptor of tracefs, mounted nowhere, so that the machine's own mounts stay as they are."""
    syscall = ctypes.CDLL(None).syscall
    if (context := syscall(_FSOPEN, b"tracefs", _CLOSE_ON_EXEC)) < 0:
        return None
    failed = syscall(_FSCONFIG, context, _CREATE, None, None, 0)
    mount: int = -1 if failed else syscall(_FSMOUNT, context, _CLOSE_ON_EXEC, 0)
    os.close(context)
    return None if mount < 0 else mount


def tracefs() -> Path:
    """Raises where this user cannot have uprobes."""
    for folder in _MOUNTS:
        if os.access(folder / "uprobe_events", os.W_OK):
            return folder
    mount = _private_mount()
    if mount is not None and os.access(_DESCRIPTORS / str(mount) / "uprobe_events", os.W_OK):
        return _DESCRIPTORS / str(mount)
    if os.geteuid():
        raise RecordError("uprobes need root. Record with sudo.")
    raise RecordError("uprobes need a kernel that has them, and tracefs. A container must be privileged.")


@contextmanager
def defined(points: Mapping[tuple[str, int], "Point"]) -> Iterator[tuple[int, int]]:
    """Gives the tracepoint's id, and the process that removes it. Close its perf events before leaving."""
    folder, name = tracefs(), f"timeloom_{secrets.token_hex(8)}/hit"
    with (
        subprocess.Popen(
            ["/bin/sh", "-c", _JANITOR, "timeloom-uprobes", folder, name],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.defpath},
            start_new_session=True,
            pass_fds=[int(folder.name)] if folder.parent == _DESCRIPTORS else [],
        ) as janitor,
        ExitStack() as files,
    ):
        # Truncating this file would remove everybody's probes.
        events = os.open(folder / "uprobe_events", os.O_WRONLY | os.O_APPEND)
        files.callback(os.close, events)
        # The kernel's syntax does not allow a path with a space in it.
        opened = {path: files.enter_context(open(path, "rb")).fileno() for path in {p for p, _ in points}}
        for number, ((path, offset), point) in enumerate(points.items()):
            values = f"site=\\{number}:u64 sp=%sp:u64 witness=%{point.witness}:u64"
            try:
                os.write(events, f"p:{name} /proc/self/fd/{opened[path]}:{offset:#x} {values}\n".encode())
            except OSError as error:
                raise RecordError(
                    f"the kernel refuses a uprobe in {path}: {error.strerror}. It takes Linux 5.4 or later,"
                    " with no lockdown."
                ) from None
        yield int((folder / "events" / name / "id").read_text()), janitor.pid
