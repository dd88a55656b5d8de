"""The predict and explain stages, and the one path from a model's inputs to its predictions."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pandas as pd

from mastos.cohort.covariates import read_by_case
from mastos.cohort.tables import write_table
from mastos.core.bundle import Bundle, Card, open_bundle
from mastos.core.errors import InputError, bad_input
from mastos.core.files import read_json, write_json, write_text
from mastos.study.covariates import answerable, with_covariates
from mastos.study.familiarity import KnownInput
from mastos.study.features import stored_inputs
from mastos.study.held_out import record_stage
from mastos.study.predictions import predictions_table, study_predictions
from mastos.study.store import CaseStore, Inputs, prune
from mastos.study.study import Endpoint
from mastos.study.task import Answers, Model, Result, Task
from mastos.study.workspace import COHORTS


def screened(model: Model[Result], inputs: Inputs[Result]) -> Inputs[Result]:
    """Return the inputs with each one failed that the model was not made for."""
    entries = [entry if entry.reason else replace(entry, reason=model.objection_to(entry)) for entry in inputs.entries]
    return replace(inputs, entries=entries)


def answer(task: Task[Any, Result], bundle: Bundle, model: Model[Result], inputs: Inputs[Result]) -> Answers:
    """Return a bundle's answers: its model's, joined with any covariates, and held against the input that it knows."""
    answers, known = with_covariates(bundle.card, model.predict, inputs), KnownInput.read(bundle)
    return known.judge(task.samples(inputs), answers) if known and len(answers.values) else answers


def cohort_table(endpoint: Endpoint, cohort: str, card: Card, inputs: Inputs[Any], answers: Answers) -> pd.DataFrame:
    """Return a cohort's rows of the predictions table."""
    task = endpoint.task
    return task.with_references(endpoint, cohort, predictions_table(task, card, inputs, answers))


def keep_evidence(endpoint: Endpoint, cohort: str, inputs: Inputs[Any], answers: Answers, table: pd.DataFrame) -> None:
    """Bring the cohort's folder of evidence up to date, if the task has one."""
    if endpoint.task.evidence:
        (folder := endpoint.output(endpoint.task.evidence, cohort)).mkdir(parents=True, exist_ok=True)
        kept: Iterable[str] = CaseStore(folder, inputs.extractor).finish(inputs) if endpoint.task.models_extract else []
        kept = [*kept, *(answers.draw(folder, table) if answers.draw else [])]
        prune(folder, kept)
        if not kept:
            write_text(folder / "README.txt", "This kind of model has no pictures of its answers.\n")


def held_out_inputs(endpoint: Endpoint, model: Model[Result]) -> Inputs[Result]:
    """Return the study's stored results if they are this model's. Another model, such as the champion, makes its own.

    Input of another kind is refused outright, because a champion that failed every case would lose to any model.
    """
    task, rows = endpoint.task, endpoint.read_manifest("external")

    def refusal(expected: str, found: str) -> InputError:
        remedy = "Prepare every case alike. A model for other input needs another name: a new endpoint, or `study`."
        return bad_input(expected, found, remedy, endpoint.manifest("external"))

    if len(rows) and (objection := model.objection_to_cohort(rows)):
        raise refusal(*objection)
    stored_inputs(task, endpoint, "external")
    own = endpoint.output(str(task.evidence)) if task.models_extract else endpoint.task_output(task.store)
    if (inputs := CaseStore(own / "external", model.extractor).open(rows)) is None:
        # This lies outside DVC's outputs, and is kept: a gate and a promotion would otherwise each do it all.
        store = CaseStore(endpoint.output("champion"), model.extractor, endpoint.hash_memo)
        inputs = store.fill(rows)
        prune(store.folder, store.keys(rows))
    if any(model.objection_to(entry) for entry in inputs.entries if not entry.reason):
        raise refusal("a cohort of the input that the model was trained on", "other input")
    return inputs


def predict_held_out(endpoint: Endpoint, bundle: Bundle) -> pd.DataFrame:
    """Return any bundle's predictions for the endpoint's held-out cohort."""
    model = endpoint.task.load(bundle)
    if bundle.folder != endpoint.output("model"):
        _require_covariates(endpoint, bundle.card)
    inputs = held_out_inputs(endpoint, model)
    return cohort_table(endpoint, "external", bundle.card, inputs, answer(endpoint.task, bundle, model, inputs))


def _require_covariates(endpoint: Endpoint, champion: Card) -> None:
    """Refuse a held-out cohort in which the champion could use a covariate of under half of the cases."""
    rows = endpoint.read_manifest("external")
    for covariate in champion.covariates if len(rows) else ():
        readings = [reading for reading, _ in read_by_case(covariate, rows).values()]
        unused = sum(bool(own.expected) or own.is_rare or covariate.column not in rows for own in readings)
        if 2 * unused > len(readings):
            expected = f"held-out cases with {covariate.name} as the champion learnt it"
            found = f"{unused} of {len(readings)} without it, or with it written otherwise"
            remedy = "Restore that column, which a new model need not use, so that the two can be compared."
            raise bad_input(expected, found, remedy, endpoint.data)


def run(endpoint: Endpoint) -> None:
    """Run the study's bundle on the held-out cohort, and join the out-of-fold predictions."""
    task, bundle = endpoint.task, open_bundle(endpoint.output("model"))
    model = task.load(bundle)
    if task.models_extract:
        # Each image's result can be read as soon as it is stored.
        record_stage(endpoint, "predict", bundle.id)
        store = CaseStore(endpoint.output(str(task.evidence), "external"), model.extractor, endpoint.hash_memo)
        inputs = store.fill(endpoint.read_manifest("external"))
    else:
        inputs = held_out_inputs(endpoint, model)
    answers = answer(task, bundle, model, inputs)
    external = cohort_table(endpoint, "external", bundle.card, inputs, answers)
    record_stage(endpoint, "predict", bundle.id)
    keep_evidence(endpoint, "external", inputs, answers, external)
    write_table(endpoint.output("predictions.csv"), study_predictions(endpoint, external, bundle))
    print(f"{endpoint.name}, external: {len(inputs.rows)} rows, {inputs.new} measured now.")


def explain(endpoint: Endpoint) -> None:
    """Have the task explain its predictions, and write what it found beside the training's history."""
    card = open_bundle(endpoint.output("model")).card
    cohorts = {cohort: answerable(card, stored_inputs(endpoint.task, endpoint, cohort)) for cohort in COHORTS}
    found = endpoint.task.explain(endpoint, cohorts)
    write_json(endpoint.output("analysis.json"), read_json(endpoint.output("training.json")) | found)
