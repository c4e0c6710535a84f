"""The peers' `sensors` job: as it is, in other spellings, and with a million keys."""

import json
import os
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from typing import Any

from harness.waiting import Failure

from .bench import Bench, Cost, output_of, warm
from .figure import Figure

RECORDS = 5_000_000
MANY_KEYS = ("--sensors", "1000000", "--per-ms", "250")

compact = json.JSONEncoder(separators=(",", ":")).encode


def as_csv(record: dict[str, Any]) -> str:
    return ",".join(map(str, record.values()))


def with_rfc_3339(record: dict[str, Any]) -> str:
    return compact(record | {"ts": datetime.fromtimestamp(record["ts"] / 1000, UTC).isoformat()})


def with_keys_reversed(record: dict[str, Any]) -> str:
    return compact(dict(reversed(record.items())))


def generate(bench: Bench, kit: Path, name: str, *flags: str) -> Path:
    job = bench.folder(name)
    if not (job / "job.json").exists():
        output_of(kit / "sensors.py", "generate", job, "--records", str(RECORDS), *flags)
    return job


def respell(bench: Bench, job: Path, spell: Callable[[dict[str, Any]], str]) -> Path:
    """The plan of a copy of the job, with each record written by `spell`."""
    inputs = bench.folder(f"{spell.__name__}/input")
    plan, suffix, header = (job / "plan.toml").read_text(), ".jsonl", ""
    if spell is as_csv:
        plan = plan.replace("*.jsonl", "*.csv").replace('"json"', '"csv"', 1)
        suffix, header = ".csv", "ts,sensor,site,temp,hum\n"
    for part in job.glob("input/*.jsonl"):
        copy, partial = inputs / (part.stem + suffix), inputs.parent / "partial"
        if not copy.exists():
            with part.open() as lines, partial.open("w") as out:
                out.write(header)
                out.writelines(spell(json.loads(line)) + "\n" for line in lines)
            partial.rename(copy)
    (inputs.parent / "plan.toml").write_text(plan)
    return inputs.parent / "plan.toml"


def first_result_ms(bench: Bench, job: Path) -> float:
    sources, _ = (job / "plan.toml").read_text().split("[sinks.out]")
    plan = job / "to-stdout.toml"
    plan.write_text(sources + '[sinks.out]\ntype = "stdout"\ninputs = ["stats"]\n')
    began = time.perf_counter()
    with subprocess.Popen([bench.garua, "run", plan], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
        has_result = run.stdout and run.stdout.readline()
        seconds = time.perf_counter() - began
        run.kill()
    if not has_result:
        raise Failure(f"{plan} gave no result")
    return seconds * 1000


def measure(bench: Bench) -> Iterator[Figure]:
    kit = bench.kit
    assert kit is not None
    plain, many = generate(bench, kit, "sensors"), generate(bench, kit, "many-keys", *MANY_KEYS)
    spellings = {"from CSV": as_csv, "with RFC 3339 times": with_rfc_3339, "with its keys reversed": with_keys_reversed}
    respelt = {name: respell(bench, plain, spell) for name, spell in spellings.items()}
    os.sync()

    def garua(job: Path, plan: Path, checkpoints: bool = True) -> Cost:
        warm(plan.parent.glob("input/*"))
        cost = bench.run(plan, checkpoints)
        output_of(kit / "sensors.py", "check", job, plan.with_name("out.jsonl"))
        return cost

    def peer(name: str, job: Path, seconds: str) -> Cost:
        warm(job.glob("input/*"))
        figures = json.loads(output_of(kit / "run", name, job))
        return Cost(figures[seconds], figures["peak_rss_mib"])

    runs: dict[str, list[Cost]] = defaultdict(list)
    for _ in range(bench.rounds):
        runs["timely"].append(peer("timely", plain, "seconds"))
        runs["Garua"].append(garua(plain, plain / "plan.toml"))
        runs["Garua without checkpoints"].append(garua(plain, plain / "plan.toml", checkpoints=False))
        for name, plan in respelt.items():
            runs[f"Garua {name}"].append(garua(plain, plan))
        runs["warm Flink"].append(peer("flink", plain, "warm_seconds"))
        runs["timely, a million keys"].append(peer("timely", many, "seconds"))
        runs["Garua, a million keys"].append(garua(many, many / "plan.toml"))

    costs = {name: Cost.median(costs) for name, costs in runs.items()}
    for name, cost in costs.items():
        yield Figure(name, RECORDS / cost.seconds / 1e6, "million a second", beside=f"peak {cost.peak_mib:.0f} MiB")

    def ratio(ours: str, theirs: str, target: float) -> Figure:
        return Figure(f"{ours} / {theirs}", costs[theirs].seconds / costs[ours].seconds, "times", at_least=target)

    yield ratio("Garua", "timely", 1.5)
    yield ratio("Garua", "warm Flink", 5)
    for name in spellings:
        yield ratio(f"Garua {name}", "Garua", 0.7)
    yield ratio("Garua, a million keys", "timely, a million keys", 1)
    yield Figure("from the start to the first result", median(first_result_ms(bench, plain) for _ in range(11)), "ms")
