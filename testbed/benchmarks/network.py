"""Throughput and latency between two node processes, over QUIC on loopback."""

import gc
import json
import socket
import time
from collections.abc import Iterator
from datetime import datetime
from statistics import median

from harness.waiting import PATIENCE_S, Failure

from .bench import Bench, warm
from .cluster import cluster_of
from .figure import Figure

RECORDS = 3_000_000
SENSORS = 1000
RATE = 100_000
WARM_UP_SECONDS = 3
TIMED_SECONDS = 20

CROSSING = """
[sources.readings]
type = "file"
path = "{path}"
schema = {{ ts = "timestamp", sensor = "text", temp = "float" }}
time = {{ field = "ts" }}
place = {{ node = "n0" }}

[operators.stats]
type = "window"
inputs = ["readings"]
key = ["sensor"]
size = "1m"
aggregate = {{ n = "count(*)", avg_temp = "avg(temp)" }}
split = false
place = {{ node = "n1" }}

[sinks.out]
type = "file"
inputs = ["stats"]
path = "out.jsonl"
place = {{ node = "n1" }}
"""

# A record's `ts` is when it is due, so a source that is held up shows as latency too.
THREE_STAGES = """
guarantee = "at-least-once"

[sources.readings]
type = "generator"
count = {count}
rate = {rate}
set = {{ sensor = "n % 1000", temp = "n % 40" }}
place = {{ node = "n0" }}

[operators.valid]
type = "filter"
inputs = ["readings"]
where = "temp >= 0"
place = {{ node = "n0" }}

[operators.peaks]
type = "running"
inputs = ["valid"]
key = ["sensor"]
aggregate = {{ peak = "max(temp)" }}
place = {{ node = "n1" }}

[operators.short]
type = "map"
inputs = ["peaks"]
keep = ["ts", "peak"]
place = {{ node = "n1" }}

[sinks.out]
type = "tcp"
inputs = ["short"]
connect = "127.0.0.1:{port}"
place = {{ node = "n1" }}
"""


def crossing_seconds(bench: Bench) -> float:
    """From applying the plan until it has finished."""
    readings = bench.folder("inputs") / "readings.jsonl"
    if not readings.exists():
        lines = (
            f'{{"ts":{1_700_000_000_000 + n},"sensor":"s-{n * 7919 % SENSORS:04}","temp":{n * 104729 % 3001 / 100}}}\n'
            for n in range(RECORDS)
        )
        readings.with_suffix(".partial").write_text("".join(lines))
        readings.with_suffix(".partial").rename(readings)
    warm([readings])
    with cluster_of(bench, 2) as cluster:
        began = time.perf_counter()
        cluster.apply("crossing", CROSSING.format(path=readings))
        cluster.wait_for("crossing", "finished")
        seconds = time.perf_counter() - began
        counted = sum(json.loads(line)["n"] for line in (cluster.files / "out.jsonl").read_text().splitlines())
    if counted != RECORDS:
        raise Failure(f"{counted} of {RECORDS} records crossed")
    return seconds


def delays_ms(bench: Bench) -> list[float]:
    """Of every record after the warm-up, in rising order. They are parsed afterwards, to keep the reader quick."""
    count = RATE * (WARM_UP_SECONDS + TIMED_SECONDS)
    with cluster_of(bench, 2) as cluster, socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(PATIENCE_S)
        cluster.apply("latency", THREE_STAGES.format(count=count, rate=RATE, port=server.getsockname()[1]))
        with server.accept()[0] as connection:
            connection.settimeout(PATIENCE_S)
            # Collecting among earlier runs' figures would hold this reader up for 100 ms.
            gc.disable()
            arrivals = [(block, time.time()) for block in iter(lambda: connection.recv(1 << 16), b"")]
            gc.enable()
    delays: list[float] = []
    rest = b""
    for block, arrival in arrivals:
        *lines, rest = (rest + block).split(b"\n")
        delays += ((arrival - datetime.fromisoformat(json.loads(line)["ts"]).timestamp()) * 1000 for line in lines)
    if len(delays) != count:
        raise Failure(f"{len(delays)} of {count} records arrived")
    return sorted(delays[RATE * WARM_UP_SECONDS :])


def measure(bench: Bench) -> Iterator[Figure]:
    seconds = median(crossing_seconds(bench) for _ in range(bench.rounds))
    yield Figure("3 million records through two nodes", RECORDS / seconds / 1e6, "million a second", at_least=1.5)

    runs = [delays_ms(bench) for _ in range(bench.rounds)]

    def percentile(share: float) -> float:
        return median(delays[int(share * (len(delays) - 1))] for delays in runs)

    beside = f"median {percentile(0.5):.1f}, 99.9th {percentile(0.999):.1f}, worst {percentile(1):.1f}"
    yield Figure("latency at 100,000 a second, 99th percentile", percentile(0.99), "ms", at_most=5, beside=beside)
