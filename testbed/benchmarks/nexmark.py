"""The plans of examples/nexmark, each checked against a plain model of its query."""

import json
import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from harness.waiting import Failure

from . import auctions
from .auctions import Record
from .bench import Bench, Cost, warm
from .figure import Figure

PLANS = Path(__file__).parents[2] / "examples/nexmark"
TIMES = {"ts", "window_start", "window_end"}
WINDOW_MS = 10_000
SLIDE_MS = 2_000

Events = dict[str, list[Record]]
Rows = Iterable[tuple[Any, ...]]


def q0(events: Events) -> Rows:
    return (tuple(bid.values()) for bid in events["bids"])


def q1(events: Events) -> Rows:
    return (tuple((bid | {"price": bid["price"] * 0.908}).values()) for bid in events["bids"])


def q2(events: Events) -> Rows:
    return ((bid["auction"], bid["price"]) for bid in events["bids"] if bid["auction"] % 123 == 0)


def q3(events: Events) -> Rows:
    local = {person["id"]: person for person in events["people"] if person["state"] in ("OR", "ID", "CA")}
    for auction in events["auctions"]:
        if auction["category"] == 10 and (seller := local.get(auction["seller"])):
            yield seller["name"], seller["city"], seller["state"], auction["id"]


def q5(events: Events) -> Rows:
    counts: Counter[tuple[int, int]] = Counter()
    for (slide, auction), bids in Counter((bid["ts"] // SLIDE_MS, bid["auction"]) for bid in events["bids"]).items():
        for later in range(1, WINDOW_MS // SLIDE_MS + 1):
            counts[(slide + later) * SLIDE_MS, auction] += bids
    most: Counter[int] = Counter()
    for (end, _), bids in counts.items():
        most[end] = max(most[end], bids)
    return ((end, auction, bids) for (end, auction), bids in counts.items() if bids == most[end])


def q7(events: Events) -> Rows:
    highest: Counter[int] = Counter()
    for bid in events["bids"]:
        highest[bid["ts"] // WINDOW_MS] = max(highest[bid["ts"] // WINDOW_MS], bid["price"])
    return (tuple(bid.values()) for bid in events["bids"] if bid["price"] == highest[bid["ts"] // WINDOW_MS])


def q8(events: Events) -> Rows:
    selling = {(auction["seller"], auction["ts"] // WINDOW_MS) for auction in events["auctions"]}
    for person in events["people"]:
        if (person["id"], window := person["ts"] // WINDOW_MS) in selling:
            yield person["id"], person["name"], window * WINDOW_MS


# Each query's model, and the kinds of event that it reads.
QUERIES: list[tuple[Callable[[Events], Rows], list[str]]] = [
    (q0, ["bids"]),
    (q1, ["bids"]),
    (q2, ["bids"]),
    (q3, ["people", "auctions"]),
    (q5, ["bids"]),
    (q7, ["bids"]),
    (q8, ["people", "auctions"]),
]


def rows_of(output: Path) -> Rows:
    with output.open() as lines:
        for record in map(json.loads, lines):
            for name in TIMES & record.keys():
                record[name] = round(datetime.fromisoformat(record[name]).timestamp() * 1000)
            yield tuple(record.values())


def measure(bench: Bench) -> Iterator[Figure]:
    folder = bench.folder("nexmark")
    events = auctions.write(folder, bench.nexmark_events)
    os.sync()
    for model, kinds in QUERIES:
        name = model.__name__
        plan = Path(shutil.copy(PLANS / f"{name}.toml", folder))
        warm(folder.glob("*/*.jsonl"))
        cost = Cost.median(bench.run(plan) for _ in range(bench.rounds))
        found, expected = Counter(rows_of(folder / "out.jsonl")), Counter(model(events))
        if not expected:
            raise Failure(f"{name} has no result to check; use more events")
        if found != expected:
            lacking, extra = list(expected - found)[:3], list(found - expected)[:3]
            raise Failure(f"{name} is wrong: it lacks {lacking}, and should not have {extra}")
        read = sum(len(events[kind]) for kind in kinds)
        beside = f"{read:,} read, {found.total():,} results, all right; peak {cost.peak_mib:.0f} MiB"
        yield Figure(name, read / cost.seconds / 1e6, "million a second", beside=beside)
