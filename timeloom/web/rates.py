"""Limiting how often clients may ask."""

import math
from collections.abc import Hashable

_MOST_CLIENTS = 10_000  # Beyond this, those with nothing to remember are forgotten.


class RateLimit:
    """Each client may make `burst` requests at once, and earns them back evenly over `seconds`."""

    def __init__(self, burst: int, seconds: float) -> None:
        self._burst, self._seconds = burst, seconds
        self._spent: dict[Hashable, tuple[float, float]] = {}  # How many requests, as of when.

    def wait(self, client: Hashable, now: float) -> int:
        """The seconds until it may ask. If that is 0, the request is counted."""
        spent, then = self._spent.get(client, (0, now))
        spent = max(0, spent - (now - then) * self._burst / self._seconds) + 1
        if spent > self._burst:
            return math.ceil((spent - self._burst) * self._seconds / self._burst)
        if len(self._spent) > _MOST_CLIENTS:
            self._spent = {key: kept for key, kept in self._spent.items() if now - kept[1] < self._seconds}
        self._spent[client] = spent, now
        return 0
