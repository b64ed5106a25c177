"""Trying again while a server is away."""

import time
from collections.abc import Callable
from functools import cache
from typing import Any

import tenacity
from tenacity import RetryCallState, Retrying, retry_if_exception_type

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 10.0


def failure(state: RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None


def retry_after(state: RetryCallState) -> float:
    """The seconds for which the server asked to be left alone."""
    return max(0.0, getattr(failure(state), "retry_after", 0.0))


def pause(state: RetryCallState, longest: float = _LONGEST_PAUSE_SECONDS) -> float:
    """It doubles up to `longest` seconds, on top of `retry_after`.

    Half of it is random, as the ranks of a job end together and must not all come back together.
    """
    half = _FIRST_PAUSE_SECONDS / 2, longest / 2
    backoff = tenacity.wait_exponential(*half) + tenacity.wait_random_exponential(*half)
    return retry_after(state) + backoff(state)


def retrying(
    errors: type[Exception], patience: float, say: Callable[[str], None], sleep: Callable[[float], Any]
) -> Retrying:
    """For one task. No attempt begins later than `patience` seconds after the first failure."""
    deadline = cache(lambda: time.monotonic() + patience)

    def announce(state: RetryCallState) -> None:
        if state.attempt_number == 1:
            say(f"{failure(state)} Trying again for {patience:g} s.")

    return Retrying(
        sleep,
        retry=retry_if_exception_type(errors),
        wait=lambda state: max(0, min(pause(state), deadline() - time.monotonic())),
        stop=lambda state: deadline() - time.monotonic() <= retry_after(state),
        before_sleep=announce,
        reraise=True,
    )
