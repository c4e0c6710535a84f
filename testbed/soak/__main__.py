"""The command line, which scripts/soak calls."""

import argparse
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

from harness.processes import unwind_on_signals
from harness.waiting import Failure

from .inputs import Inputs
from .run import Soak

MINUTES = range(2, 241)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/soak", usage="[GARUA=BINARY] %(prog)s [MINUTES] [SEED]")
    parser.add_argument("--garua", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--work", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("minutes", metavar="MINUTES", type=int, nargs="?", default=60, help="default: 60")
    parser.add_argument("seed", metavar="SEED", type=int, nargs="?", default=1, help="default: 1")
    arguments = parser.parse_args()
    if arguments.minutes not in MINUTES:
        parser.error(f"MINUTES is {arguments.minutes}, and must be from {MINUTES[0]} to {MINUTES[-1]}")

    folder = arguments.work / f"seed-{arguments.seed}"
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir()
    print(f"soaking for {arguments.minutes} minutes with seed {arguments.seed}; the logs are in {folder}\n", flush=True)
    unwind_on_signals()
    try:
        with ExitStack() as stack:
            verdict = Soak(Inputs(arguments.seed, 60 * arguments.minutes), folder, stack).run(arguments.garua)
    except (Failure, KeyboardInterrupt) as error:
        print(f"error: {str(error) or 'interrupted'}", file=sys.stderr)
        return 1
    print(verdict)
    return 1 if verdict.misses else 0


sys.exit(main())
