"""Trying again while a server is away."""

import time
from collections.abc import Callable
from functools import cache
from typing import Any

from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception_type,
    wait_exponential,
    wait_random_exponential,
)

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 10.0


def failure(state: RetryCallState) -> BaseException | None:
    return state.outcome and state.outcome.exception()


def retry_after(state: RetryCallState) -> float:
    """The seconds for which the server asked to be left alone."""
    return max(0.0, getattr(failure(state), "retry_after", 0.0))


def retrying(
    errors: type[Exception], longest: float, cut: Callable[[float], float], **options: Any
) -> Retrying:
    """Pauses double up to `longest` seconds, on top of `retry_after`, and `cut` may then shorten them.

    Half of each is random, as the ranks of a job end together and must not all come back together.
    """
    half = _FIRST_PAUSE_SECONDS / 2, longest / 2
    backoff = wait_exponential(*half) + wait_random_exponential(*half)
    return Retrying(
        retry=retry_if_exception_type(errors),
        wait=lambda state: cut(retry_after(state) + backoff(state)),
        reraise=True,
        **options,
    )


def patiently(
    errors: type[Exception], patience: float, say: Callable[[str], None], sleep: Callable[[float], Any]
) -> Retrying:
    """For one task. No attempt begins later than `patience` seconds after the first failure."""
    deadline = cache(lambda: time.monotonic() + patience)

    def announce(state: RetryCallState) -> None:
        if state.attempt_number == 1:
            say(f"{failure(state)} Trying again for {patience:g} s.")

    return retrying(
        errors,
        _LONGEST_PAUSE_SECONDS,
        lambda pause: max(0, min(pause, deadline() - time.monotonic())),
        stop=lambda state: deadline() - time.monotonic() <= retry_after(state),
        before_sleep=announce,
        sleep=sleep,
    )
