"""The train stage: nested cross-validation on the development cohort, then the bundle."""

import numpy as np
import pandas as pd

from mastos.bundle.bundle import Card, write_bundle
from mastos.bundle.estimators import write_estimator
from mastos.cohort.feature_table import PREFIX, feature_columns
from mastos.cohort.split import fold_groups, too_few_patients
from mastos.cohort.tables import write_table
from mastos.models.candidates import Samples
from mastos.models.nested import cross_validate
from mastos.runtime.errors import raise_all
from mastos.runtime.files import write_json
from mastos.tasks.lesions import COLUMNS
from mastos.tasks.mammo_subtype.analysis import analyse
from mastos.tasks.mammo_subtype.measured import case_features, recipe_of
from mastos.tasks.mammo_subtype.settings import Params, params_of
from mastos.tasks.manifests import read_manifest
from mastos.tasks.predictions import case_status, class_answers, predictions_table
from mastos.tasks.provenance import provenance, training_params
from mastos.tasks.store import current_features
from mastos.tasks.study import StudyTask


def samples_of(rows: pd.DataFrame, measured: pd.DataFrame, params: Params) -> tuple[Samples, pd.DataFrame, list[str]]:
    """The usable cases as arrays, their first manifest rows in the same order, and the features' names."""
    columns = feature_columns(measured)
    features = case_features(measured, columns)
    cases = rows.assign(group=fold_groups(rows), site_group=fold_groups(rows, "site"))
    cases = cases.drop_duplicates("case_id").set_index("case_id", drop=False).loc[features.index]
    variants = range(1, measured["variant"].astype(int).max() + 1)
    perturbed = np.stack([case_features(measured, columns, v) for v in variants], axis=1) if variants else None
    labels = cases["label"].map(params.classes.index).to_numpy(int)
    sites = cases["site_group"].to_numpy(str) if params.split.keep_whole == "site" else None
    samples = Samples(features.to_numpy(), labels, cases["group"].to_numpy(str), len(params.classes), perturbed, sites)
    return samples, cases, [column.removeprefix(PREFIX) for column in columns]


def run(study_task: StudyTask) -> None:
    params, rows = params_of(study_task), read_manifest(study_task, "development")
    recipe = recipe_of(params)
    measured = current_features(study_task, "development", recipe)
    samples, cases, names = samples_of(rows, measured, params)
    raise_all(too_few_patients(cases, params.classes))
    result = cross_validate(samples, cases["fold"].to_numpy(int), params.model, study_task.study.seed)

    card = Card(
        task=study_task.task.name,
        classes=params.classes,
        description=f"Radiomics: {result.final.describe()}, chosen by nested cross-validation",
        preprocessing=recipe | {"features": names},
        params=training_params(study_task),
        provenance=provenance(study_task, rows[rows["case_id"].isin(cases.index)]),
    )
    write_bundle(
        study_task.output("model"), card, lambda folder: write_estimator(folder, result.final.model.to_plain())
    )
    answers = class_answers(result.probabilities, cases.index, params.classes)
    inputs = [*COLUMNS, *feature_columns(rows)]
    write_table(
        study_task.output("internal.csv"),
        predictions_table(rows, answers, case_status(measured), card.provenance.synthetic, inputs),
    )
    write_json(study_task.output("analysis.json"), analyse(samples, result, params.classes, names))
    print(f"{len(cases)} cases, {len(names)} features. {card.description}.")
