"""A slide's cells as the model counted them, with the corrections played over them."""

from typing import Any

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from mastos.core.arrays import Bools, Floats, Ints
from mastos.pathology.ki67.counted import Counted
from mastos.pathology.ki67.nuclei.cells import Cells, Kind
from mastos.stats.detection import near
from mastos.view.journal import Event, standing

MOST_SHOWN = 6000
TAKEN_OUT = ("exclude", "control")
"""The kinds of area whose cells stop counting, until an `include` brings them back."""
_DECIDING = (*TAKEN_OUT, "include")


class Corrected:
    """A slide's cells under review. A cell's number never changes: the model's come first, then the added ones.

    What becomes of an added cell is decided as the events are played, so that it holds whichever of them is undone.
    Its event says how far `apart` from others it must be, and whether it lies `in_region`. Events of release 0.1.0
    say neither, and their cells count as they did when they were signed.
    """

    def __init__(self, model: Counted) -> None:
        self.model = model
        self._start()

    def _start(self) -> None:
        self.x, self.y = np.ascontiguousarray(self.model.cells.xy.T)
        self.positive = self.model.cells.positive
        self.removed, self.excluded, self.touched = (np.zeros(len(self.x), bool) for _ in range(3))
        self.void = np.zeros(len(self.x), bool)
        """The added cells that were undone, or that would double another. They are among the `removed`."""
        self.areas: list[Event] = []
        self.fields: dict[str, list[int]] = {}
        """The cells that were added in each field of a weighted count."""
        self.played = 0

    def follow(self, events: list[Event]) -> None:
        """Catch up with `events`, all of the slide's so far. Only an undo needs them played from the start."""
        if any(event.kind == "undo" for event in events[self.played :]):
            self._start()
        kept = {event.id for event in standing(events)}
        for event in events[self.played :]:
            self._play(event, event.id in kept)
        self.played = len(events)

    def _play(self, event: Event, stands: bool) -> None:
        if stands and "area" in event.facts:
            inside = self.within(event.area)
            self.areas.append(event)
            if event.kind in _DECIDING:
                self.excluded[inside] = event.kind in TAKEN_OUT
            elif event.kind == "replace":
                self.removed[inside] = True
        elif stands and "cell" in event.facts:
            cell = event.facts["cell"]
            self.touched[cell] = True
            if event.kind == "remove":
                self.removed[cell] = True
            else:
                self.positive[cell] = event.kind == "positive"
        if event.facts.get("cells"):
            self._add(event, stands)
        if stands and event.kind == "replace":
            self._keep_regions(event.area)

    def _add(self, event: Event, stands: bool) -> None:
        x, y, positive = np.array(event.facts["cells"], np.float32).T
        void, excluded = np.full(len(x), not stands), False
        if stands and "apart" in event.facts:
            void = self.are_taken(np.column_stack([x, y]), event.facts["apart"], event.kind == "include")
        if stands and "in_region" in event.facts:
            excluded = not self.counts_at(x[0], y[0], event.facts["in_region"])
        if event.facts.get("field"):
            self.fields.setdefault(event.facts["field"], []).append(len(self.x))
        new = {"x": x, "y": y, "positive": positive, "removed": void, "void": void, "excluded": excluded}
        for name, values in (new | {"touched": event.kind == "add"}).items():
            old = getattr(self, name)
            setattr(self, name, np.concatenate([old, np.full(len(x), values, old.dtype)]))

    def are_taken(self, xy: Floats, apart: float, by_removed_cells: bool = False) -> Bools:
        """Return which places have a cell within `apart` pixels. What a reviewer removed is not proposed again."""
        rows = self._in_box(*(xy.min(axis=0) - apart), *(xy.max(axis=0) + apart))
        rows = rows[~(self.void if by_removed_cells else self.removed)[rows]]
        return near(xy, np.column_stack([self.x[rows], self.y[rows]]), apart)

    def counts_at(self, x: float, y: float, in_region: bool) -> bool:
        """Return whether a cell would count here: as the last area drawn around it says, or else the row's region."""
        for event in reversed(self.areas):
            if event.kind in _DECIDING and shapely.intersects_xy(event.area, x, y):
                return event.kind == "include"
        return in_region

    def drawn(self, *kinds: str) -> BaseGeometry:
        """Return all the areas of these kinds as one."""
        return shapely.union_all([event.area for event in self.areas if event.kind in kinds])

    def counted_area(self, region: BaseGeometry) -> BaseGeometry:
        """Return a region as the reviewer has added to it and taken from it."""
        for event in self.areas:
            if event.kind in _DECIDING:
                region = region - event.area if event.kind in TAKEN_OUT else region | event.area
        return region

    def corrections_outside(self, area: BaseGeometry) -> int:
        """Return how many cells that were added, changed or removed lie outside an area, other than excluded ones."""
        is_added = np.arange(len(self.x)) >= len(self.model.cells)
        changed = ~self.void & ~self.excluded & np.where(is_added, ~self.removed, self.touched)
        changed[self.within(area) if not area.is_empty else []] = False
        return int(changed.sum())

    def _keep_regions(self, replaced: BaseGeometry) -> None:
        """Regions that were drawn here hold for cells from QuPath too. Those from an earlier file give way."""
        self.areas = [event for event in self.areas if not event.facts.get("imported")]
        for event in self.areas:
            if event.kind in _DECIDING and not (area := event.area & replaced).is_empty:
                self.excluded[self.within(area)] = event.kind in TAKEN_OUT

    def _in_box(self, left: float, top: float, right: float, bottom: float) -> Ints:
        return np.flatnonzero((self.x >= left) & (self.x <= right) & (self.y >= top) & (self.y <= bottom))

    def within(self, area: BaseGeometry) -> Ints:
        """Return the numbers of the cells in an area, removed ones too."""
        near = self._in_box(*area.bounds)
        shapely.prepare(area)
        return near[shapely.intersects_xy(area, self.x[near], self.y[near])]

    @property
    def counts(self) -> Bools:
        """Whether each cell counts towards the score."""
        return ~(self.removed | self.excluded)

    def cells(self, rows: Bools | Ints | None = None) -> Cells:
        """Return these cells, or by default those that count."""
        rows = self.counts if rows is None else rows
        kinds = np.where(self.positive[rows], Kind.POSITIVE, Kind.NEGATIVE)
        return Cells.of(np.column_stack([self.x[rows], self.y[rows]]), kinds)

    def cells_by_field(self) -> dict[str, Cells]:
        """Return the cells that count in each field of a weighted count that has any."""
        rows = {name: np.array(own)[self.counts[own]] for name, own in self.fields.items()}
        return {name: self.cells(own) for name, own in rows.items() if len(own)}

    def in_view(self, left: float, top: float, right: float, bottom: float) -> dict[str, Any]:
        """Return the cells in a box, or a sample that favours no class or place and holds still as the view moves."""
        rows = self._in_box(left, top, right, bottom)
        rows = rows[~self.removed[rows]]
        if sampled := len(rows) > MOST_SHOWN:
            rows = rows[rows.astype(np.uint32) * np.uint32(2654435761) < 2**32 * MOST_SHOWN / len(rows)]
        columns = {name: getattr(self, name)[rows].astype(int) for name in ("positive", "excluded", "touched")}
        columns |= {"cell": rows, "x": self.x[rows].astype(float).round(1), "y": self.y[rows].astype(float).round(1)}
        return {"sampled": sampled} | {name: values.tolist() for name, values in columns.items()}


def listed(cells: Cells) -> list[list[float]]:
    """Return cells as an event holds them."""
    return np.column_stack([cells.xy, cells.positive]).astype(float).round(1).tolist()
