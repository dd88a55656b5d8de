"""Searching a bundle for patients' values, and making the bundles that a careless or ill-meaning sender might."""

import json
import shutil
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from mastos.core.bundle import CARD
from mastos.core.hashing import hash_file
from mastos.core.weights import read_weights, write_weights

V1 = Path(__file__).parents[1] / "stored" / "v1"


def holding_patients(arrays, features):
    """The names of the arrays with a patient's value or row in them, as it was measured or as a z-score."""
    features = np.asarray(features, float)
    centre, spread = np.nanmean(features, axis=0), np.nanstd(features, axis=0) + 1e-300
    scores = np.nan_to_num((features - centre) / spread)
    values, counts = np.unique(np.concatenate([features, scores]), return_counts=True)
    # A shared or a round number is nobody's in particular, and in single precision some would match by chance.
    own = np.sort(np.r_[values[(counts == 1) & (abs(values - values.round(5)) > 1e-9)], np.inf])

    def has_value(array):
        stored = array[np.isfinite(array)]
        return (own[np.searchsorted(own, stored - 1e-12 * abs(stored))] <= stored + 1e-12 * abs(stored)).any()

    def has_row(array):
        rows = array.reshape(-1, len(centre)).astype(float)
        with np.errstate(over="ignore"):
            return (cdist(np.concatenate([rows, (rows - centre) / spread]), scores, "chebyshev") < 1e-3).any()

    return {
        name
        for name, array in arrays.items()
        if (array.dtype == float and has_value(array)) or (array.shape[-1:] == centre.shape and has_row(array))
    }


def altered(source, folder, name=CARD, change=None):
    """A copy of a bundle in which `change` has edited one file's content, and whose card vouches for the result."""
    path = shutil.copytree(source, folder, copy_function=shutil.copyfile) / name
    if isinstance(change, bytes):
        path.write_bytes(change)
    elif change and path.suffix == ".json":
        change(content := json.loads(path.read_text()))
        path.write_text(json.dumps(content))
    elif change:
        change(content := read_weights(path))
        write_weights(path, content)
    if name != CARD:
        card = json.loads((folder / CARD).read_text())
        (folder / CARD).write_text(json.dumps(card | {"files": card["files"] | {name: hash_file(path)}}))
    return folder
