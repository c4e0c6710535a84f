"""A coordinator and nodes as processes on loopback, and what they use of the machine."""

import os
import shutil
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.api import Api
from harness.processes import running
from harness.waiting import Failure, wait_until

from .bench import Bench


@dataclass(frozen=True)
class Process:
    pid: int

    def mib(self, line: str = "VmRSS") -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split(f"{line}:")[1].split()[0]) / 1024

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rsplit(")", 1)[1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@dataclass(frozen=True)
class Cluster:
    """Its nodes are `n0`, `n1` and so on, at one site. Relative paths in plans start at `files`."""

    folder: Path
    api: Api
    coordinator: Process
    nodes: list[Process]

    @property
    def files(self) -> Path:
        return self.folder / "files"

    def apply(self, name: str, plan: str) -> None:
        self.api.call("PUT", f"plans/{name}", plan)

    def wait_for(self, name: str, state: str) -> None:
        def is_there() -> bool:
            plan = self.api.call("GET", f"plans/{name}")
            if plan["state"] == "failed":
                raise Failure(f"{name} failed: {plan}")
            return bool(plan["state"] == state)

        wait_until(f"{name} to be {state}", is_there)


@contextmanager
def cluster_of(bench: Bench, nodes: int) -> Iterator[Cluster]:
    shutil.rmtree(bench.folder("cluster"))
    folder = bench.folder("cluster/files").parent
    home = folder / "coordinator"
    with ExitStack() as processes:

        def start(role: str, name: str, *flags: str | Path) -> Process:
            command: list[str | Path] = [bench.garua, role, "--data", folder / name, "--listen", "127.0.0.1:0", *flags]
            return Process(processes.enter_context(running(command, folder / f"{name}.log", signal.SIGKILL)).pid)

        coordinator = start("coordinator", "coordinator", "--api", "127.0.0.1:0")
        wait_until("the coordinator", (home / "api.url").exists)
        joining: list[str | Path] = ["--join", (home / "listen.address").read_text().strip()]
        joining += ["--token-file", home / "join.token", "--site", "here", "--allow-path", folder / "files"]
        joining += ["--allow-path", bench.folder("inputs")]
        started = [start("node", f"n{n}", "--name", f"n{n}", *joining) for n in range(nodes)]
        cluster = Cluster(folder, Api(home), coordinator, started)
        wait_until("the nodes", lambda: [node["status"] for node in cluster.api.call("GET", "nodes")] == ["up"] * nodes)
        yield cluster
