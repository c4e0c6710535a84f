"""One line of the results."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None
    beside: str = ""

    def __str__(self) -> str:
        target = ""
        if self.at_least is not None:
            target = f"{'meets' if self.value >= self.at_least else 'MISSES'} >= {self.at_least:g}"
        if self.at_most is not None:
            target = f"{'meets' if self.value <= self.at_most else 'MISSES'} <= {self.at_most:g}"
        return f"{self.what:<48} {self.value:>8.2f} {self.unit:<18} {target:<14} {self.beside}".rstrip()
