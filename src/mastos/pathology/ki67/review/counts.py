"""A slide's cells as the model counted them, with the corrections played over them."""

from typing import Any

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from mastos.core.arrays import Bools, Ints
from mastos.pathology.ki67.counted import Counted
from mastos.pathology.ki67.nuclei.cells import Cells, Kind
from mastos.view.journal import Event, standing

MOST_SHOWN = 6000


class Corrected:
    """A slide's cells under review. A cell's number never changes: the model's come first, then the added ones."""

    def __init__(self, model: Counted) -> None:
        self.model = model
        self._start()

    def _start(self) -> None:
        self.x, self.y = np.ascontiguousarray(self.model.cells.xy.T)
        self.positive = self.model.cells.positive
        self.removed, self.excluded, self.touched = (np.zeros(len(self.x), bool) for _ in range(3))
        self.areas: list[Event] = []
        self._played = 0

    def follow(self, events: list[Event]) -> None:
        """Catch up with `events`, all of the slide's so far. Only an undo needs them played from the start."""
        if any(event.kind == "undo" for event in events[self._played :]):
            self._start()
        kept = {event.id for event in standing(events)}
        for event in events[self._played :]:
            self._play(event, event.id in kept)
        self._played = len(events)

    def _play(self, event: Event, stands: bool) -> None:
        if stands and "area" in event.facts:
            inside = self.within(event.area)
            self.areas.append(event)
            if event.kind in ("exclude", "include"):
                self.excluded[inside] = event.kind == "exclude"
            elif event.kind == "replace":
                self.removed[inside] = True
        elif stands and "cell" in event.facts:
            cell = event.facts["cell"]
            self.touched[cell] = True
            if event.kind == "remove":
                self.removed[cell] = True
            else:
                self.positive[cell] = event.kind == "positive"
        if added := event.facts.get("cells"):
            x, y, positive = np.array(added, np.float32).T
            new = {"x": x, "y": y, "positive": positive, "removed": not stands, "excluded": False}
            for name, values in (new | {"touched": event.kind == "add"}).items():
                old = getattr(self, name)
                setattr(self, name, np.concatenate([old, np.full(len(x), values, old.dtype)]))
        if stands and event.kind == "replace":
            self._keep_regions(event.area)

    def _keep_regions(self, replaced: BaseGeometry) -> None:
        """Regions that were drawn here hold for cells from QuPath too. Those from an earlier file give way."""
        self.areas = [event for event in self.areas if not event.facts.get("imported")]
        for event in self.areas:
            if event.kind in ("exclude", "include") and not (area := event.area & replaced).is_empty:
                self.excluded[self.within(area)] = event.kind == "exclude"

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

    def in_view(self, left: float, top: float, right: float, bottom: float) -> dict[str, Any]:
        """Return the cells in a box, or a sample that favours no class or place and holds still as the view moves."""
        rows = self._in_box(left, top, right, bottom)
        rows = rows[~self.removed[rows]]
        if sampled := len(rows) > MOST_SHOWN:
            rows = rows[rows.astype(np.uint32) * np.uint32(2654435761) < 2**32 * MOST_SHOWN / len(rows)]
        columns = {name: getattr(self, name)[rows].astype(int) for name in ("positive", "excluded", "touched")}
        columns |= {"cell": rows, "x": self.x[rows].astype(float).round(1), "y": self.y[rows].astype(float).round(1)}
        return {"sampled": sampled} | {name: values.tolist() for name, values in columns.items()}
