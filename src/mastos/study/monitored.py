"""The folders that `mastos predict` wrote, read as one table of a model's new cases for `mastos monitor`.

Users add to a folder's predictions.csv and save it in a spreadsheet, so it is read as a user's table. Every note here
goes into the history, and so names a folder by its number and no case.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from mastos.cohort.cases import class_labels
from mastos.cohort.names import key
from mastos.cohort.scores import outside
from mastos.cohort.tables import ID_COLUMNS, TRAINED_ON, Table, read_table
from mastos.core.arrays import Bools
from mastos.core.bundle import Bundle
from mastos.core.errors import Problem, bad_input, raise_all
from mastos.report.wording import counted, listed
from mastos.study.familiarity import UNFAMILIARITY, KnownInput
from mastos.study.late_truth import OTHER_GRADE, Truth
from mastos.study.run_record import COORDINATES, PREDICTIONS, RECORD, read_coordinates, read_record
from mastos.study.store import OK, PARTIAL, UNANSWERED
from mastos.validation.monitoring import COMPONENT
from mastos.validation.monitoring.cases import FOLDER

_WORKBOOK = "predictions.xlsx"
_GIVEN_BEFORE = "were given before, and count only there"
_OF_ANOTHER = "another model than the champion made, and that are left out"
# A spreadsheet may save an answer with fewer digits than it had.
_DIGITS_OF_AN_ANSWER = 2


def read_results(
    folders: Sequence[Path], labels: Sequence[Table], bundle: Bundle, truth: Truth, validation: pd.DataFrame
) -> tuple[pd.DataFrame, list[str]]:
    """Return the bundle's cases that are new, with their folders' numbers and their truth, and what was left out."""
    parts, seen, remarks = [], set(), defaultdict[str, list[str]](list)
    for number, folder in enumerate(folders, 1):
        own, said = (None, [_GIVEN_BEFORE]) if folder.resolve() in seen else _read_folder(folder, bundle, truth)
        seen.add(folder.resolve())
        parts += [] if own is None else [own.assign(**{FOLDER: number})]
        for remark in said:
            remarks[remark].append(str(number))
    if not parts:
        remedy = "Predict these cases with the champion, into new folders. `mastos history` shows when it changed."
        raise bad_input(f"results of the champion, the model {bundle.id}", "only those of other models", remedy)
    notes = [f"Folders that {remark}: {listed(numbers)}." for remark, numbers in remarks.items()]
    cases, changed = _each_once(pd.concat(parts, ignore_index=True), _answers(bundle), notes)
    for table in labels:
        late, unmatched = truth.joined(table, cases)
        if unmatched and _OF_ANOTHER not in remarks and late.isna().all(axis=None):
            remedy = "Write the IDs, and any sites, as in predictions.csv."
            raise bad_input(
                "cases of the champion's results", f"{unmatched} others, and none of those", remedy, table.path
            )
        cases, count = _with_truth(cases, late)
        changed += count
        if unmatched:
            notes.append(f"A table of labels has {counted(unmatched, 'case')} that the champion's results lack.")
    if changed:
        notes.append(f"The truth of {counted(changed, 'case')} was given twice and differs. The later one counts.")
    cases = _without_known(cases, validation, notes)
    if "other_label" in cases and cases.reindex(columns=["label"]).isna().all(axis=None):
        notes.append(f"The results' `label` is another question's. This model's belongs in {truth.in_words}.")
    if "label" in cases and (count := int((cases["label"] == OTHER_GRADE).sum())):
        notes.append(f"Cases that cannot be judged, since their grade is none of the model's classes: {count}.")
    return cases, notes


def _answers(bundle: Bundle) -> list[str]:
    return [f"p_{name}" for name in bundle.card.classes] or ["score"]


def _truth_columns(cases: pd.DataFrame) -> list[str]:
    return [column for column in cases if column == "label" or column.startswith("reader_")]


def _read_folder(folder: Path, bundle: Bundle, truth: Truth) -> tuple[pd.DataFrame | None, list[str]]:
    """Return a folder's cases, or None if another model made it, and what is amiss with it."""
    if not (folder / PREDICTIONS).is_file() and not (folder / RECORD).is_file():
        found = f"one without {PREDICTIONS}" if folder.is_dir() else "a file" if folder.exists() else "nothing there"
        raise bad_input("a folder that `mastos predict` wrote", found, "Give each folder that was its --out.", folder)
    record, given = read_record(folder) if (folder / RECORD).is_file() else ({}, None)
    table = read_table(folder / PREDICTIONS, ("case_id", "status", *([] if "model" in record else ["model"])))
    models = set(table.text("model")) - {""}
    # A spreadsheet takes an ID such as 12e4567890123456 for a number, so the record is believed first.
    if record.get("model", bundle.id if bundle.id in models else None) != bundle.id:
        return None, [_OF_ANOTHER]
    if len(models) > 1:
        raise bad_input("one model's results", f"those of {len(models)}", "Keep each run's own table.", table.path)
    table = _as_given(table, given)
    cases, notes = _checked(table, bundle, truth), []
    if (folder / _WORKBOOK).is_file():
        workbook = _as_given(read_table(folder / _WORKBOOK, ("case_id",)), given)
        if len(truth.read(workbook).columns):
            cases, count = _with_truth(cases, truth.joined(workbook, cases)[0])
            notes += [f"have another truth for some cases in {_WORKBOOK}, which counts"] if count else []
    if given is not None and given["case_id"].nunique() > len(cases):
        notes.append(f"have lost rows of their {PREDICTIONS}, so that failures may go unseen")
    if (coordinates := read_coordinates(folder, record)) is not None:
        cases = cases.join(coordinates, on="case_id")
    elif KnownInput.read(bundle) and not cases["status"].isin(UNANSWERED).all():
        notes.append(f"lack an intact {COORDINATES}, so that a shift of their input goes unseen")
    return cases, notes


