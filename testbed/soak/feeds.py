"""Publishing the inputs at their pace, through mosquitto_pub and psql."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from threading import Event

from harness.broker import Broker
from harness.processes import running
from harness.waiting import PATIENCE_S, Failure

from .database import Database
from .inputs import ORDERS_PER_S, READINGS_PER_S, Inputs, Payment

TOPICS = [*(f"{site}/readings" for site in READINGS_PER_S), "shop/orders"]
PAYMENTS_TABLE = "CREATE TABLE payments (seq bigint PRIMARY KEY, ts timestamptz, paid bigint)"
TICKS_PER_S = 5
# mosquitto_pub may end early once its 16-bit packet ids have wrapped around.
TICKS_PER_PROCESS = 30_000 * TICKS_PER_S // max(READINGS_PER_S.values())


@dataclass(frozen=True)
class Feed:
    command: list[str]
    lines: Iterator[str]
    lines_per_s: int
    environment: dict[str, str] | None = None

    def run(self, log: Path, stop: Event) -> None:
        """One that falls behind catches up, so all of it is always published."""
        began = time.monotonic()
        ticks = enumerate(iter(lambda: "".join(islice(self.lines, self.lines_per_s // TICKS_PER_S)), ""))
        while lot := list(islice(ticks, TICKS_PER_PROCESS)):
            with running(self.command, log, env=self.environment) as client:
                assert client.stdin
                for tick, text in lot:
                    if stop.wait(began + tick / TICKS_PER_S - time.monotonic()):
                        return
                    client.stdin.write(text)
                    client.stdin.flush()
                client.stdin.close()
                if client.wait(PATIENCE_S) != 0:
                    raise Failure(f"{self.command[0]} failed; see {log}")


def _insertion(payment: Payment | None) -> str:
    if payment is None:
        return "\n"
    return f"INSERT INTO payments VALUES ({payment.seq}, 'epoch'::timestamptz + '{payment.ts} ms', {payment.paid});\n"


def jobs(inputs: Inputs, broker: Broker, database: Database, log: Path) -> list[Callable[[Event], None]]:
    def publisher(topic: str) -> list[str]:
        return [*broker.client("mosquitto_pub", topic), "-l"]

    feeds = [
        Feed(publisher(f"{site}/readings"), (json.dumps(each._asdict()) + "\n" for each in inputs.readings(site)), rate)
        for site, rate in READINGS_PER_S.items()
    ]
    orders = (json.dumps(order._asdict()) + "\n" for order, _ in inputs.sales())
    payments = (_insertion(payment) for _, payment in inputs.sales())
    feeds.append(Feed(publisher("shop/orders"), orders, ORDERS_PER_S))
    feeds.append(Feed(database.client, payments, ORDERS_PER_S, database.environment))
    return [partial(feed.run, log) for feed in feeds]
