"""Events in the manner of the Nexmark benchmark: of each 50, one is a person, three are auctions and the rest bids."""

import json
import random
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

Record = dict[str, Any]

START_MS = 1_700_000_000_000
SPAN_MS = 200_000
FIRST_ID = 1000
FILES = 2
STATES = ["AZ", "CA", "ID", "OR", "WA", "WY"]
CITIES = ["Bend", "Boise", "Cheyenne", "Kent", "Phoenix", "Portland", "Seattle"]
# Nexmark pads its records to these sizes: about 100 bytes of values a bid, 200 a person and 500 an auction.
PADDING = {"bids": 68, "people": 170, "auctions": 470}


def events(count: int) -> Iterator[tuple[str, Record]]:
    dice = random.Random(1)
    letters = "".join(dice.choices("abcdefghijklmnopqrstuvwxyz", k=4096))
    people = auctions = 0

    def pick(known: int, recent: int, hot_share: float) -> int:
        """One of the latest ids. One of each hundred is hot."""
        if dice.random() < hot_share:
            return FIRST_ID + (known - 1) // 100 * 100
        return FIRST_ID + dice.randrange(max(known - recent, 0), known)

    for number in range(count):
        record: Record = {"ts": START_MS + number * SPAN_MS // count}
        if number % 50 == 0:
            kind = "people"
            record |= {"id": FIRST_ID + people, "name": f"person {people}"}
            record |= {"city": dice.choice(CITIES), "state": dice.choice(STATES)}
            people += 1
        elif number % 50 <= 3:
            kind = "auctions"
            record |= {"id": FIRST_ID + auctions, "seller": pick(people, 1000, 0.75), "category": dice.randint(10, 14)}
            auctions += 1
        else:
            kind = "bids"
            record |= {"auction": pick(auctions, 100, 0.5), "bidder": pick(people, 1000, 0.75)}
            record["price"] = round(100 * 10 ** (6 * dice.random()))
        at = dice.randrange(3000)
        yield kind, record | {"extra": letters[at : at + PADDING[kind]]}


def write(folder: Path, count: int) -> dict[str, list[Record]]:
    """Writes a folder of files for each kind of event, and gives the events too."""
    written: dict[str, list[Record]] = {kind: [] for kind in PADDING}
    compact = json.JSONEncoder(separators=(",", ":")).encode
    with ExitStack() as stack:
        files = {}
        for kind in PADDING:
            (folder / kind).mkdir(exist_ok=True)
            files[kind] = [stack.enter_context((folder / kind / f"{n}.jsonl").open("w")) for n in range(FILES)]
        for kind, record in events(count):
            files[kind][len(written[kind]) % FILES].write(compact(record) + "\n")
            written[kind].append(record)
    return written
