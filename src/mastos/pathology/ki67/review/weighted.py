"""The International Ki67 Working Group's weighted global score, as a reviewer counts it without the model.

They estimate what share of the invasive tumour's area stains at each of four levels, and count 100 nuclei in each of
four fields that stand for those levels. Each level's mean score then weighs by its share.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

from mastos.report.scores import percent

LEVELS = ("negligible", "low", "medium", "high")
FIELDS, CELLS_A_FIELD = 4, 100


@dataclass(frozen=True)
class Field:
    """A counted field. Its name is its level and a number, such as `low 2`."""

    name: str
    positive: int = 0
    cells: int = 0

    @property
    def level(self) -> str:
        """The level of staining that it stands for."""
        return self.name.partition(" ")[0]


@dataclass(frozen=True)
class WeightedCount:
    """Each level's percentage of the tumour's area, and the fields that have cells so far."""

    shares: Mapping[str, float]
    counted: tuple[Field, ...] = ()

    @property
    def planned(self) -> list[str]:
        """The fields to count: one for each level that is present, and the others where one stands for most area."""
        numbers = Counter(level for level in LEVELS if self.shares.get(level))
        while 0 < numbers.total() < FIELDS:
            numbers[max(numbers, key=lambda level: self.shares[level] / numbers[level])] += 1
        return [f"{level} {number + 1}" for level, count in numbers.items() for number in range(count)]

    @property
    def fields(self) -> list[Field]:
        """The planned fields, and any others of a present level that were counted before the shares were changed."""
        fields = {name: Field(name) for name in self.planned} | {own.name: own for own in self.counted}
        present = [own for own in fields.values() if self.shares.get(own.level)]
        return sorted(present, key=lambda own: (LEVELS.index(own.level), own.name))

    @property
    def missing(self) -> list[str]:
        """The levels that are present, and of which no cell is counted yet."""
        begun = {own.level for own in self.fields if own.cells}
        return [level for level in LEVELS if self.shares.get(level) and level not in begun]

    @property
    def score(self) -> float | None:
        """The weighted global score, once every level that is present has a field."""
        if self.missing:
            return None
        scores: dict[str, list[float]] = {}
        for own in filter(lambda own: own.cells, self.fields):
            scores.setdefault(own.level, []).append(100 * own.positive / own.cells)
        return fmean([fmean(own) for own in scores.values()], [self.shares[level] for level in scores])

    def in_words(self) -> dict[str, str]:
        """Return what the score rests on, by title."""
        shares = ", ".join(f"{level} {self.shares[level]:g}%" for level in LEVELS if self.shares.get(level))
        return {"Tumour's area": shares} | {
            f"Field {own.name}": f"{own.positive} positive of {own.cells}, {percent(100 * own.positive / own.cells)}"
            for own in self.fields
            if own.cells
        }

    @property
    def warning(self) -> str:
        """What a reader should know if a field was left before it was full."""
        short = ", ".join(own.name for own in self.fields if 0 < own.cells < CELLS_A_FIELD)
        return short and f"Fields of fewer than {CELLS_A_FIELD} cells: {short}."
