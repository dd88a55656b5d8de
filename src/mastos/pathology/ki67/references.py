"""What Ki67's scores are compared with: the baseline, the marked cells, and each reader."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from mastos.cohort.tables import as_floats, read_stored
from mastos.core.bundle import open_bundle
from mastos.core.errors import InputError, Problem, bad_input, raise_all
from mastos.pathology.ki67.accuracy import Tally, summary, tally
from mastos.pathology.ki67.counted import Counted
from mastos.pathology.ki67.inputs import MARKS, can_judge, marks_of
from mastos.pathology.ki67.model import Scorer
from mastos.pathology.ki67.nuclei.annotations import Annotations
from mastos.pathology.ki67.nuclei.cells import Kind
from mastos.pathology.ki67.nuclei.patches import patches_of
from mastos.pathology.ki67.scores import FEWEST_CELLS, score_cases
from mastos.pathology.ki67.settings import Params
from mastos.pathology.ki67.training import fold_store, unseen_by
from mastos.pathology.slides.rows import slide_input
from mastos.pathology.slides.slide import Slide
from mastos.study.store import CaseStore, Entry, Inputs, Row, require_unchanged
from mastos.study.study import collecting
from mastos.study.workspace import Workspace

MARKS_READER = "reader_annotations"

_MARKED = ["marked_positive", "marked_negative"]


def _has_marks(row: Row) -> bool:
    return any(row.get(column) for column in MARKS)


def marked_cells(baseline: Inputs[Counted], memo: Path) -> pd.DataFrame:
    """Return for each row its positive and negative cells, if all are marked.

    A faulty annotation stops the stage, or it would go unused.
    """
    counts = pd.DataFrame(index=range(len(baseline.entries)), columns=_MARKED, dtype="Int64")
    problems: list[Problem] = []
    idle = 0
    for number, entry in enumerate(baseline.entries):
        if _has_marks(row := entry.row):
            require_unchanged(row, ("file", "region", *MARKS), memo)
            # A slide that does not open fails alone, with its reason.
            with suppress(InputError), slide_input(row).open() as slide, collecting(problems):
                marks = marks_of(slide, row)
                idle += marks.counted.is_empty and marks.outlined.is_empty
                if marks.whole and can_judge(row) and not (marks.cells.kind == Kind.UNCLASSIFIED).any():
                    counts.loc[number] = marks.cells.positive.sum(), (marks.cells.kind == Kind.NEGATIVE).sum()
    raise_all(problems)
    if idle:
        print(f"{idle} images have no mark, and go unused. Outline one without tumour cells as Region*.")
    return counts


def with_references(
    workspace: Workspace[Params], cohort: str, baseline: Inputs[Counted], table: pd.DataFrame
) -> pd.DataFrame:
    """Return the predictions with the baseline's scores, and with the marks' for cases that no pathologist scored."""
    settings = workspace.params.score
    answers = score_cases(baseline, settings)
    table = table.assign(baseline_score=table["case_id"].map(answers.values.loc[answers.answered, "score"]))
    if MARKS_READER in table:
        return table
    features = read_stored(workspace.output("features", f"{cohort}.csv"))
    marked = as_floats(features[_MARKED]).groupby(features["case_id"]).sum(skipna=False)
    cells = marked.sum(axis=1)
    # Marks give a global score, which is also the hot-spot score of a case with too few cells for a hot spot.
    lacks_hot_spot = (cells < FEWEST_CELLS) & (settings.readers_scored == "hot_spot")
    comparable = (cells > 0) & (lacks_hot_spot | (settings.readers_scored == "global"))
    by_marks = table["case_id"].map((100 * marked["marked_positive"] / cells)[comparable].round(2))
    readers = table.filter(regex="^reader_")
    by_marks = by_marks.mask((readers != "").any(axis=1))
    return table.assign(**{MARKS_READER: by_marks}) if by_marks.notna().any() or readers.columns.empty else table


def analyse(workspace: Workspace[Params], cohorts: dict[str, Inputs[Counted]]) -> dict[str, Any]:
    """Return the figures of the model and the baseline against the marks, and against each reader at each site."""
    from mastos.validation.context import agreement_beside
    from mastos.validation.predictions import read_predictions

    params, table = workspace.params, read_predictions(workspace.output("predictions.csv"))
    flags = table.external.frame["flags"].str.split("; ").explode()
    analysis = {
        "kind": "nuclei",
        "readers_scored": params.score.readers_scored,
        "match_um": params.explain.match_um,
        "flags": flags[flags != ""].value_counts().to_dict(),
        "marks": [figures for cohort in cohorts.items() for figures in _against_marks(workspace, *cohort)],
        "readers": agreement_beside(table, "baseline_score"),
    }
    if params.model == "cascade":
        analysis["networks"] = [figures for cohort in cohorts.items() for figures in _each_network(workspace, *cohort)]
    return analysis


def _marked(
    workspace: Workspace[Params], cohort: str, baseline: Inputs[Counted]
) -> Iterator[tuple[Entry, Entry, Slide, Annotations]]:
    """Yield each annotated row that both counted: the model's entry, the baseline's, the open slide and its marks."""
    scorer = Scorer(open_bundle(workspace.output("model")))
    held_out = CaseStore(workspace.output("slides", "external"), scorer.extractor)
    store_of = cache(lambda fold: held_out if cohort == "external" else fold_store(workspace, fold, False))
    for entry in baseline.entries:
        if not entry.reason and _has_marks(row := entry.row) and can_judge(row):
            if (counted := store_of(row.get("fold")).open(pd.DataFrame([row]))) is None:
                raise bad_input("the model's counts", "none", "Run `dvc repro --force`.", workspace.output("slides"))
            if not counted.entries[0].reason:
                require_unchanged(row, ("file", "region", *MARKS), workspace.hash_memo)
                with slide_input(row).open() as slide:
                    yield counted.entries[0], entry, slide, marks_of(slide, row)


def _against_marks(workspace: Workspace[Params], cohort: str, baseline: Inputs[Counted]) -> list[dict[str, Any]]:
    tallies: dict[str, list[Tally]] = {"model": [], "baseline": []}
    for by_model, by_baseline, _, marks in _marked(workspace, cohort, baseline):
        for name, entry in (("model", by_model), ("baseline", by_baseline)):
            tallies[name].append(tally(baseline.extractor.read(entry), marks, workspace.params.explain.match_um))
    return [{"cohort": cohort, "of": name} | summary(own) for name, own in tallies.items() if own]


def _each_network(workspace: Workspace[Params], cohort: str, baseline: Inputs[Counted]) -> list[dict[str, Any]]:
    from mastos.pathology.ki67.cascade.assessment import Assessment
    from mastos.pathology.ki67.cascade.files import read_cascade

    read, assessed = cache(read_cascade), Assessment(workspace.params.mpp)
    for entry, _, slide, marks in _marked(workspace, cohort, baseline):
        cascade = read(workspace.output("model") if cohort == "external" else unseen_by(workspace, entry.row["fold"]))
        for patch in patches_of(slide, marks, cascade.mpp):
            assessed.add_region(cascade.region, patch)
            assessed.add_nuclei(cascade.nuclei, patch)
            assessed.add_classes(cascade.classes, patch)
    figures = {"region": assessed.region, "nuclei": assessed.nuclei, "classes": assessed.classes}
    return [{"cohort": cohort} | figures] if any(figures.values()) else []
