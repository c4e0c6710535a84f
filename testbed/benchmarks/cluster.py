"""A coordinator and nodes as processes on loopback, and what they use of the machine."""

import http.client
import json
import os
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .bench import Bench, BenchError, wait_until


@dataclass(frozen=True)
class Process:
    pid: int

    def mib(self, line: str = "VmRSS") -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split(f"{line}:")[1].split()[0]) / 1024

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rsplit(")", 1)[1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def running(log: Path, *command: str | Path) -> Iterator[Process]:
    with log.open("w") as errors, subprocess.Popen(command, stdout=errors, stderr=errors) as child:
        try:
            yield Process(child.pid)
        finally:
            child.kill()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return int(taken.getsockname()[1])


@dataclass(frozen=True)
class Cluster:
    """Its nodes are `n0`, `n1` and so on, at one site. Relative paths in plans start at `files`."""

    folder: Path
    coordinator: Process
    nodes: list[Process]

    @property
    def files(self) -> Path:
        return self.folder / "files"

    def call(self, method: str, route: str, plan: str | None = None) -> Any:
        address = (self.folder / "coordinator/api.url").read_text().strip().removeprefix("http://").rstrip("/")
        token = (self.folder / "coordinator/admin.token").read_text().strip()
        connection = http.client.HTTPConnection(address)
        try:
            headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/toml"}
            connection.request(method, route, plan, headers)
            answer = connection.getresponse()
            body = answer.read()
        finally:
            connection.close()
        if answer.status >= 400:
            raise BenchError(f"{method} {route}: {body.decode()}")
        return json.loads(body)

    def apply(self, name: str, plan: str) -> None:
        self.call("PUT", f"/v1/plans/{name}", plan)

    def wait_for(self, name: str, state: str) -> None:
        def is_there() -> bool:
            plan = self.call("GET", f"/v1/plans/{name}")
            if plan["state"] == "failed":
                raise BenchError(f"{name} failed: {plan}")
            return bool(plan["state"] == state)

        wait_until(f"{name} is {state}", is_there)


@contextmanager
def cluster_of(bench: Bench, nodes: int) -> Iterator[Cluster]:
    shutil.rmtree(bench.folder("cluster"))
    folder = bench.folder("cluster/files").parent
    home = folder / "coordinator"
    with ExitStack() as processes:

        def start(role: str, name: str, *flags: str | Path) -> Process:
            shared: list[str | Path] = ["--data", folder / name, "--listen", "127.0.0.1:0"]
            return processes.enter_context(running(folder / f"{name}.log", bench.garua, role, *shared, *flags))

        coordinator = start("coordinator", "coordinator", "--api", "127.0.0.1:0")
        wait_until("the coordinator serves", (home / "api.url").exists)
        joining: list[str | Path] = ["--join", (home / "listen.address").read_text().strip()]
        joining += ["--token-file", home / "join.token", "--site", "here", "--allow-path", folder / "files"]
        joining += ["--allow-path", bench.folder("inputs")]
        started = [start("node", f"n{n}", "--name", f"n{n}", *joining) for n in range(nodes)]
        cluster = Cluster(folder, coordinator, started)
        wait_until(
            "all nodes are up",
            lambda: [node["status"] for node in cluster.call("GET", "/v1/nodes")] == ["up"] * nodes,
        )
        yield cluster
