"""Recording `mastos predict` and `mastos evaluate` as looks, where they are given a study's held-out cases."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mastos.cohort.consistency import with_site
from mastos.cohort.feature_table import feature_columns, is_telling
from mastos.cohort.files import tissue_hashes
from mastos.cohort.names import key
from mastos.cohort.tables import as_floats, read_stored
from mastos.core.bundle import Bundle
from mastos.core.errors import InputError
from mastos.core.hashing import hash_value
from mastos.study.held_out import HeldOut
from mastos.study.workspace import find_root

if TYPE_CHECKING:
    from mastos.validation.predictions import Predictions

# A table whose numbers were rounded to two decimals is still the same model's.
_ROUNDING = 0.0051


def _cohorts_around(paths: Iterable[Path]) -> list[HeldOut]:
    """Return the held-out cohorts of every study that holds the working folder or a path, through a link or not."""
    folders = {folder for path in (Path(), *paths) for folder in (path.absolute(), *path.absolute().parents)}
    roots = sorted(set(filter(None, map(find_root, folders))))
    return [cohort for root in roots for cohort in HeldOut.all_in(root)]


def _record(cohort: HeldOut, seen: pd.Series, **facts: Any) -> None:
    patients = len(cohort.rows[seen].drop_duplicates(["site", "patient_id"]))
    cohort.record(patients_seen=patients, **facts)
    print(f"Held-out patients of {cohort.root.name} in this input: {patients}. See `mastos history {cohort.name}`.")


def _has_labels_among(cohort: HeldOut, classes: Iterable[str]) -> bool:
    labels = set(cohort.rows.get("label", [])) - {""}
    return bool(labels) and set(map(key, labels)) <= set(map(key, classes))


def _hashes(rows: pd.DataFrame) -> list[pd.Series]:
    """Return each hash by which a manifest's rows are known: of a TMA core, of the whole file, and of a bag's slide."""
    return [tissue_hashes(rows), *(rows[name] for name in rows if name.endswith("file_sha256"))]


def _with_hash_among(rows: pd.DataFrame, hashes: Iterable[str]) -> pd.Series:
    wanted = set(hashes) - {""}
    return pd.concat([own.isin(wanted) for own in _hashes(rows)], axis=1).any(axis=1)


def record_predict(bundle: Bundle, rows: pd.DataFrame, sources: list[str], paths: Iterable[Path]) -> None:
    """Record a look, before predicting. A case is known by its content or its `sources`, whatever it is now called."""
    folders = {Path(file).parent for file in rows.get("file", []) if file}
    others = (rows[name] for name in rows if name.endswith("_file_sha256"))
    given = {*tissue_hashes(rows), *sources, *(one for column in others for one in column)}
    for cohort in _cohorts_around([*paths, *folders]):
        # Endpoints share images. A model for another question shows nothing about this one.
        if cohort.name == bundle.card.name or _has_labels_among(cohort, bundle.card.classes):
            seen = _with_hash_among(cohort.rows, given) | _with_same_features(cohort.rows, rows)
            if seen.any():
                _record(cohort, seen, command="mastos predict", bundle=bundle.id)


def _with_same_features(held_out: pd.DataFrame, rows: pd.DataFrame) -> pd.Series:
    """A row of features has no file, and its hash changes with the model's choice of columns. So compare the values."""
    own, theirs = ({key(column): column for column in feature_columns(table)} for table in (held_out, rows))
    if not (shared := sorted(own.keys() & theirs.keys())):
        return pd.Series(False, held_out.index)
    given = set(_feature_marks(rows, [theirs[name] for name in shared]))
    return pd.Series([mark in given for mark in _feature_marks(held_out, [own[n] for n in shared])], held_out.index)


def _feature_marks(rows: pd.DataFrame, columns: list[str]) -> list[tuple[bytes, str]]:
    marks = []
    for values, case in zip(as_floats(rows[columns]).to_numpy(np.float32), rows["case_id"], strict=True):
        marks.append((np.nan_to_num(values).tobytes(), "" if is_telling(values) else case))
    return marks


def record_evaluate(table: "Predictions", paths: Iterable[Path], **judgement: Any) -> None:
    """Record a look, before showing a verdict."""
    for cohort, seen in held_out_in(table, paths):
        _record(cohort, seen, command="mastos evaluate", bundle=_model_of(table, cohort), **judgement)


def held_out_in(table: "Predictions", paths: Iterable[Path]) -> list[tuple[HeldOut, pd.Series]]:
    """Return each held-out cohort that the table is about, with which of its rows.

    Another tool's table has no hashes, so IDs at a site count too.
    """
    hashes = table.frame["file_sha256"].str.split().explode().dropna()
    patients = {*with_site(table.frame, "patient_id").str.casefold(), *table.frame["patient_id"].str.casefold()}
    matches = []
    for cohort in _cohorts_around(paths):
        seen = _with_hash_among(cohort.rows, hashes) | with_site(cohort.rows, "patient_id").str.casefold().isin(
            patients
        )
        if seen.any() and ("label" in cohort.rows) == table.classifies:
            matches.append((cohort, seen))
    # Where endpoints share patients, the classes tell which the table is about. Renamed classes could be of any.
    fitting = [(cohort, seen) for cohort, seen in matches if _has_labels_among(cohort, table.names)]
    matches = fitting or matches
    # Two tasks may have the same patients and classes, and then the files tell.
    same_files = [(cohort, seen) for cohort, seen in matches if _with_hash_among(cohort.rows, hashes).any()]
    return same_files or matches


def _model_of(table: "Predictions", cohort: HeldOut) -> str:
    """Return the ID of the bundle that made the table, or else a hash of its numbers.

    The study's own predictions are known by their numbers, so that an edited copy counts as another model.
    """
    named = set(table.frame.get("model", []))
    stated = named.pop() if len(named) == 1 else ""
    own, agrees = _compare_with_study(table, cohort)
    if re.fullmatch("[0-9a-f]{16}", stated) and (stated != own or agrees):
        return str(stated)
    return own if agrees else hash_value(sorted(np.nan_to_num(table.predicted, nan=-1).round(6).tolist()))[:16]


def _compare_with_study(table: "Predictions", cohort: HeldOut) -> tuple[str, bool]:
    """Return the model of the study's predictions, and whether the table agrees with them on held-out cases.

    The model is empty where the two cannot be compared.
    """
    with suppress(InputError, KeyError, ValueError):
        stored = read_stored(cohort.outputs / "predictions.csv").rename(columns=key).set_index("case_id")
        # The other rows are out-of-fold, which `predict` does not give again.
        stored = stored[stored["cohort"] == "external"]
        if (in_both := table.frame["case_id"].isin(stored.index).to_numpy()).any():
            columns = [key(f"p_{name}") for name in table.names] if table.classifies else ["score"]
            numbers = as_floats(stored.loc[table.frame["case_id"][in_both], columns])
            agrees = np.allclose(numbers, table.predicted[in_both], rtol=0, atol=_ROUNDING, equal_nan=True)
            return stored["model"].iloc[0], bool(agrees)
    return "", False
