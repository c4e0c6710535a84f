"""A spout that says `count` sentences, and goes on where it was after a move or a crash."""

import sys
from typing import Any

from pystorm import Spout

SENTENCES = ["the fog comes from the sea", "the sea is cold", "fog is not rain"]


class Sentences(Spout):
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.count: int = storm_conf["count"]
        self.said: int = storm_conf.get("garua.state", 0)

    def next_tuple(self) -> None:
        if self.said == self.count:
            sys.exit(0)
        self.emit([SENTENCES[self.said % len(SENTENCES)]], tup_id=self.said)
        self.said += 1
        self.emit([self.said], stream="state")


if __name__ == "__main__":
    Sentences().run()
