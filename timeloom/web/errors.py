"""A request that a server turns down. This loads without Tornado."""

from timeloom.formats.base.errors import TimeloomError


class Refused(TimeloomError):
    """`status` is HTTP's. The client may ask again after `retry_after` seconds, unless that is 0."""

    def __init__(self, status: int, message: str, retry_after: int = 0) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after
