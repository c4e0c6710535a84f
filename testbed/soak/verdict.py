"""The tables that the soak prints, and what it missed."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from . import network
from .gauges import SLACK, Gauges
from .operations import KINDS, Operations
from .outputs import Comparison

EVENTS_COUNTED = ["region-restarted", "leader-replaced", "adapt-started"]
EVENTS_FORBIDDEN = ["guarantee-broken", "plan-failed"]


class Verdict:
    def __init__(self) -> None:
        self.misses: list[str] = []
        self._lines: list[str] = []

    def _table(self, rows: Sequence[Sequence[object]]) -> None:
        widths = [max(len(str(cell)) for cell in column) for column in zip(*rows)]
        self._lines += ["  ".join(str(cell).ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows]
        self._lines.append("")

    def add_outputs(self, comparisons: list[Comparison]) -> None:
        rows: list[list[object]] = [["OUTPUT", "EXPECTED", "LOST", "REPEATED", "WRONG", "LONGEST SILENCE"]]
        for each in comparisons:
            repeated = f"{len(each.repeated)} (allowed)" if each.may_repeat else len(each.repeated)
            silence = "" if each.silence_s is None else f"{each.silence_s:.0f} s"
            rows.append([each.name, each.expected, len(each.lost), repeated, len(each.wrong), silence])
            self.misses += each.misses()
        self._table(rows)

    def add_gauges(self, gauges: Gauges) -> None:
        rows = [["PROCESS", "LONGEST LIFE", *(gauge.upper() for gauge in SLACK)]]
        for name in [network.COORDINATOR, *network.NODES]:
            trends = gauges.trends(name)
            if not trends:
                self.misses.append(f"{name} was not measured in both quarters")
                continue
            cells = [f"{round(each.early, 1):g} -> {round(each.late, 1):g}" for each in trends]
            rows.append([name, f"{gauges.longest_life_s(name) / 60:.0f} min", *cells])
            grown = ((each, cell) for each, cell in zip(trends, cells) if not each.is_flat())
            self.misses += [f"{name}: {each.gauge} grew, {cell}" for each, cell in grown]
        self._table(rows)

    def add_faults(self, faults: Counter[str]) -> None:
        self._lines.append("faults: " + ", ".join(f"{count} {kind}" for kind, count in faults.most_common()))

    def add_operations(self, operations: Operations) -> None:
        counts = (f"{operations.done[kind]} of {operations.tried[kind]} {kind}" for kind in KINDS)
        self._lines.append("done: " + ", ".join(counts))
        self.misses += [f"no {kind} were done" for kind in KINDS if not operations.done[kind]]

    def add_report(self, report: dict[str, Any]) -> None:
        """The testbed's, which tells of processes that ended by themselves."""
        kinds = Counter(event["kind"] for event in report["events"])
        self._lines.append("events: " + ", ".join(f"{kinds[kind]} {kind}" for kind in EVENTS_COUNTED))
        self.misses += [f"{it['kind']}: {it['message']}" for it in report["events"] if it["kind"] in EVENTS_FORBIDDEN]
        self.misses += [f"{it['expectation']}: {it['observed']}" for it in report["verdicts"] if not it["passed"]]

    def __str__(self) -> str:
        ending = "FAILED" if self.misses else "PASSED: the output is exact, and every process stayed flat"
        return "\n".join([*self._lines, "", *(f"MISS  {miss}" for miss in self.misses), ending])
