"""The directions in which hospitals' slides differ whatever their class, and how to shrink features along them."""

import numpy as np

from mastos.core.arrays import Array, Floats, Ints
from mastos.stats.disclosure import FEWEST_PATIENTS

_PRIOR_CASES = 5


def site_signature(values: Floats, labels: Ints, sites: Array, patients: Array) -> Floats:
    """Return a matrix S with a row for each site, such that SᵀS is the covariance of `values` between sites.

    A site's offset is estimated beside the classes' means, so a site with more of one class has no offset for that.
    """
    names, counts = np.unique(sites, return_counts=True)
    # A smaller site's mean is mostly noise, and would carry too much of single patients into the model.
    is_large = np.array([len(set(patients[sites == name])) >= FEWEST_PATIENTS for name in names])
    names, counts = names[is_large], counts[is_large]
    if len(names) < 2:
        return np.zeros((0, values.shape[1]))
    design = np.hstack([sites[:, None] == names, labels[:, None] == np.unique(labels)]).astype(float)
    penalty = np.diag([_PRIOR_CASES] * len(names) + [0] * (design.shape[1] - len(names)))
    offsets = np.linalg.solve(design.T @ design + penalty, design.T @ values)[: len(names)]
    return offsets * np.sqrt(counts / len(sites))[:, None]


def shrinking(variances: Floats, axes: Floats) -> Floats:
    """Return the matrix D for which `x - x DᵀD` divides x by √(1 + variance) along each of these orthonormal axes."""
    return axes * np.sqrt(1 - 1 / np.sqrt(1 + variances.clip(min=0)))[:, None]


def site_directions(values: Floats, labels: Ints, sites: Array, patients: Array, strength: float = 3) -> Floats:
    """Return the `shrinking` of standardised values along the directions that tell their sites apart."""
    _, spreads, axes = np.linalg.svd(site_signature(values, labels, sites, patients), full_matrices=False)
    return shrinking(strength * spreads**2, axes)
