"""Random moves, scalings and plan updates, one at a time, whatever faults there are meanwhile."""

import time
from collections import Counter
from pathlib import Path
from random import Random
from threading import Event
from typing import Any

from harness.api import Api, Refused
from harness.waiting import wait_until

from . import network, plans

PAUSE_S = (3, 12)
KINDS = ["moves", "scalings", "updates"]

# A stage that was moved by hand stays for ten minutes, so some are left to the cluster alone.
MOVABLE = [
    ("sensors", "plant", network.nodes_at("plant")),
    ("sensors", "sums", network.NODES),
    ("sensors", "totals", network.nodes_at("cloud")),
    ("sensors", "alerts", network.nodes_at("plant")),
    ("sensors", "stats", network.NODES),
    ("join", "payments", network.nodes_at("cloud")),
    ("join", "pairs", network.NODES),
    ("join", "settled", network.nodes_at("cloud")),
    ("video", "gate", network.nodes_at("plant")),
    ("video", "moving", network.nodes_at("plant")),
    ("video", "paths", network.NODES),
]
SCALABLE = [("sensors", "sums"), ("sensors", "stats"), ("join", "pairs"), ("video", "paths")]


class Operations:
    def __init__(self, api: Api, texts: plans.Plans, seed: int, log: Path) -> None:
        self.tried: Counter[str] = Counter()
        self.done: Counter[str] = Counter()
        self._api, self._texts, self._log = api, texts, log
        self._random = Random(f"{seed} operations")
        self._versions = Counter(plans.NAMES)

    def run(self, seconds: int, stop: Event) -> None:
        began = time.monotonic()
        performers = dict(zip(KINDS, [self._move, self._scale, self._update]))
        while not stop.wait(self._random.uniform(*PAUSE_S)) and time.monotonic() < began + seconds:
            [kind] = self._random.choices(KINDS, weights=[3, 1, 2])
            self.tried[kind] += 1
            at_s = time.monotonic() - began
            try:
                outcome = performers[kind](stop)
                self.done[kind] += 1
            except Refused as refusal:
                outcome = f"not done: {refusal}"
            with self._log.open("a") as log:
                print(f"{at_s:7.1f} s to {time.monotonic() - began:7.1f} s  {outcome}", file=log)

    def _move(self, stop: Event) -> str:
        plan, stage, nodes = self._random.choice(MOVABLE)
        targets = self._random.sample(nodes, 2)
        instances = self._api.call("GET", f"plans/{plan}")["instances"]
        host = next(each["node"] for each in instances if each["stage"] == stage)
        to = next(node for node in targets if node != host)
        self._follow(self._api.call("POST", f"plans/{plan}/stages/{stage}/migrate", {"instance": 0, "to": to}), stop)
        return f"moved {plan}.{stage} from {host} to {to}"

    def _scale(self, stop: Event) -> str:
        plan, stage = self._random.choice(SCALABLE)
        counts = self._random.sample([1, 2, 3], 2)
        now = sum(each["stage"] == stage for each in self._api.call("GET", f"plans/{plan}")["instances"])
        count = next(count for count in counts if count != now)
        self._follow(self._api.call("POST", f"plans/{plan}/stages/{stage}/scale", {"parallelism": count}), stop)
        return f"scaled {plan}.{stage} from {now} to {count}"

    def _update(self, stop: Event) -> str:
        plan = self._random.choice(plans.NAMES)
        self._versions[plan] += 1
        self._api.call("PUT", f"plans/{plan}", self._texts.text(plan, self._versions[plan]))
        # A slow change is answered before it is in force.
        operations = self._api.call("GET", f"operations?plan={plan}&limit=20")
        self._follow([each for each in operations if each["kind"] == "change"][-1], stop)
        return f"updated {plan} to stamp {self._versions[plan]}"

    def _follow(self, operation: dict[str, Any], stop: Event) -> None:
        def has_ended() -> bool:
            try:
                operation.update(self._api.call("GET", f"operations/{operation['id']}"))
            except Refused:
                return stop.is_set()
            return stop.is_set() or operation["state"] not in ("queued", "running")

        what = f"operation {operation['id']}, a {operation['kind']} of {operation['plan']}, to end"
        wait_until(what, has_ended, every_s=0.5)
        if operation["state"] != "done":
            raise Refused(f"{operation['kind']} of {operation['plan']}: {operation['error']}")
