"""A Mosquitto on loopback."""

import getpass
from contextlib import ExitStack
from pathlib import Path

from .processes import free_port, running
from .waiting import wait_until


class Broker:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._log = folder / "mosquitto.log"
        self._log.unlink(missing_ok=True)
        settings = folder / "mosquitto.conf"
        settings.write_text(
            f"user {getpass.getuser()}\nlistener {self.port} 127.0.0.1\nallow_anonymous true\nmax_queued_messages 0\n"
            + "".join(f"log_type {kind}\n" for kind in ["error", "warning", "notice", "information", "subscribe"])
        )
        stack.enter_context(running(["mosquitto", "-c", settings], self._log))
        wait_until(f"Mosquitto to start; see {self._log}", lambda: " running" in self._log.read_text())

    def client(self, program: str, topic: str) -> list[str]:
        return [program, "-h", "127.0.0.1", "-p", str(self.port), "-q", "1", "-t", topic]

    def await_subscriber(self, topic: str) -> None:
        """The broker keeps nothing that is published before."""
        wait_until(f"a subscriber to {topic}", lambda: f" 1 {topic}\n" in self._log.read_text())
