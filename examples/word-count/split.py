"""A bolt that emits each word of a sentence. It would run under Storm as it is."""

from pystorm import Bolt, Tuple


class Split(Bolt):
    def process(self, tup: Tuple) -> None:
        for word in tup.values[0].split():
            self.emit([word])


if __name__ == "__main__":
    Split().run()
