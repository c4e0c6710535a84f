"""How time and memory grow with ten times the input, keys, stages or nodes. The work grows tenfold in each."""

import time
from collections.abc import Callable, Iterator

from harness.waiting import Failure

from .bench import Bench, Cost
from .cluster import cluster_of
from .figure import Figure

RECORDS_A_NODE = 5_000_000

COUNTING = """
operators.total = {{ type = "window", inputs = ["counts"], size = "1d", aggregate = {{ n = "sum(n)" }} }}
sinks.out = {{ type = "file", inputs = ["total"], path = "out.jsonl" }}

[operators.counts]
type = "window"
inputs = {inputs}
key = ["key"]
size = "1d"
split = false
aggregate = {{ n = "count(x)" }}
place = {{ node = "n0" }}
"""


def source(name: str, records: int, keys: int, node: int = 0) -> str:
    return (
        f'sources.{name} = {{ type = "generator", count = {records}, interval = "1us", time = {{ field = "ts" }}, '
        f'set = {{ key = "n * 7919 % {keys}", x = "n" }}, place = {{ node = "n{node}" }} }}\n'
    )


def check_total(output: str, records: int) -> None:
    if not output.rstrip().endswith(f'"n":{records}}}'):
        raise Failure(f"{records} records were counted as {output}")


def alone(bench: Bench, records: int, keys: int, stages: int = 0) -> Cost:
    plan = bench.folder("growth") / "counting.toml"
    steps = "".join(
        f'operators.step-{step + 1} = {{ type = "map", inputs = ["step-{step}"], set = {{ x = "x + 1" }} }}\n'
        for step in range(stages)
    )
    plan.write_text(source("step-0", records, keys) + steps + COUNTING.format(inputs=[f"step-{stages}"]))
    cost = bench.run(plan)
    check_total(plan.with_name("out.jsonl").read_text(), records)
    return cost


def on_nodes(bench: Bench, nodes: int) -> Cost:
    """Each makes as many records, and a further node counts them all. The memory is that of all processes."""
    records, names = RECORDS_A_NODE * nodes, [f"in-{n}" for n in range(nodes)]
    plan = "".join(source(name, RECORDS_A_NODE, 1000, n) for n, name in enumerate(names, 1))
    plan += COUNTING.format(inputs=names)
    with cluster_of(bench, 1 + nodes) as cluster:
        began = time.perf_counter()
        cluster.apply("counting", plan)
        cluster.wait_for("counting", "finished")
        seconds = time.perf_counter() - began
        check_total((cluster.files / "out.jsonl").read_text(), records)
        return Cost(seconds, sum(process.mib("VmHWM") for process in [cluster.coordinator, *cluster.nodes]))


def measure(bench: Bench) -> Iterator[Figure]:
    cases: dict[str, Callable[[int], Cost]] = {
        "input": lambda scale: alone(bench, 5_000_000 * scale, 1000),
        "keys, and records": lambda scale: alone(bench, 1_000_000 * scale, 200_000 * scale),
        "stages": lambda scale: alone(bench, 5_000_000, 1000, stages=20 * scale),
        "nodes, and records": lambda scale: on_nodes(bench, 2 * scale),
    }
    for name, case in cases.items():
        small, large = (Cost.median(case(scale) for _ in range(bench.rounds)) for scale in (1, 10))
        beside = f"{small.seconds:.2f} s to {large.seconds:.2f}"
        yield Figure(f"ten times the {name}: time", large.seconds / small.seconds, "times", None, 10, beside)
        beside = f"{small.peak_mib:.0f} MiB to {large.peak_mib:.0f}"
        yield Figure(f"ten times the {name}: memory", large.peak_mib / small.peak_mib, "times", None, 10, beside)
