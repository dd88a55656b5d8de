"""The train stage: fit the task's model, and write its bundle with its question, its rule and where it came from."""

import hashlib
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mastos.cohort.files import tissue_hashes
from mastos.cohort.settings import ClassifiedCohortSettings
from mastos.cohort.split import too_few_patients
from mastos.cohort.tables import as_floats, write_table
from mastos.core.arrays import Floats, Ints
from mastos.core.bundle import Card, Decision, Provenance, Target, Uncertainty, write_bundle
from mastos.core.errors import raise_all
from mastos.core.files import read_json, write_json
from mastos.core.hashing import hash_file, hash_value
from mastos.stats.auroc import roc_curve
from mastos.stats.conformal import class_thresholds, score_margin
from mastos.study.covariates import fit_covariates, named_columns
from mastos.study.curves import write_curves
from mastos.study.familiarity import KnownInput
from mastos.study.features import stored_inputs
from mastos.study.pipeline import training_params
from mastos.study.predicting import cohort_table, keep_evidence
from mastos.study.question import question_of
from mastos.study.store import UNANSWERED, Inputs
from mastos.study.study import Endpoint
from mastos.study.task import Answers
from mastos.study.trained_on import write_training_files
from mastos.study.workspace import TRAINING

SCORE_COVERAGE = 0.9


def fit_decision(
    probabilities: Floats,
    labels: Ints,
    classes: tuple[str, ...],
    favoured: str | None = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
) -> Decision:
    """Return the rule that treats classes evenly, or that gives the `favoured` class a sensitivity or specificity.

    Dividing calibrated probabilities by the class shares gives the highest balanced accuracy that they allow.
    """
    shares = tuple((np.bincount(labels, minlength=len(classes)) / len(labels)).tolist())
    if favoured is None:
        return Decision(shares=shares)
    number = classes.index(favoured)
    levels, false, true = roc_curve(labels == number, probabilities[:, number])
    # Calling the first `count` levels, each cut lies halfway to the next level. The first cut calls no case.
    cuts = np.concatenate([[np.nextafter(levels[0], 2)], (levels[:-1] + levels[1:]) / 2, [levels[-1] / 2]])
    if sensitivity is not None:
        count, aim = 1 + int(np.argmax(true >= sensitivity - 1e-9)), f"a sensitivity of at least {sensitivity:g}"
    else:
        assert specificity is not None
        count, aim = int((1 - false >= specificity - 1e-9).sum()), f"a specificity of at least {specificity:g}"
    return Decision(shares=shares, target=Target(name=favoured, number=number, threshold=float(cuts[count]), aim=aim))


def run(endpoint: Endpoint) -> None:
    """Write the endpoint's bundle, its out-of-fold predictions and the history of its training."""
    task, inputs = endpoint.task, stored_inputs(endpoint.task, endpoint, "development")
    inputs = replace(inputs, rows=endpoint.read_manifest(TRAINING))
    raise_all(too_few_patients(inputs.cases, endpoint.params.classes))
    covariates = named_columns(endpoint)
    fitted = task.fit(endpoint, replace(inputs, rows=inputs.rows.drop(columns=list(covariates.values()))))
    covariate_model, out_of_fold = fit_covariates(endpoint, inputs, fitted.out_of_fold)
    answered = fitted.inputs or inputs
    answered = replace(answered, rows=answered.rows.assign(**inputs.rows[list(covariates.values())]))
    known, out_of_fold = KnownInput.fit(endpoint, answered, out_of_fold)
    trained_on = inputs.rows[inputs.rows["case_id"].isin(inputs.cases.index)]
    card = Card(
        task=task.name,
        endpoint=endpoint.name,
        classes=endpoint.params.classes,
        question=question_of(endpoint, trained_on),
        decision=decision_of(endpoint.params, inputs, out_of_fold) if task.classifies else Decision(),
        covariate_model=covariate_model,
        description=fitted.description + (f", with the covariates {', '.join(covariates)}" if covariates else ""),
        preprocessing=fitted.preprocessing,
        params=training_params(endpoint),
        provenance=_provenance(endpoint, trained_on, inputs),
    )
    uncertainty = _uncertainty(endpoint, cohort_table(endpoint, "development", card, answered, out_of_fold))
    card = card.model_copy(update={"uncertainty": uncertainty})

    def write_files(folder: Path) -> None:
        fitted.write_files(folder)
        if known:
            known.write(folder)
        hashes = [*tissue_hashes(trained_on), *task.source_hashes(trained_on)]
        write_training_files(folder, hashes, card.provenance.development_sha256)

    write_bundle(endpoint.output("model"), card, write_files)
    table = cohort_table(endpoint, "development", card, answered, out_of_fold)
    keep_evidence(endpoint, "development", answered, out_of_fold, table)
    write_table(endpoint.output("internal.csv"), table)
    write_curves(endpoint, fitted.curves)
    write_json(endpoint.output("training.json" if task.has("explain") else "analysis.json"), fitted.history)
    print(f"{endpoint.name}: {len(inputs.cases)} cases. {card.description}.")


def decision_of(params: ClassifiedCohortSettings, inputs: Inputs[Any], answers: Answers) -> Decision:
    """Fix the rule that params.yaml asks for on the out-of-fold probabilities."""
    aim = params.decision
    probabilities = answers.values.loc[answers.answered, [f"p_{name}" for name in params.classes]].to_numpy()
    labels = inputs.cases.loc[answers.answered, "label"].map(params.classes.index).to_numpy(int)
    return fit_decision(probabilities, labels, params.classes, params.favoured_class, aim.sensitivity, aim.specificity)


def _uncertainty(endpoint: Endpoint, out_of_fold: pd.DataFrame) -> Uncertainty:
    """Fix a classifier's prediction sets, or a scorer's range of error, on the out-of-fold predictions."""
    params, answered = endpoint.params, out_of_fold[~out_of_fold["status"].isin(UNANSWERED)]
    if not endpoint.task.classifies:
        readers = as_floats(answered.filter(regex="^reader_")).mean(axis=1).to_numpy(float)
        margin = score_margin(answered["score"].to_numpy(float), readers, SCORE_COVERAGE)
        return Uncertainty(coverage=SCORE_COVERAGE, margin=margin)
    probabilities = answered[[f"p_{name}" for name in params.classes]].to_numpy(float)
    labels, coverage = answered["label"].map(params.classes.index).to_numpy(int), params.decision.set_coverage
    return Uncertainty(coverage=coverage, thresholds=class_thresholds(probabilities, labels, coverage))


def _provenance(endpoint: Endpoint, development: pd.DataFrame, inputs: Inputs[Any]) -> Provenance:
    fingerprint, manifest = read_json(endpoint.output("fingerprints", "train.json")), endpoint.manifest(TRAINING)
    return Provenance(
        label_rules=tuple(sorted(set(development["label_rule"]))),
        synthetic=inputs.synthetic,
        code_sha256=fingerprint["code"],
        params_sha256=hash_value(training_params(endpoint)),
        development_sha256=hash_file(manifest),
        development_md5=hashlib.md5(manifest.read_bytes(), usedforsecurity=False).hexdigest(),
        development_patients=development["patient_id"].nunique(),
        development_cases=development["case_id"].nunique(),
        development_sites=tuple(sorted(set(development["site"]))),
        versions={"mastos": metadata.version("mastos")} | fingerprint["libraries"],
        feature_versions=inputs.versions,
    )
