"""The records that the soak publishes. They depend only on the seed and the length of the run."""

from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

START_MS = 1_735_689_600_000
READINGS_PER_S = {"plant": 150, "shop": 25}
SENSORS_PER_SITE = 40
ORDERS_PER_S = 25
# Both are less than the plans' `lateness`, so no record is late.
MAX_DISORDER_MS = 500
MAX_PAYMENT_DELAY_MS = 12_000
# The last record of each feed is so far ahead that it closes all windows but its own.
CLOSING_MS = 60_000


class Reading(NamedTuple):
    seq: int
    ts: int
    sensor: str
    value: int


class Order(NamedTuple):
    seq: int
    ts: int
    price: int


class Payment(NamedTuple):
    seq: int
    ts: int
    paid: int


@dataclass(frozen=True)
class Inputs:
    seed: int
    seconds: int

    @property
    def closing_ms(self) -> int:
        return START_MS + self.seconds * 1000 + CLOSING_MS

    def readings(self, site: str) -> Iterator[Reading]:
        random, rate = Random(f"{self.seed} {site}"), READINGS_PER_S[site]
        for seq in range(rate * self.seconds):
            ts = START_MS + seq * 1000 // rate - random.randrange(MAX_DISORDER_MS)
            yield Reading(seq, ts, f"{site}-{random.randrange(SENSORS_PER_SITE)}", random.randrange(1000))
        yield Reading(rate * self.seconds, self.closing_ms, f"{site}-0", 0)

    def sales(self) -> Iterator[tuple[Order, Payment | None]]:
        random = Random(f"{self.seed} sales")
        for seq in range(ORDERS_PER_S * self.seconds):
            order = Order(seq, START_MS + seq * 1000 // ORDERS_PER_S, random.randrange(1, 10_000))
            payment = Payment(seq, order.ts + random.randrange(MAX_PAYMENT_DELAY_MS), random.randrange(1, 10_000))
            yield order, payment if random.random() < 0.9 else None
        seq = ORDERS_PER_S * self.seconds
        yield Order(seq, self.closing_ms, 1), Payment(seq, self.closing_ms, 1)
