"""Child processes that end with the soak."""

import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

STOP_GRACE_S = 30

Process = subprocess.Popen[str]


@contextmanager
def running(command: Sequence[str | Path], log: Path, **options: Any) -> Iterator[Process]:
    """Its output is appended to `log`. It does not get the terminal's Ctrl-C, so that all stop in order."""
    with log.open("a") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=output, stderr=output, text=True, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        process.send_signal(signal.SIGINT)
        try:
            process.wait(STOP_GRACE_S)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
