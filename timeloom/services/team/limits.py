"""How much the server takes on."""

import math
from dataclasses import dataclass

_MOST_SENDERS = 10_000  # Beyond this, those with nothing to remember are forgotten.


@dataclass(frozen=True)
class Limits:
    upload_size: int = 2 * 10**9
    uploads_a_minute: int = 120  # From one address.
    uploads_at_once: int = 64
    viewers: int = 8


class Allowance:
    """Each address may send a minute's uploads in a burst, and then earns them back evenly."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.under_way = 0
        self._spent: dict[str, tuple[float, float]] = {}  # How many uploads, as of when.

    def wait(self, sender: str, now: float) -> int:
        """The seconds until it may upload. If that is 0, the upload is counted."""
        most = self.limits.uploads_a_minute
        spent, then = self._spent.get(sender, (0, now))
        spent = max(0, spent - (now - then) * most / 60) + 1
        if spent > most:
            return math.ceil((spent - most) * 60 / most)
        if len(self._spent) > _MOST_SENDERS:
            self._spent = {key: kept for key, kept in self._spent.items() if now - kept[1] < 60}
        self._spent[sender] = spent, now
        return 0
