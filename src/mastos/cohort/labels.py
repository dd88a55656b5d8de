"""Surrogate molecular subtypes from receptor results."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from mastos.cohort.markers import FLAGGED, Status, her2, hormone_receptor, ki67_high, tidy
from mastos.cohort.tables import Table, read_table
from mastos.runtime.errors import Problem, bad_input, raise_all

ST_GALLEN, RECEPTORS_ONLY = "st-gallen", "receptors-only"
KI67_CUT = 14.0
_OPTIONAL = {"her2_ish": r"(?<![a-z])([fscd]|dd|dual)?ish(?![a-z])|her.?2.*(amp|in.situ|gene)", "ki67": r"ki.?67"}


def subtype(er: Status, pr: Status, her2: Status, ki67: Status | None) -> tuple[str, str]:
    """The subtype, or why there is none. `ki67` is None under the rule that does without it."""

    def unsettled(**markers: Status) -> tuple[str, str]:
        return "", "; ".join(f"{name} {s.why_not}" for name, s in markers.items() if s.positive is None)

    if er.positive is None or her2.positive is None:
        return unsettled(ER=er, HER2=her2)
    if er.positive and (her2.positive or pr.positive is False or (ki67 and ki67.positive)):
        return "luminal_b", ""
    if pr.positive is None:
        return unsettled(PR=pr)
    if er.positive:
        return unsettled(**{"Ki-67": ki67}) if ki67 and ki67.positive is None else ("luminal_a", "")
    if pr.positive:
        return "", "ER-negative and PR-positive fits no subtype"
    return "her2_enriched" if her2.positive else "tnbc", ""


def label_table(path: Path, rule: str, ki67_cut: float = KI67_CUT, scores: Path | None = None) -> pd.DataFrame:
    """One row a patient: `patient_id, subtype, reason, label_rule`, and `site` if the table has it."""
    table = read_table(path, ("patient_id", "er", "pr", "her2"))
    scored = read_table(scores, ("patient_id", "score")) if scores else None
    table = _with_scores(table, scored) if scored else table
    ids, uses_ki67 = table.frame["patient_id"], rule == ST_GALLEN
    results = table.frame[["er", "pr", "her2"]].assign(**{name: _optional(table, name) for name in _OPTIONAL}).map(tidy)
    raise_all(
        [*table.problems(ids[ids == ""], "patient_id", "an ID", "Fill it in."), *_ambiguous(table, results, uses_ki67)]
    )
    results = _without_idle_dashes(results)

    scores_in_plusses = bool(results["her2"].isin(["++", "+++"]).any())
    answers: dict[tuple[str, str], set[tuple[str, str]]] = {}
    for row, who in zip(
        results.itertuples(), zip(ids, table.frame.get("site", [""] * len(ids)), strict=True), strict=True
    ):
        answer = subtype(
            hormone_receptor(row.er),
            hormone_receptor(row.pr),
            her2(row.her2, row.her2_ish, scores_in_plusses),
            ki67_high(row.ki67, ki67_cut) if uses_ki67 else None,
        )
        answers.setdefault(who, set()).add(answer)
    disagree = ("", "the patient's rows disagree; label each tumour in the case table")
    name = f"{rule}-ki67-{ki67_cut:g}" if uses_ki67 and ki67_cut != KI67_CUT else rule
    if scored:
        name += "-model-scored" + "-hot-spot" * bool((scored.text("scored_by") == "hot_spot").any())
        name += "-all-nuclei" * bool(scored.text("counted").str.startswith("all").any())
    labelled = pd.DataFrame(
        [
            (patient, *(found.pop() if len(found) == 1 else disagree), name, site)
            for (patient, site), found in answers.items()
        ],
        columns=["patient_id", "subtype", "reason", "label_rule", "site"],
    )
    return labelled if "site" in table.frame else labelled.drop(columns="site")


def _with_scores(table: Table, scores: Table) -> Table:
    """A Ki-67 from `mastos predict ki67` in place of the table's own. A patient with two tumours gets two rows."""
    problems: list[Problem] = []
    values = scores.numbers("score", problems, percent=1)
    raise_all(problems)
    # A case that failed, even in part, or that has too few cells, settles nothing.
    doubtful = ~scores.text("status").isin(["", "ok"]) | (scores.text("flags") != "") | values.isna()
    # Slides that were named on the command line have no patient_id, and are known by their file's name.
    found = scores.frame["patient_id"].replace("", None).fillna(scores.text("case_id")).to_frame()
    by = ["patient_id"]
    if "site" in table.frame and (scores.text("site") != "").all():
        found, by = found.assign(site=scores.frame["site"]), [*by, "site"]
    elif (scores.text("site").groupby(found["patient_id"]).nunique() > 1).any():
        raise bad_input("a column `site`, as sites share a patient_id", "none", "Add it.", table.path)
    found = found.assign(ki67=values.map("{:f}%".format).mask(doubtful, FLAGGED))
    joined = table.frame.drop(columns="ki67", errors="ignore").rename_axis("row").reset_index().merge(found, "left", by)
    if joined["ki67"].isna().all():
        raise bad_input(f"scores for the patients of {table.path.name}", "none", "Check `patient_id`.", scores.path)
    return replace(table, frame=joined.set_index("row").fillna("").astype(str))


