"""Each process's memory, disk, threads and descriptors, and whether they stay flat."""

import csv
import os
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from threading import Event
from typing import NamedTuple

from . import network

EVERY_S = 5
MIB = 1 << 20
# A figure is flat if it grows by at most this share, plus its slack: what a node has more by hosting other instances.
MAX_GROWTH = 0.1
SLACK = {"memory MiB": 2, "disk MiB": 2, "threads": 4, "descriptors": 4}


class Sample(NamedTuple):
    at_s: float
    pid: int
    figures: dict[str, float]


@dataclass(frozen=True)
class Trend:
    """Medians over the run's second quarter, when all has warmed up, and over its last."""

    gauge: str
    early: float
    late: float

    def is_flat(self) -> bool:
        return self.late <= self.early * (1 + MAX_GROWTH) + SLACK[self.gauge]


def _disk_bytes(folder: Path) -> int:
    total = 0
    for parent, _, files in os.walk(folder):
        for path in [parent, *(os.path.join(parent, name) for name in files)]:
            with suppress(FileNotFoundError):
                total += os.stat(path).st_blocks * 512
    return total


def _read(process: Path, testbed_pid: int) -> tuple[str, dict[str, float]] | None:
    """The name and the figures of a process, if it is one of the cluster's."""
    status = dict(line.split(":", 1) for line in (process / "status").read_text(errors="replace").splitlines())
    if int(status["PPid"]) != testbed_pid:
        return None
    words = (process / "cmdline").read_text().split("\0")
    flags = dict(word.split("=", 1) for word in words if "=" in word)
    if words[1:2] not in (["node"], ["coordinator"]) or "RssAnon" not in status:
        return None
    # The binary's own pages come and go with the page cache, and are no leak.
    memory_kib = sum(int(status[part].split()[0]) for part in ["RssAnon", "RssShmem", "VmSwap"])
    disk_bytes, descriptors = _disk_bytes(Path(flags["--data"])), len(os.listdir(process / "fd"))
    figures = [memory_kib / 1024, disk_bytes / MIB, int(status["Threads"]), descriptors]
    return flags.get("--name", network.COORDINATOR), dict(zip(SLACK, figures))


class Gauges:
    def __init__(self, seconds: int) -> None:
        self._seconds = seconds
        self._samples: dict[str, list[Sample]] = defaultdict(list)

    def run(self, testbed_pid: int, log: Path, stop: Event) -> None:
        began = time.monotonic()
        with log.open("w", buffering=1) as file:
            table = csv.writer(file)
            table.writerow(["seconds", "process", "pid", *SLACK])
            while not stop.wait(EVERY_S) and (at_s := time.monotonic() - began) < self._seconds:
                for process in Path("/proc").glob("[0-9]*"):
                    # It may end at any moment.
                    with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
                        if reading := _read(process, testbed_pid):
                            name, figures = reading
                            self._samples[name].append(Sample(at_s, int(process.name), figures))
                            table.writerow(
                                [round(at_s), name, process.name, *(round(it, 2) for it in figures.values())]
                            )

    def trends(self, name: str) -> list[Trend]:
        """Empty for a process that was not seen in both quarters."""
        early, late = (
            [each.figures for each in self._samples[name] if int(4 * each.at_s / self._seconds) == quarter]
            for quarter in (1, 3)
        )
        if not early or not late:
            return []
        return [Trend(gauge, median(it[gauge] for it in early), median(it[gauge] for it in late)) for gauge in SLACK]

    def longest_life_s(self, name: str) -> float:
        return EVERY_S * max(Counter(each.pid for each in self._samples[name]).values(), default=0)
