"""What a node takes when it is idle, and with small plans."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack

from harness.broker import Broker
from harness.waiting import wait_until

from .bench import Bench, count_lines
from .cluster import Process, cluster_of
from .figure import Figure

WATCHED_SECONDS = 30
MESSAGES_A_SECOND = 100
PLANS = 200

SMALL_PLAN = """
sources.in = {{ {source} }}
operators.hot = {{ type = "filter", inputs = ["in"], where = "temp > 20" }}
operators.stats = {{ type = "window", inputs = ["hot"], key = ["sensor"], size = "5s", aggregate = {{ n = "count(*)" }} }}
sinks.out = {{ type = "file", inputs = ["stats"], path = "{name}.jsonl" }}
"""


def percent_of_a_core(node: Process) -> float:
    before = node.cpu_seconds()
    time.sleep(WATCHED_SECONDS)
    return (node.cpu_seconds() - before) / WATCHED_SECONDS * 100


def peak(what: str, node: Process, at_most: float) -> Figure:
    beside = f"{node.mib('RssAnon'):.1f} are its own, the rest pages of files"
    return Figure(f"{what}, peak memory", node.mib("VmHWM"), "MiB", at_most=at_most, beside=beside)


def idle(bench: Bench) -> Iterator[Figure]:
    with cluster_of(bench, 1) as cluster:
        yield Figure("an idle node", percent_of_a_core(cluster.nodes[0]), "% of a core", at_most=1)
        yield peak("an idle node", cluster.nodes[0], 20)


def with_mqtt(bench: Bench) -> Iterator[Figure]:
    with ExitStack() as servers, cluster_of(bench, 1) as cluster:
        broker = Broker(bench.folder("mqtt"), servers)
        source = f'type = "mqtt", url = "{broker.url}", topic = "t", schema = {{ sensor = "int", temp = "float" }}'
        cluster.apply("small", SMALL_PLAN.format(name="small", source=source))
        cluster.wait_for("small", "running")
        command = [*broker.client("mosquitto_pub", "t"), "-l"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as publisher:
            for n in range(MESSAGES_A_SECOND * WATCHED_SECONDS):
                print(f'{{"sensor":{n % 100},"temp":{n % 41}}}', file=publisher.stdin, flush=True)
                time.sleep(1 / MESSAGES_A_SECOND)
        wait_until("the plan's results", lambda: count_lines(cluster.files / "small.jsonl") > 0)
        yield peak("with a small MQTT plan", cluster.nodes[0], 40)


def with_many_plans(bench: Bench) -> Iterator[Figure]:
    source = 'type = "generator", rate = 10, set = { sensor = "n % 10", temp = "n % 41" }'
    with cluster_of(bench, 1) as cluster:
        node, names = cluster.nodes[0], [f"small-{n}" for n in range(PLANS)]
        before = node.mib()
        for name in names:
            cluster.apply(name, SMALL_PLAN.format(name=name, source=source))
        wait_until("results of all", lambda: all(count_lines(cluster.files / f"{name}.jsonl") for name in names))
        beside = f"{percent_of_a_core(node):.0f}% of a core for all"
        yield Figure(f"each of {PLANS} small plans", (node.mib("VmHWM") - before) / PLANS, "MiB", None, 1, beside)


def measure(bench: Bench) -> Iterator[Figure]:
    yield from idle(bench)
    yield from with_mqtt(bench)
    yield from with_many_plans(bench)