def _optional(table: Table, name: str) -> pd.Series:
    """Overlooking a column called FISH would turn amplified tumours triple-negative."""
    found = [name] if name in table.frame else [column for column in table.frame if re.search(_OPTIONAL[name], column)]
    if len(found) > 1:
        raise bad_input(f"one column for `{name}`", " and ".join(found), f"Name the right one `{name}`.", table.path)
    if name == "her2_ish" and not found:
        others = table.frame.drop(columns="her2")
        for column in others.columns[others.map(lambda cell: "amplified" in cell.casefold()).any()][:1]:
            remedy = "Name it `her2_ish` if it holds HER2's ISH, or else remove it."
            raise bad_input("ISH results in `her2_ish`", "what looks like some", remedy, table.path, column=column)
    return table.frame[found[0]] if found else table.text(name)


def _without_idle_dashes(results: pd.DataFrame) -> pd.DataFrame:
    """Where negatives are spelt out and no result is a bare plus, a dash means that the test was not done."""
    for columns in (["er", "pr", "her2"], ["her2_ish"]):
        cells = results[columns].stack()
        if cells.str.contains("neg|(?:not |non.?|un)amp").any() and not (cells == "+").any():
            results = results.assign(**{column: results[column].replace("-", "") for column in columns})
    return results


def _ambiguous(table: Table, frame: pd.DataFrame, uses_ki67: bool) -> Iterator[Problem]:
    """Columns of bare numbers that two conventions would read differently."""
    for column in ("er", "pr", "her2", *(["ki67"] if uses_ki67 else [])):
        cells = frame[column]
        bare = cells[cells.map(lambda cell: bool(re.fullmatch(r"\d*\.?\d+", cell)))].astype(float)
        if not bare.any():
            continue
        if column == "her2":
            if bare.max() > 1 or cells.str.contains(r"\d ?\+").any():
                continue
            found, remedy = "only 0 and 1, which may be scores or no and yes", "Write 1+ or pos."
        elif bare.max() <= 1 and (column == "ki67" or (bare % 1).any()):
            found, remedy = ("no number above 1, which may be fractions", "Write them with a % sign, as in 20%.")
        elif column == "ki67" and (small := bare.between(0, 1, "neither")).sum() > 1:
            bare, found, remedy = bare[small], "numbers under 1, which may be fractions", "Write them with a % sign."
        elif column != "ki67" and 1 < bare.max() <= 8 and bare.isin([1, 2]).any():
            found, remedy = "no number above 8, which may be Allred scores", "Write 2%, or pos and neg."
        else:
            continue
        yield Problem("results with one reading", found, remedy, table.path, tuple(bare.index[bare > 0]), column)
