"""The predictions table: one row a case, whether or not it could be predicted."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mastos.cohort.feature_table import feature_columns
from mastos.cohort.files import tissue_hashes
from mastos.cohort.scores import SAMPLING_ERROR
from mastos.cohort.settings import IN_A_SET
from mastos.cohort.tables import ID_COLUMNS, as_floats, read_stored
from mastos.core.bundle import Bundle, Card
from mastos.core.covariates import COVARIATES_ALONE, IMAGE_ALONE
from mastos.stats.conformal import score_range
from mastos.study.familiarity import UNFAMILIARITY
from mastos.study.store import FAILED, OK, PARTIAL, WITHHELD, Inputs
from mastos.study.task import Answers, Task
from mastos.study.workspace import TRAINING, Workspace

ERROR_RANGE, SPANS = ("error_low", "error_high"), "spans_cutoffs"

# Columns that Mastos writes. A covariate under such a name is carried as `covariate_<name>`.
_RESERVED = {"cohort", "endpoint", "evidence", "file_sha256", "flags", "fold", "model", "model_evidence", "overlay"}
_RESERVED |= {"predicted", "question", "reason", "score", "status", "trained_on", "prediction_set", UNFAMILIARITY}
_RESERVED |= {*ERROR_RANGE, SPANS}
_PROBABILITIES = ("p_", IMAGE_ALONE, COVARIATES_ALONE)


def keep_covariates_apart(rows: pd.DataFrame, task: Task[Any, Any]) -> pd.DataFrame:
    """Return the rows with each column under its `covariate_column`."""
    return rows.rename(columns=lambda name: covariate_column(name, task))


def covariate_column(name: str, task: Task[Any, Any]) -> str:
    """Return a column's name, with `covariate_` before it if it means something else to Mastos or the task."""
    taken = {*_RESERVED, *task.writes, *(f"{column}_sha256" for column in task.path_columns)}
    taken |= set() if task.classifies else {"label"}
    taken |= set() if task.has("expand_rows") else {"core"}
    prefixes = (*_PROBABILITIES, "reader_") if task.classifies else _PROBABILITIES
    return f"covariate_{name}" if name in taken or name.startswith(prefixes) else name


def answer_columns(predictions: pd.DataFrame, task: Task[Any, Any]) -> list[str]:
    """Return the columns that hold the model's numbers."""
    numbers = (*task.numbers, *ERROR_RANGE, UNFAMILIARITY)
    return [column for column in predictions if column.startswith(_PROBABILITIES) or column in numbers]


def read_answers(path: Path, task: Task[Any, Any]) -> pd.DataFrame:
    """Return a stored predictions table with the model's numbers as numbers, and the rest as text."""
    table = read_stored(path)
    return table.assign(**as_floats(table[answer_columns(table, task)]))


def predictions_table(task: Task[Any, Any], card: Card, inputs: Inputs[Any], answers: Answers) -> pd.DataFrame:
    """Return a row for each case, with its answer, the call that the bundle's rule makes of it, and its covariates."""
    rows, values = inputs.rows, answers.values
    values = _with_calls(card, values) if card.classes else _with_errors(card, values, task.cutoffs)
    values = values.assign(**{UNFAMILIARITY: values.get(UNFAMILIARITY, np.nan)})
    withheld = values.index.isin(list(answers.withheld))
    answer = values.columns.difference([*task.describes, UNFAMILIARITY, "flags"])
    values = values.assign(**{column: values[column].mask(withheld) for column in answer})
    rows = rows.assign(file_sha256=tissue_hashes(rows)) if "core" in rows else rows
    leading = [column for column in ("patient_id", "site", "label") if column in rows]
    hashes = [f"{column}_sha256" for column in task.path_columns if column != "file"]
    read = {*ID_COLUMNS, "label", "synthetic", *task.path_columns, *hashes, *task.input_columns, *feature_columns(rows)}
    carried = [column for column in rows if column not in read]
    cases = pd.DataFrame({c: _joined(rows, c, " " if c == "file_sha256" else "+") for c in (*leading, *carried)})
    synthetic = _joined(rows.reindex(columns=["case_id", "synthetic"], fill_value=""), "synthetic", "") == "true"
    values = values.reindex(cases.index)
    values = values.assign(flags=values["flags"].fillna("") if "flags" in values else "")
    marks = (synthetic | card.provenance.synthetic).map({True: "true", False: "false"})
    parts = [cases[leading], values, _status(inputs, answers), marks, cases[carried]]
    return pd.concat(parts, axis=1).rename_axis("case_id").reset_index()


