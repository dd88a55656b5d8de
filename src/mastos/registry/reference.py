"""A champion's validation, case by case, which monitoring compares its later results with.

A study's outputs move on with each training, so promotion keeps the table, and the version's tags hold its hash.
"""

from typing import Any

import pandas as pd

from mastos.cohort.tables import read_stored, write_table
from mastos.core.bundle import Bundle
from mastos.core.compute import scratch_folder
from mastos.core.errors import InputError, Problem, bad_input
from mastos.core.hashing import hash_file
from mastos.registry.champion import run_bundle
from mastos.registry.kept import kept_table, share
from mastos.study.familiarity import KnownInput, coordinates_of
from mastos.study.features import stored_inputs
from mastos.study.predicting import held_out_inputs
from mastos.study.study import Endpoint

FORMAT_VERSION = "1"
_HASH_TAG, _FORMAT_TAG = "mastos.validation_sha256", "mastos.validation_format"
_RECOMPUTED = (
    "No validation was kept with this champion, or it is neither in this study nor on its remote. So the champion was "
    "run on today's held-out cases, without those that it is known to be trained on."
)


def keep_reference(endpoint: Endpoint, bundle: Bundle) -> dict[str, str]:
    """Keep the predictions on which the study's own bundle just passed, and return the tags that find them again."""
    table = _with_coordinates(endpoint, bundle, read_stored(endpoint.output("predictions.csv")))
    with scratch_folder() as scratch:
        write_table(path := scratch / "validation.csv", table)
        kept = kept_table(endpoint.root, sha256 := hash_file(path), [path])
    assert kept is not None
    share(endpoint.root, kept)
    return {_HASH_TAG: sha256, _FORMAT_TAG: FORMAT_VERSION}


def reference_of(endpoint: Endpoint, version: Any, bundle: Bundle) -> tuple[pd.DataFrame, list[str]]:
    """Return a champion's validation as a predictions table with coordinates, and anything to be said about it."""
    if (stated := version.tags.get(_FORMAT_TAG, FORMAT_VERSION)) != FORMAT_VERSION:
        raise bad_input(f"a champion's validation of format {FORMAT_VERSION}", f"format {stated}", "Upgrade Mastos.")
    if _HASH_TAG in version.tags and (kept := kept_table(endpoint.root, version.tags[_HASH_TAG])):
        return read_stored(kept), []
    try:
        return _recomputed(endpoint, bundle), [_RECOMPUTED]
    except InputError as error:
        expected, found = f"the validation of version {version.version}", "none kept"
        remedy = "It is then run on the held-out cases. Bring them up to date: `mastos sync`, and `dvc repro`."
        raise InputError(Problem(expected, found, remedy), *error.problems) from None


def _recomputed(endpoint: Endpoint, bundle: Bundle) -> pd.DataFrame:
    with scratch_folder() as scratch:
        champion = run_bundle(endpoint, bundle, path := scratch / "validation.csv")
        table = read_stored(path) if champion else pd.DataFrame()
    if champion and (training := champion.training):
        rows = champion.predictions
        table = table[~(training.saw_patient(rows) | training.saw_file(rows)).to_numpy()]
    if table.empty:
        raise bad_input("held-out cases that the champion was not trained on", "none", "Set `external_sites`.")
    table = table.assign(cohort="external")
    if (own := endpoint.output("predictions.csv")).exists():
        stored = read_stored(own)
        out_of_fold = stored[(stored["model"] == bundle.id) & (stored["cohort"] == "internal")]
        table = pd.concat([out_of_fold, table], ignore_index=True) if len(out_of_fold) else table
    return _with_coordinates(endpoint, bundle, table)


def _with_coordinates(endpoint: Endpoint, bundle: Bundle, table: pd.DataFrame) -> pd.DataFrame:
    if KnownInput.read(bundle) is None:
        return table
    task = endpoint.task
    cohorts = [held_out_inputs(endpoint, task.load(bundle))]
    # Where each model extracts for itself, the development cases' results are those of its folds.
    if not task.models_extract and (table["cohort"] == "internal").any():
        cohorts.append(stored_inputs(task, endpoint, "development"))
    found = [own for inputs in cohorts if (own := coordinates_of(task, bundle, inputs)) is not None]
    return table.join(pd.concat(found), on="case_id") if found else table
