"""A cohort's bags as training reads them: each file once, and from then on one scratch copy that all workers share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mastos.core.arrays import Array, Floats, Ints
from mastos.core.checkpoints import scratch_file
from mastos.core.progress import progress
from mastos.pathology.subtype.mil.poolings import Poolings

_SAMPLES_KEPT, _MOST_FEATURES_MAPPED = 4, 2**26


@dataclass(frozen=True)
class Bags:
    """Each case's bag, label, patient group and site. A bag is loaded when it is needed, and not kept."""

    load: Callable[[int], Floats]
    labels: Ints
    groups: Array
    sites: Array
    class_count: int

    def origins(self, rows: Ints) -> tuple[Ints, Array, Array]:
        """Return these cases' labels, sites and patient groups."""
        return self.labels[rows], self.sites[rows], self.groups[rows]


@dataclass(frozen=True)
class Batch:
    """Several bags, with their tiles one below the other."""

    tiles: Tensor
    sizes: list[int]

    @classmethod
    def of(cls, bags: list[Floats]) -> "Batch":
        """Return these bags, each tiles × features, as one batch."""
        return cls(torch.from_numpy(np.concatenate(bags)), [len(bag) for bag in bags])

    def to(self, device: torch.device) -> "Batch":
        """Return the batch on this device."""
        return Batch(self.tiles.to(device), self.sizes)

    @cached_property
    def poolings(self) -> list[Poolings]:
        """Each bag's, which are worked out once however many probes ask."""
        return [Poolings(tiles) for tiles in self.tiles.split(self.sizes)]

    def membership(self) -> Tensor:
        """Return whether each tile is in each bag, as bags × tiles."""
        numbers = torch.arange(len(self.sizes), device=self.tiles.device)
        return numbers[:, None] == numbers.repeat_interleave(numbers.new_tensor(self.sizes))


def packed(bags: Iterable[Floats], most_tiles: int = 1024, most_bags: int = 64) -> Iterator[Batch]:
    """Yield the bags in their order, as many in a batch as the two limits allow. A large bag is a batch by itself."""
    waiting: list[Floats] = []
    for bag in bags:
        if waiting and (len(waiting) == most_bags or sum(map(len, waiting)) + len(bag) > most_tiles):
            yield Batch.of(waiting)
            waiting = []
        waiting.append(bag)
    if waiting:
        yield Batch.of(waiting)


@dataclass(frozen=True)
class Samples:
    """The tiles that training sees of each bag: all of a small one, and a random sample of a large one."""

    bags: Bags
    path: Path
    starts: Ints
    sizes: Ints
    """The number of tiles in each whole bag."""
    means: Floats
    variances: Floats
    poolings: Floats
    """Those of each whole bag."""
    most: int | None
    """How many tiles of a bag are used at a time."""

    def __getstate__(self) -> dict[str, Any]:
        """A worker maps the file for itself."""
        return {name: value for name, value in vars(self).items() if name != "_tiles"}

    @cached_property
    def is_small(self) -> bool:
        """Whether a worker may hold all the tiles at once."""
        return bool(self.starts[-1] * self.means.shape[1] <= _MOST_FEATURES_MAPPED)

    @cached_property
    def _tiles(self) -> Floats:
        return self._mapped(0, self.starts[-1])

    def _mapped(self, start: int, end: int) -> Floats:
        width = self.means.shape[1]
        return np.asarray(np.memmap(self.path, np.float32, "r", 4 * width * int(start), (int(end - start), width)))

    def kept(self, row: int) -> Floats:
        """Return all that was copied of a bag."""
        start, end = self.starts[row], self.starts[row + 1]
        # Pages that stay mapped count against a worker's memory limit, so a large file is mapped a bag at a time.
        return self._tiles[start:end] if self.is_small else self._mapped(start, end)

    def fixed(self, rows: Ints) -> Iterator[Batch]:
        """Yield these bags in batches, with the same tiles every time."""
        return packed(self.kept(row)[: self.most] for row in rows)

    def passes(self, rows: Ints, prepare: Callable[[Batch], Batch]) -> Callable[[], Iterable[Batch]]:
        """Return a function that gives the `fixed` batches, prepared. A small cohort is prepared only once."""
        if self.is_small:
            return list(map(prepare, self.fixed(rows))).copy
        return lambda: map(prepare, self.fixed(rows))

    def whole(self, rows: Ints) -> Iterator[Batch]:
        """Yield these bags in batches, with all of their tiles."""
        return packed(kept if len(kept := self.kept(row)) == self.sizes[row] else self.bags.load(row) for row in rows)

    def moments(self, rows: Ints) -> tuple[Floats, Floats]:
        """Return each feature's mean and SD over the tiles of these bags, with every case weighing the same."""
        means = self.means[rows]
        return means.mean(axis=0), spread_of(means, self.variances[rows].mean(axis=0))


def spread_of(values: Floats, further_variance: Floats | float = 0) -> Floats:
    """Return each column's SD. It is infinite where the column is constant, so that dividing by it gives 0."""
    spread = np.sqrt(values.var(axis=0, dtype=float) + further_variance)
    return np.where(spread > 1e-6 * np.abs(values).max(axis=0), spread, np.inf)


@contextmanager
def sampled(bags: Bags, most: int | None) -> Iterator[Samples]:
    """Read each bag once, and keep up to four times `most` of its tiles in a scratch file while the block runs."""
    kept, sizes, means, variances, poolings = [0], [], [], [], []
    with scratch_file("tiles") as path:
        with path.open("wb") as file:
            for row in progress(range(len(bags.labels)), "bags", len(bags.labels)):
                sizes.append(len(bag := bags.load(row)))
                poolings.append(Poolings(torch.from_numpy(bag)).values.numpy())
                if most and len(bag) > most:
                    bag = bag[np.random.default_rng(row).permutation(len(bag))[: _SAMPLES_KEPT * most]]
                file.write(np.ascontiguousarray(bag, np.float32).data)
                kept.append(len(bag))
                means.append(bag.mean(axis=0, dtype=float))
                variances.append(bag.var(axis=0, dtype=float))
        summaries = np.array(means), np.array(variances), np.array(poolings)
        yield Samples(bags, path, np.cumsum(kept), np.array(sizes), *summaries, most)
