"""Growing a random forest in which no threshold and no leaf belongs to a single patient."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier

from mastos.core.arrays import Array, Floats, Ints
from mastos.mammography.radiomics.heads import LEAF, Forest
from mastos.stats.disclosure import FEWEST_PATIENTS


def fit_forest(ranks: Floats, labels: Ints, patients: Array, trees: int, seed: int) -> Forest:
    """Grow it on ranks as `ranks_among` gives them.

    A threshold lies halfway between two training values, which a few trees would therefore give away. So the trees
    see whole ranks only.
    """
    whole = np.ceil(ranks - 0.5).astype(np.float32)
    forest = RandomForestClassifier(trees, min_samples_leaf=FEWEST_PATIENTS, random_state=seed).fit(whole, labels)
    numbers = np.unique(patients, return_inverse=True)[1]
    grown = zip(forest.estimators_, forest.estimators_samples_, strict=True)
    pruned = [_pruned(tree.tree_, whole[drawn], numbers[drawn]) for tree, drawn in grown]
    return Forest.of(np.arange(ranks.shape[1]), pruned, np.bincount(labels) / len(labels))


def _pruned(tree: Any, rows: Floats, patients: Ints) -> tuple[Ints, Ints, Floats, Floats]:
    """Return the tree without the splits that leave too few patients on a side. One patient may have several rows."""
    paths = tree.decision_path(rows)
    reached = sparse.csr_array((paths.data, (np.repeat(patients, np.diff(paths.indptr)), paths.indices)))
    is_small = np.bincount(reached.indices, minlength=tree.node_count) < FEWEST_PATIENTS
    children = np.column_stack([tree.children_left, tree.children_right])
    children[is_small[children].all(axis=1)] = LEAF
    # A split with one small side gives way to its other side. Children come after their parents.
    heirs = np.arange(tree.node_count)
    for node in np.flatnonzero((children[:, 0] != LEAF) & is_small[children].any(axis=1))[::-1]:
        heirs[node] = heirs[children[node, is_small[children[node]].argmin()]]
    children, is_kept = np.where(children == LEAF, LEAF, heirs[children]), np.arange(tree.node_count) == heirs[0]
    for node in np.flatnonzero(children[:, 0] != LEAF):
        is_kept[children[node]] |= is_kept[node]
    children = np.where(children == LEAF, LEAF, np.cumsum(is_kept)[children] - 1)
    return children[is_kept], tree.feature[is_kept], tree.threshold[is_kept], tree.value[is_kept, 0]
