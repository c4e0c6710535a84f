"""What the plans must write, worked out from the inputs alone."""

from collections import defaultdict
from collections.abc import Iterator

from . import scene
from .inputs import READINGS_PER_S, Inputs

# As in the plans.
WINDOW_MS = 5000
ALERT_FROM = 990
PAY_WITHIN_MS = 10_000
LINE_X = 32

Row = tuple[str | int | None, ...]


def totals(inputs: Inputs) -> Iterator[Row]:
    counts: dict[str, int] = defaultdict(int)
    sums: dict[str, int] = defaultdict(int)
    for site in READINGS_PER_S:
        for seq, _, sensor, value in inputs.readings(site):
            counts[sensor] += 1
            sums[sensor] += value
            yield sensor, seq, value, counts[sensor], sums[sensor]


def windows(inputs: Inputs) -> Iterator[Row]:
    values: dict[tuple[str, int], list[int]] = defaultdict(list)
    for site in READINGS_PER_S:
        for _, ts, sensor, value in inputs.readings(site):
            if ts < inputs.closing_ms:
                values[sensor, ts - ts % WINDOW_MS].append(value)
    for (sensor, start_ms), window in values.items():
        yield sensor, start_ms, len(window), sum(window), max(window)


def alerts(inputs: Inputs) -> Iterator[Row]:
    return (row for row in totals(inputs) if isinstance(row[2], int) and row[2] >= ALERT_FROM)


def settled(inputs: Inputs) -> Iterator[Row]:
    for order, payment in inputs.sales():
        yield order.seq, order.price, payment.paid if payment and payment.ts - order.ts <= PAY_WITHIN_MS else None


def sightings(inputs: Inputs) -> Iterator[Row]:
    for n, square in enumerate(scene.squares(inputs.seconds)):
        if square:
            has_crossed = square.x + scene.SIDE / 2 >= LINE_X + scene.SIDE / 5
            crossings = square.crossing + has_crossed
            yield n, square.x, square.y, scene.SIDE**2, square.crossing + 1, square.step + 1, crossings
