"""The process that reads a growing spool for the viewer, and sends it snapshots."""

import os
from contextlib import suppress
from pathlib import Path

from timeloom.formats.base.children import Child, ChildDiedError, Parent
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.spool.folder import Spool
from timeloom.formats.store.layers import Layer
from timeloom.workflows.building import builder_environment

_POLL_SECONDS = 0.05
_NAME = "the process that reads the spool"


def start_builder(spool: Spool, base: int) -> Child:
    """It builds on `base`, the descriptor of an empty file, and ends by itself if the viewer dies."""
    return Child(_follow, spool.folder.absolute(), base, pass_fds=[base], env=builder_environment())


def next_snapshot(builder: Child) -> tuple[int, Layer]:
    """With the time that it has reached."""
    try:
        reached, layer = builder.receive()
    except ChildDiedError:
        raise TimeloomError(f"{_NAME} has ended.") from None
    except OSError as error:
        raise TimeloomError(f"{error.strerror} in {error.filename or _NAME}.") from None
    return reached, layer


def _follow(parent: Parent, folder: Path, base: int) -> None:
    from timeloom.formats.base.jit import compile_quietly
    from timeloom.formats.spool.snapshots import Snapshots

    def publish(reached: int, layer: Layer) -> None:
        parent.send((reached, layer))

    def wait_for_more() -> None:
        if parent.is_calling(_POLL_SECONDS):
            os._exit(0)  # The viewer is gone.

    compile_quietly()
    spool = Spool(folder)
    try:
        Snapshots(spool, spool.read_header(), base, publish).follow(wait_for_more)
    except (TimeloomError, OSError) as error:
        with suppress(ChildProcessError):
            os.wait()  # A snapshot may be half way through the pipe.
        parent.send(error)
    os._exit(1)
