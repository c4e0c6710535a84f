"""What the sinks wrote, against the model."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from harness.waiting import wait_until

from . import model
from .database import Database
from .inputs import Inputs

# No round of faults lasts a minute, and a calm follows each.
MAX_SILENCE_S = 180
EXAMPLES = 3


@dataclass(frozen=True)
class Comparison:
    name: str
    expected: int
    lost: list[str]
    repeated: list[str]
    wrong: list[str]
    may_repeat: bool = False
    silence_s: float | None = None
    # Records that an earlier version of the plan handled than the one before them.
    reverted: int = 0

    def misses(self) -> list[str]:
        faults = {"lost": self.lost, "repeated": [] if self.may_repeat else self.repeated, "wrong": self.wrong}
        misses = [f"{len(rows)} {kind}, such as {', '.join(rows[:EXAMPLES])}" for kind, rows in faults.items() if rows]
        if self.reverted:
            misses.append(f"the plan's version went back {self.reverted} times")
        if (self.silence_s or 0) > MAX_SILENCE_S:
            misses.append(f"nothing was written for {self.silence_s:.0f} s")
        return [f"{self.name}: {miss}" for miss in misses]


def _differences(expected: Iterable[model.Row], written: Iterable[str]) -> tuple[int, list[str], list[str], list[str]]:
    due = Counter("|".join("" if value is None else str(value) for value in row) for row in expected)
    found = Counter(written)
    surplus = list((found - due).elements())
    repeated, wrong = [row for row in surplus if row in due], [row for row in surplus if row not in due]
    return due.total(), list((due - found).elements()), repeated, wrong


@dataclass(frozen=True)
class Table:
    """It has no key, so that a repeat shows."""

    name: str
    columns: str
    model: Callable[[Inputs], Iterable[model.Row]]
    as_modelled: str
    # How the rows of each source are in the order in which it read them, if they are stamped with a version.
    as_read: str | None = None

    def definition(self) -> str:
        return f"CREATE TABLE {self.name} ({self.columns}, written timestamptz DEFAULT clock_timestamp())"

    def await_rows(self, inputs: Inputs, database: Database) -> None:
        due = sum(1 for _ in self.model(inputs))
        has_all = f"SELECT count(*) >= {due} FROM {self.name}"
        wait_until(f"{due} rows in {self.name}", lambda: database.query(has_all) == ["t"], every_s=2)

    def compare(self, inputs: Inputs, database: Database) -> Comparison:
        rows = database.query(f"SELECT {self.as_modelled} FROM {self.name}")
        gaps = f"SELECT written - lag(written) OVER (ORDER BY written) AS gap FROM {self.name}"
        [silence_s] = database.query(f"SELECT coalesce(extract(epoch FROM max(gap)), 0) FROM ({gaps}) AS gaps")
        reverted = "0"
        if self.as_read:
            steps = f"SELECT version - lag(version) OVER ({self.as_read}) AS step FROM {self.name}"
            [reverted] = database.query(f"SELECT count(*) FROM ({steps}) AS steps WHERE step < 0")
        differences = _differences(self.model(inputs), rows)
        return Comparison(self.name, *differences, silence_s=float(silence_s), reverted=int(reverted))


TABLES = [
    Table(
        "totals",
        "sensor text, seq int, ts timestamptz, value int, readings int, total bigint, version int",
        model.totals,
        "sensor, seq, value, readings, total",
        "PARTITION BY split_part(sensor, '-', 1) ORDER BY seq",
    ),
    Table(
        "windows",
        "sensor text, window_start timestamptz, window_end timestamptz, readings int, total int, peak int",
        model.windows,
        "sensor, (extract(epoch FROM window_start) * 1000)::bigint, readings, total, peak",
    ),
    Table("settled", "seq int, price int, paid int, version int", model.settled, "seq, price, paid", "ORDER BY seq"),
    Table(
        "sightings",
        "n int, x int, y int, area int, track int, sightings int, middle_forward int, version int",
        model.sightings,
        "n, x, y, area, track, sightings, middle_forward",
        "ORDER BY n",
    ),
]


def compare_alerts(inputs: Inputs, received: Path) -> Comparison:
    """An MQTT sink may repeat records after a crash."""
    fields = ["sensor", "seq", "value", "readings", "total"]
    messages = (json.loads(line) for line in received.read_text().split("\n")[:-1])
    rows = ("|".join(str(message.get(field)) for field in fields) for message in messages)
    return Comparison("alerts", *_differences(model.alerts(inputs), rows), may_repeat=True)
