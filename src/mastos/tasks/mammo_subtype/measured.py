"""The table of measured features: how it is made from manifest rows, stored, and reduced to cases."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mastos.cohort.feature_table import feature_columns
from mastos.cohort.tables import as_floats, read_stored, write_table
from mastos.features.lesion import ALGORITHM_VERSION
from mastos.features.settings import LesionSettings
from mastos.runtime.files import read_json, write_json
from mastos.runtime.hashing import hash_file
from mastos.tasks.mammo_subtype.settings import Params
from mastos.tasks.measuring import measure_rows
from mastos.tasks.predictions import FAILED, OK
from mastos.tasks.study import StudyTask

Recipe = dict[str, Any]
"""All that decides a lesion's features. A bundle carries it as its preprocessing."""


def recipe_of(params: Params) -> Recipe:
    if params.feature_table:
        return {"input": "table"}
    lesion = params.features.model_dump(mode="json", exclude={"perturbation_mm"})
    return {"input": "images", "algorithm_version": ALGORITHM_VERSION, "lesion": lesion}


def measure(rows: pd.DataFrame, recipe: Recipe, store: Path, perturbation_mm: float | None = None) -> pd.DataFrame:
    if recipe["input"] == "images":
        return measure_rows(rows, LesionSettings(**recipe["lesion"], perturbation_mm=perturbation_mm), store)
    features = as_floats(rows[feature_columns(rows)])
    empty = features.isna().all(axis=1)
    about = {"status": np.where(empty, FAILED, OK), "reason": np.where(empty, "every feature is empty", "")}
    return pd.concat([rows[["case_id"]].assign(**about, overlay="", variant=0), features], axis=1)


def _label(run: StudyTask, cohort: str, recipe: Recipe) -> dict[str, Any]:
    table = run.output("features", f"{cohort}.csv")
    return {"recipe": recipe, "manifest_sha256": hash_file(run.manifest(cohort)), "sha256": hash_file(table)}


def store_measured(run: StudyTask, cohort: str, recipe: Recipe, measured: pd.DataFrame) -> None:
    write_table(run.output("features", f"{cohort}.csv"), measured)
    write_json(run.output("features", f"{cohort}.json"), _label(run, cohort, recipe))


def stored_measured(run: StudyTask, cohort: str, recipe: Recipe) -> pd.DataFrame | None:
    """The features stage's table, if it is untouched and was made from today's manifest by this recipe."""
    measured = read_stored(run.output("features", f"{cohort}.csv"))
    return measured if read_json(run.output("features", f"{cohort}.json")) == _label(run, cohort, recipe) else None


def case_features(measured: pd.DataFrame, columns: list[str], variant: int = 0) -> pd.DataFrame:
    """The mean over each case's readable images, indexed by `case_id`."""
    usable = measured[(measured["status"] == OK) & (measured["variant"].astype(int) == variant)]
    return as_floats(usable.reindex(columns=columns)).groupby(usable["case_id"]).mean()
