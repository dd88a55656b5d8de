"""`mastos.validate`: a kit on another hospital's cases, with no study, git, DVC or network."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from mastos.cohort.cases import UNSTATED_RULE, Cases, set_aside
from mastos.cohort.consistency import one_site_a_patient, one_spelling, one_value_each, with_site
from mastos.cohort.files import missing_files
from mastos.cohort.grades import grade_classes
from mastos.cohort.scores import readers_in_columns
from mastos.cohort.tables import ID_COLUMNS, File, Table, read_table
from mastos.core.bundle import Card
from mastos.core.errors import Problem, bad_input, raise_all
from mastos.core.files import remove
from mastos.core.unversioned import keep_folder_out_of_git
from mastos.report.evaluation import StudyFacts, claim_folder, in_words, write_evaluation
from mastos.report.text import terminal_summary
from mastos.study.command_looks import record_evaluate
from mastos.study.gate import judgement
from mastos.study.inference import Predictor
from mastos.study.kit import open_kit
from mastos.study.late_truth import OTHER_GRADE, Truth
from mastos.study.results import Evaluation
from mastos.study.run_record import PREDICTIONS, RECORD
from mastos.study.study import collecting
from mastos.study.trained_on import knows_its_files
from mastos.study.user_cases import case_rows, table_from_frame
from mastos.validation.evidence_file import EVIDENCE_FILE, evidence_of, write_evidence
from mastos.validation.policy import Policy
from mastos.validation.predictions import read_predictions
from mastos.validation.results import Result
from mastos.validation.verdict import Verdict, decide

_BY_FILES = "Files and sites were compared with those of training. Patients' IDs cannot be, as the kit holds none."
_BY_SITES = "This model is from an earlier Mastos, and knows only the sites that it was trained at, not the files."


@dataclass(frozen=True)
class Validation(Evaluation):
    """A verdict on a kit's model, with the one file that goes back to its sender."""

    evidence: Path
    report: Path


def validate(kit: File, cases: pd.DataFrame | File, *, out: File, overwrite: bool = False) -> Validation:
    """Check a case table, predict its cases with a kit's model, and judge that by the kit's policy.

    Args:
        kit: The folder or the zip file from `mastos export`.
        cases: The case table with its labels or readers' scores, as a file or a DataFrame.
        out: A folder for the predictions, the pictures, the report and evidence.json. Only the last may leave it.
        overwrite: Whether to replace the results of other cases, or of another model, in `out`.

    Returns:
        The verdict and its checks, as `evaluate` gives them, and the paths of the report and of evidence.json.

    Raises:
        InputError: If the kit was changed, or the table is faulty.

    Example:
        >>> mastos.validate("kit", "cases.csv", out="results").verdict
        'pass'
    """
    folder, named = Path(out), [Path(cases)] if isinstance(cases, str | os.PathLike) else []
    with open_kit(Path(kit)) as opened:
        predictor, policy = Predictor(opened.bundle), opened.policy
        given = read_table(named[0], (), hints=(*ID_COLUMNS, "file")) if named else table_from_frame(cases)
        rows, excluded = _checked_rows(predictor, policy, given)
        _claim(folder)
        predictor.predict_into(folder, rows, named, overwrite)
        # From here on, an earlier one would be about other predictions.
        remove(folder / EVIDENCE_FILE)
        table = read_predictions(folder / PREDICTIONS, groups=policy.groups)
        verdict = _as_leakage_was_checked(decide(table, policy), knows_its_files(opened.bundle))
        record_evaluate(table, [*named, folder], **judgement(verdict))
        title = f"{opened.manifest.registered_as}, version {opened.manifest.version}"
        flow = {"rows": len(rows) + len(excluded), "excluded": excluded["exclude_reason"].value_counts().to_dict()}
        notes = [f"This report stays here, as does all else in its folder. Send back {EVIDENCE_FILE} alone."]
        facts = StudyFacts(title, opened.bundle, flow, "", [], notes, [], is_own_model=False)
        write_evaluation(folder, table, verdict, facts)
        evidence = evidence_of(table, verdict, opened.bundle, opened.manifest.policy_sha256, len(excluded))
    write_evidence(folder / EVIDENCE_FILE, evidence)
    summary = terminal_summary(title, verdict)
    return Validation(title, in_words(verdict), summary, folder / EVIDENCE_FILE, folder / "report.html")


def _claim(folder: Path) -> None:
    if (folder / EVIDENCE_FILE).exists() and not (folder / RECORD).exists():
        found = f"an {EVIDENCE_FILE} from elsewhere"
        raise bad_input("a folder without other results", found, "Move it away, or give another --out.", folder)
    claim_folder(folder)
    keep_folder_out_of_git(folder, ("report.html", "verdict.json", "summary.md", "metrics.json", "plots"))


def _as_leakage_was_checked(verdict: Verdict, by_files: bool) -> Verdict:
    """There is no table of the training cases here, but the bundle has looked for them among the hospital's."""

    def checked(leakage: Result) -> Result:
        if by_files:
            return replace(leakage, status="pass", estimate=0, note=_BY_FILES)
        return replace(leakage, note=_BY_SITES)

    return replace(verdict, checks=[checked(own) if own.status == "not_checked" else own for own in verdict.checks])


