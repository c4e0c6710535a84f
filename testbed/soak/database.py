"""A PostgreSQL of the soak's own, on loopback."""

import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from harness.processes import free_port, running
from harness.waiting import Failure, wait_until

NOBODY = 65534


class Database:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        port = free_port()
        self.url = f"postgres://garua@127.0.0.1:{port}/postgres"
        self.password_file = folder / "postgres.password"
        self.password_file.touch(0o600)
        self.password_file.write_text(secrets.token_hex())
        self.environment = os.environ | {"PGPASSWORD": self.password_file.read_text(), "PGTZ": "UTC"}
        self.client = ["psql", "-XqAt", "-v", "ON_ERROR_STOP=1", self.url]

        # The server refuses to run as root, and another user may have no way into `folder`.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="garua-soak-")))
        password = Path(shutil.copy(self.password_file, home))
        owner: dict[str, Any] = {"cwd": home}
        if os.geteuid() == 0:
            owner |= {"user": NOBODY, "group": NOBODY}
            for path in [home, password]:
                os.chown(path, NOBODY, NOBODY)
        log = folder / "postgres.log"
        create = f"initdb -D data -U garua --pwfile {password.name} -A scram-sha-256 -E UTF8 --no-locale --no-sync"
        with running(create.split(), log, **owner) as initdb:
            if initdb.wait() != 0:
                raise Failure(f"initdb failed; see {log}")
        serve = f"postgres -D data -F -h 127.0.0.1 -p {port} --unix_socket_directories="
        stack.enter_context(running(serve.split(), log, **owner))
        wait_until(f"PostgreSQL to start; see {log}", lambda: "ready to accept connections" in log.read_text())

    def query(self, statements: str) -> list[str]:
        """The rows, with `|` between their values and nothing for a null."""
        command = [*self.client, "-c", statements]
        answer = subprocess.run(command, env=self.environment, capture_output=True, text=True, check=False)
        if answer.returncode != 0:
            raise Failure(f"psql failed: {answer.stderr.strip()}")
        return answer.stdout.splitlines()