def _as_given(table: Table, given: pd.DataFrame | None) -> Table:
    """Restore the IDs that a spreadsheet took for numbers or dates, by the hash of each case's input."""
    frame = table.frame.assign(**{c: "" for c in (*ID_COLUMNS, "file_sha256") if c not in table.frame})
    if given is not None and "file_sha256" in given:
        cases = given.groupby("case_id", as_index=False).agg(
            patient_id=("patient_id", "first"),
            site=("site", "first"),
            file_sha256=("file_sha256", lambda hashes: " ".join(sorted(set(hashes) - {""}))),
        )
        by_hash = cases.drop_duplicates("file_sha256", keep=False).set_index("file_sha256")
        is_known = frame["file_sha256"].isin(by_hash.index) & ~frame["file_sha256"].duplicated(keep=False)
        for column in ID_COLUMNS:
            original = frame["file_sha256"].map(by_hash[column]).where(is_known, "")
            # A site that was typed in or corrected stays.
            is_spoilt = original.str.fullmatch(r"0\d+") if column == "site" else original != ""
            frame[column] = frame[column].mask(is_spoilt.astype(bool), original)
    return replace(table, frame=frame)


def _checked(table: Table, bundle: Bundle, truth: Truth) -> pd.DataFrame:
    """Return the table's cells, with the answers as numbers and the classes as the model spells them."""
    answers, classes, frame = _answers(bundle), bundle.card.classes, table.frame
    columns, remedy = [key(column) for column in answers], "Restore it as `mastos predict` wrote it."
    raise_all(table.missing_columns([*columns, *(["predicted"] if classes else [])], remedy))
    problems: list[Problem] = []
    values = np.column_stack([table.numbers(column, problems, 0.01 if classes else 1) for column in columns])
    problems += outside(table, columns, values, 1 if classes else 100)
    problems += table.problems(frame["case_id"][frame["case_id"].duplicated()], "case_id", "each case once", remedy)
    problems += _of_the_status(table, np.asarray(np.isfinite(values).all(axis=1)), remedy)
    is_answered, read = frame["status"].isin([OK, PARTIAL]), {UNFAMILIARITY: table.numbers(UNFAMILIARITY, problems)}
    if classes:
        read["predicted"] = calls = class_labels(table, classes, "predicted")
        problems += table.problems(calls[is_answered & ~calls.isin(classes)], "predicted", " or ".join(classes), remedy)
    raise_all(problems)
    values = np.where(is_answered.to_numpy()[:, None], np.minimum(values, 1 if classes else 100), np.nan)
    # An endpoint's own column is `label` here, whatever its name in the study.
    known = replace(truth, columns=(*truth.columns[:1], "label")).read(table)
    dropped = [*columns, *_truth_columns(frame), *(column for column in frame if column.startswith(COMPONENT))]
    return frame.drop(columns=dropped).assign(**dict(zip(answers, values.T, strict=True)), **read).join(known)


def _of_the_status(table: Table, has_answer: Bools, remedy: str) -> Iterator[Problem]:
    status, known = table.frame["status"], (OK, PARTIAL, *UNANSWERED)
    yield from table.problems(status[~status.isin(known)], "status", " or ".join(known), remedy)
    if len(rows := status.index[status.isin([OK, PARTIAL]) & ~has_answer]):
        yield Problem("the answer of each case that had one", "empty cells", remedy, table.path, tuple(map(int, rows)))


def _with_truth(cases: pd.DataFrame, late: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """Return the cases with the later truth wherever there is one, and the number whose earlier truth it changed."""
    earlier, later = cases.reindex(columns=late.columns).astype(object), late.astype(object)
    differs = (earlier.notna() & later.notna() & (earlier != later)).any(axis=1)
    return cases.assign(**later.where(later.notna(), earlier)), int(differs.sum())


def _each_once(cases: pd.DataFrame, answers: list[str], notes: list[str]) -> tuple[pd.DataFrame, int]:
    """Keep the first result for each input, whatever its ID, with the truth of any later one.

    Inputs that give no answer may be alike, as empty files are, so those must also share their ID.
    """
    has_answer = cases[answers].notna().all(axis=1) & (cases["file_sha256"] != "")
    names = (cases["site"] + "/" + cases["case_id"]).mask(has_answer, "")
    marks = [cases["file_sha256"], names, *(cases[column].round(_DIGITS_OF_AN_ANSWER) for column in answers)]
    same = cases.groupby(marks, dropna=False, sort=False).ngroup()
    if not (is_repeat := same.duplicated()).any():
        return cases, 0
    notes.append(f"Cases that repeat an earlier one, and count only once: {is_repeat.sum()}.")
    latest = cases[_truth_columns(cases)].groupby(same).transform("last")
    return _with_truth(cases[~is_repeat], latest[~is_repeat])


def _without_known(cases: pd.DataFrame, validation: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Leave out the cases that the champion was trained or validated on, which are no new evidence."""
    hashes = set(validation["file_sha256"].str.split().explode().dropna())
    is_known = cases["file_sha256"].map(lambda own: not hashes.isdisjoint(own.split())).astype(bool)
    is_known |= cases.reindex(columns=[TRAINED_ON])[TRAINED_ON] == "file"
    if is_known.any():
        notes.append(f"Cases that are left out, since the champion was trained or validated on them: {is_known.sum()}.")
    return cases[~is_known]
