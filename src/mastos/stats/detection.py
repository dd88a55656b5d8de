"""Scoring found points against marked ones."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import KDTree

from mastos.runtime.arrays import Bools, Floats


def near(points: Floats, others: Floats, radius: float) -> Bools:
    return KDTree(others).query(points)[0] <= radius


def matched(found: Floats, marked: Floats, radius: float) -> Bools:
    """Which found points have a marked one of their own within `radius`, under the pairing that matches most."""
    pairs = KDTree(found).sparse_distance_matrix(KDTree(marked), radius, output_type="ndarray")
    rows, columns = pairs["i"].astype(np.int32), pairs["j"].astype(np.int32)
    graph = coo_array((np.ones(len(pairs)), (rows, columns)), shape=(len(found), len(marked))).tocsr()
    return maximum_bipartite_matching(graph, perm_type="column") >= 0


def overlap_score(shared: float, first: float, second: float) -> float:
    """F1 of counts, and Dice of areas. Undefined where both are empty."""
    return 2 * shared / (first + second) if first + second else np.nan
