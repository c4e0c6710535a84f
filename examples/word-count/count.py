"""A bolt that counts each word. Garua keeps the counts, so that they move with it."""

from pystorm import Bolt, Tuple


class Count(Bolt):
    def process(self, tup: Tuple) -> None:
        word, before = tup.values
        count = (before or 0) + 1
        self.emit([count], stream="state")
        self.emit([word, count])


if __name__ == "__main__":
    Count().run()
