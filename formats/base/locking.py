"""Keeping a folder to one process at a time."""

import fcntl


def locked_by_another(descriptor: int, shared: bool = False) -> bool | None:
    """If no other process has the file locked, this one has from now until it is closed.

    None on a file system with no locks, which must be usable all the same.
    """
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False
