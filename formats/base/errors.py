"""The errors that reach a user. Each message is a sentence that names the cause and the remedy."""

import errno

NO_SPACE = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


class TimeloomError(Exception):
    """Bad usage or bad input."""

    exit_status = 2


class UnknownFormatError(TimeloomError):
    """A file is of no kind that can be read."""


class DamagedError(TimeloomError):
    """A file is cut short, or contradicts itself."""


class SumOverflowError(DamagedError, OverflowError):
    def __init__(self, message: str = "") -> None:
        super().__init__(message or "a figure or a sum does not fit in 64 bits. Check the file.")


class RecordError(TimeloomError):
    """Recording could not start or finish."""

    def __init__(self, message: str, exit_status: int = 125) -> None:
        super().__init__(message)
        self.exit_status = exit_status
