"""The rows that classifiers learn from."""

from dataclasses import dataclass

from mastos.core.arrays import Array, Floats, Ints


@dataclass(frozen=True)
class Samples:
    """Labelled features, with one row for each case or for each view."""

    features: Floats
    labels: Ints
    groups: Array
    """Rows of one group never lie on both sides of a split."""
    class_count: int
    perturbed: Floats | None = None
    """Cases × mask perturbations × features."""
    sites: Array | None = None
    """Given where folds are to keep sites whole."""

    def take(self, rows: Ints) -> "Samples":
        """Return these rows."""
        perturbed, sites = (None if extra is None else extra[rows] for extra in (self.perturbed, self.sites))
        return Samples(self.features[rows], self.labels[rows], self.groups[rows], self.class_count, perturbed, sites)

    @property
    def targets(self) -> range:
        """The classes that get a model against the rest. Two classes need only one."""
        return range(self.class_count) if self.class_count > 2 else range(1, 2)
