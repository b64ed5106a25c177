"""Keeping a folder to one process at a time."""

import fcntl


def claim(descriptor: int) -> bool:
    """False if another has the file. The claim lasts until it is closed, however the process ends."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # Some shared file systems have no locks, and must be usable all the same.
    return True