def _with_calls(card: Card, values: pd.DataFrame) -> pd.DataFrame:
    """Return a classifier's values with its calls and its prediction sets, each of which holds the call."""
    probabilities, classes = values[[f"p_{name}" for name in card.classes]], np.array(card.classes)
    called, sets = card.decision.call(probabilities.to_numpy()), [""] * len(values)
    if card.uncertainty and card.uncertainty.thresholds:
        members = probabilities.to_numpy() >= card.uncertainty.thresholds
        members[np.arange(len(members)), called] = True
        sets = [IN_A_SET.join(classes[own]) for own in members]
    calls = probabilities.assign(predicted=pd.Index(card.classes)[called], prediction_set=pd.Index(sets, dtype=str))
    return calls.join(values.drop(columns=probabilities.columns))


def _with_errors(card: Card, values: pd.DataFrame, cutoffs: tuple[float, ...]) -> pd.DataFrame:
    """Return a scorer's values with the range of its validated error, and the cut-offs that lie within it."""
    margin = card.uncertainty.margin if card.uncertainty else None
    score, error = as_floats(values.reindex(columns=["score", SAMPLING_ERROR])).to_numpy(float).T
    # The validated error may be that of full counts, so a sample's own comes on top.
    ends = (score + np.outer((-1, 1), np.nan_to_num(error))).clip(0, 100)
    lows, highs = np.round(score_range(ends, np.nan if margin is None else margin), 1)
    low, high = lows[0], highs[1]
    spanned = [IN_A_SET.join(f"{cut:g}" for cut in cutoffs if a <= cut <= b) for a, b in zip(low, high, strict=True)]
    return values.assign(**dict(zip(ERROR_RANGE, (low, high), strict=True)), **{SPANS: pd.Index(spanned, dtype=str)})


def _status(inputs: Inputs[Any], answers: Answers) -> pd.DataFrame:
    images = inputs.rows[["case_id"]].assign(reason=[entry.reason for entry in inputs.entries])
    usable = (images["reason"] == "").groupby(images["case_id"], sort=False)
    status = usable.any().map({True: PARTIAL, False: FAILED}).mask(usable.all(), OK)
    has_withheld = status.index.isin([entry.row["case_id"] for entry in inputs.entries if entry.is_withheld])
    status = status.mask(has_withheld & ~usable.any(), WITHHELD)
    table = pd.DataFrame({"status": status, "reason": _joined(images, "reason", " | ")}, dtype=str)
    passed_over = inputs.by_case.keys() - {*answers.values.index, *answers.withheld}
    unanswered = dict.fromkeys(passed_over, "the model gave no answer")
    for status_, reasons in ((FAILED, unanswered | dict(answers.refusals)), (WITHHELD, answers.withheld)):
        for case, reason in reasons.items():
            table.loc[case] = status_, " | ".join(filter(None, [table.loc[case, "reason"], reason]))
    return table


def _joined(rows: pd.DataFrame, column: str, separator: str) -> pd.Series:
    return rows.groupby("case_id", sort=False)[column].agg(lambda cells: separator.join(sorted(set(cells) - {""})))


def with_model(predictions: pd.DataFrame, bundle: Bundle) -> pd.DataFrame:
    """Return the predictions with the endpoint, the question and the ID of the model that made them."""
    return predictions.assign(endpoint=bundle.card.name, question=bundle.card.question.title, model=bundle.id)


def study_predictions(workspace: Workspace[Any], external: pd.DataFrame, bundle: Bundle) -> pd.DataFrame:
    """Return a study's predictions table: the out-of-fold rows with their covariates, and then the held-out ones."""
    internal, rows = read_stored(workspace.output("internal.csv")), read_stored(workspace.manifest("development"))
    covariates = rows.columns.drop(read_stored(workspace.manifest(TRAINING)).columns)
    if len(covariates):
        internal = internal.join(pd.DataFrame({name: _joined(rows, name, "+") for name in covariates}), on="case_id")
    cohorts = [internal.assign(cohort="internal"), external.assign(cohort="external")]
    return with_model(pd.concat(cohorts, ignore_index=True), bundle)
