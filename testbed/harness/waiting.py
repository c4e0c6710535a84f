"""Waiting for a condition, and giving up."""

import time
from collections.abc import Callable

# The machine may be busy with other work, so only something that is stuck takes this long.
PATIENCE_S = 300


class Failure(Exception):
    """A run cannot go on, or has given a wrong result."""


def wait_until(what: str, holds: Callable[[], bool], every_s: float = 0.02) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not holds():
        if time.monotonic() > deadline:
            raise Failure(f"waited {PATIENCE_S} s in vain for {what}")
        time.sleep(every_s)
