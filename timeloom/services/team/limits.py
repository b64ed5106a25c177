"""How much the server takes on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    upload_size: int = 2 * 10**9
    uploads_a_minute: int = 120  # From one address.
    uploads_at_once: int = 64
    viewers: int = 8