def _checked_rows(predictor: Predictor, policy: Policy, given: Table) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows to predict and those that are left out, or raise every fault that shows without an image."""
    card, problems = predictor.bundle.card, list[Problem]()
    raise_all(given.missing_columns(ID_COLUMNS[1:], "Add it. The kit's instructions explain each column."))
    stated = set_aside(given)
    if stated.table.frame.empty:
        found = "an `exclude_reason` in every row" if len(given.frame) else "none"
        raise bad_input("cases", found, "Write a row for each image, as the kit's instructions say.", given.path)
    cases = stated
    with collecting(problems):
        cases = _labelled(stated, card, predictor.task.graded) if card.classes else _rated(stated)
    table, has_truth = cases.table, not problems
    if policy.patient_ids_per_site:
        ids = {column: with_site(table.frame, column) for column in ID_COLUMNS[:2] if column in table.frame}
        table = replace(table, frame=table.frame.assign(**ids))
    problems += _faults(table, policy)
    problems += _faults_of_the_truth(table, card, predictor.task.graded) if has_truth else []
    for column in predictor.model.extractor.columns:
        problems += missing_files(table, column) if column in predictor.task.path_columns else []
    with collecting(problems):
        rows = case_rows(predictor.task, card, predictor.model, table, card.covariates)
    raise_all(sorted(dict.fromkeys(problems), key=lambda problem: problem.rows[:1]))
    for reason, count in cases.excluded["exclude_reason"].value_counts().items():
        print(f"{count} rows are left out: {reason!r}.")
    return rows, cases.excluded


def _labelled(stated: Cases, card: Card, graded: bool) -> Cases:
    """Return the cases with their classes in the model's own column of labels, and leave out those without one."""
    table, column = stated.table, card.question.label
    if column not in table.frame and "label" in table.frame:
        print(f"{table.path.name}: the column {table.headers['label']} is read as {column}.")
        names = {"label": column, "label_rule": f"{column}_rule"}
        headers = {names.get(name, name): spelt for name, spelt in table.headers.items()}
        table = replace(table, frame=table.frame.rename(columns=names), headers=headers)
    truth = Truth(card.classes, (column,), graded).read(table)
    if truth.columns.empty:
        raise_all(table.missing_columns([column], f"Give each case's true class there: {' or '.join(card.classes)}."))
    labels = truth["label"].fillna("").astype(str)
    reasons = labels.map({"": f"no {column}", OTHER_GRADE: "another grade"}).fillna("").astype(str)
    if (reasons != "").all():
        raise bad_input(f"cases that are {' or '.join(card.classes)}", "none", "Fill in the labels.", table.path)
    # Grades stay as they are written, in whichever columns, since prediction reads them itself.
    spelt = {} if grade_classes(card.classes, graded) else {column: labels}
    cases = set_aside(replace(table, frame=table.frame.assign(**spelt, exclude_reason=reasons)))
    return Cases(cases.table, pd.concat([stated.excluded, cases.excluded]))


def _rated(stated: Cases) -> Cases:
    """Return the cases with a column of numbers for each reader who scored any."""
    table = readers_in_columns(stated.table, has_model_score=False)
    ratings = Truth((), ()).read(table)
    if not ratings.notna().any(axis=None):
        raise bad_input("scores in a `reader_<name>` column", "none", "Add a pathologist's scores.", table.path)
    used = ratings.dropna(axis=1, how="all").map(lambda score: "" if pd.isna(score) else repr(float(score)))
    frame = table.frame.drop(columns=ratings.columns).join(used.astype(str))
    return replace(stated, table=replace(table, frame=frame))


def _faults(table: Table, policy: Policy) -> Iterator[Problem]:
    """Yield what would keep the predictions from being judged, which is better known before hours of predicting."""
    frame = table.frame
    for column in frame.columns.intersection(ID_COLUMNS):
        yield from table.problems(frame[column][frame[column] == ""], column, "an ID", "Fill it in.")
    for column in frame.columns.intersection([*ID_COLUMNS, *policy.groups]):
        yield from one_spelling(table, column)
    yield from table.missing_columns(policy.groups, "The kit's policy judges each of its groups. Add it.")
    yield from one_site_a_patient(table, "the site's name before each ID")


def _faults_of_the_truth(table: Table, card: Card, graded: bool) -> Iterator[Problem]:
    """Yield each case with two truths, and the labels that were made by another rule than the model's."""
    frame = table.frame
    truths = [card.question.label] if card.classes else frame.filter(regex="^reader_").columns
    for column in truths if "case_id" in frame and not grade_classes(card.classes, graded) else ():
        remedy = "Rows that share a case_id are of one tumour. Correct it, or give each its own case_id."
        yield from one_value_each(table, frame["case_id"], frame[column], f"{column} for case", remedy)
    if card.classes and UNSTATED_RULE not in card.question.rules:
        rules = table.text(column := f"{card.question.label}_rule")
        remedy = "Labels by another rule answer another question. Make them by the model's rule."
        expected = f"labels by the rule {' or '.join(card.question.rules)}"
        yield from table.problems(
            rules[~rules.str.casefold().isin(["", *card.question.rules])], column, expected, remedy
        )
