"""Runs the benchmarks, and prints each figure beside its peer's and its target."""

import argparse
import sys
from pathlib import Path

from harness.processes import unwind_on_signals
from harness.waiting import Failure

from . import footprint, growth, network, nexmark, sensors
from .bench import Bench

PARTS = {
    "sensors": sensors.measure,
    "nexmark": nexmark.measure,
    "network": network.measure,
    "footprint": footprint.measure,
    "growth": growth.measure,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("parts", metavar="PART", nargs="*", help=f"{', '.join(PARTS)}; default: all")
    parser.add_argument("--kit", type=Path, help="the folder of the peers' kit, which `sensors` needs")
    parser.add_argument("--rounds", type=int, default=3, help="how many runs a median is taken of")
    parser.add_argument("--nexmark-events", type=int, default=2_000_000)
    parser.add_argument("--garua", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--work", type=Path, required=True, help=argparse.SUPPRESS)
    given = parser.parse_args()
    parts = given.parts or list(PARTS)
    if unknown := [part for part in parts if part not in PARTS]:
        parser.error(f"unknown part `{unknown[0]}`; use {', '.join(PARTS)}")
    if given.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if "sensors" in parts and not (given.kit and (given.kit / "sensors.py").is_file()):
        parser.error("`sensors` needs --kit, the folder that has the peers' sensors.py")

    kit = given.kit and given.kit.resolve()
    bench = Bench(given.garua.resolve(), given.work.resolve(), given.rounds, kit, given.nexmark_events)
    unwind_on_signals()
    try:
        for part in parts:
            print(f"\n{part}", flush=True)
            for figure in PARTS[part](bench):
                print(f"  {figure}", flush=True)
    except (Failure, KeyboardInterrupt) as error:
        print(f"error: {str(error) or 'interrupted'}", file=sys.stderr)
        return 1
    return 0


sys.exit(main())
