"""Child processes that end with this one."""

import signal
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

STOP_GRACE_S = 30

Process = subprocess.Popen[str]


@contextmanager
def running(
    command: Sequence[str | Path], log: Path, stop_with: int = signal.SIGINT, **options: Any
) -> Iterator[Process]:
    """Its output is appended to `log`. It does not get the terminal's Ctrl-C, so that all stop in order."""
    with log.open("a") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=output, stderr=output, text=True, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        process.send_signal(stop_with)
        try:
            process.wait(STOP_GRACE_S)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def unwind_on_signals() -> None:
    """Makes the other requests to end act as Ctrl-C does, so that no child is left behind."""
    for ending in [signal.SIGTERM, signal.SIGHUP]:
        signal.signal(ending, signal.default_int_handler)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
