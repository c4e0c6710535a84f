"""What every part is given, and the timing of `garua run`."""

import shutil
import subprocess
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from harness.waiting import Failure


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mib: float

    @staticmethod
    def median(costs: Iterable["Cost"]) -> "Cost":
        runs = list(costs)
        return Cost(median(run.seconds for run in runs), median(run.peak_mib for run in runs))


@dataclass(frozen=True)
class Bench:
    garua: Path
    work: Path
    rounds: int
    kit: Path | None
    nexmark_events: int

    def folder(self, name: str) -> Path:
        """It keeps its inputs from one benchmark to the next."""
        folder = self.work / name
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def run(self, plan: Path, checkpoints: bool = True) -> Cost:
        """Times the whole process. The plan writes `out.jsonl` beside itself."""
        data, peak = plan.with_name("data"), plan.with_name("peak")
        shutil.rmtree(data, ignore_errors=True)
        plan.with_name("out.jsonl").unlink(missing_ok=True)
        # A child inherits its parent's peak memory, which GNU time in between keeps small.
        command: list[str | Path] = ["/usr/bin/time", "-f", "%M", "-o", peak, self.garua, "run", "--strict", plan]
        began = time.perf_counter()
        output_of(*command, *(("--data", data) if checkpoints else ()))
        return Cost(time.perf_counter() - began, int(peak.read_text()) / 1024)


def output_of(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise Failure(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def count_lines(path: Path) -> int:
    if not path.exists():
        return 0
    with path.open("rb") as file:
        return sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b""))


def warm(inputs: Iterable[Path]) -> None:
    """Reads them into the page cache, which some machines empty of what lies unused for a minute."""
    for path in inputs:
        count_lines(path)
