"""Surrogate molecular subtypes from receptor results."""

from pathlib import Path

import pandas as pd

from mastos.cohort.cases import is_synthetic
from mastos.cohort.consistency import one_spelling
from mastos.cohort.markers import FLAGGED, Status, ki67_high
from mastos.cohort.names import bare
from mastos.cohort.receptors import read_receptors
from mastos.cohort.scores import ERRORS_FROM_A_CUTOFF, SAMPLING_ERROR, fractions_at_a_site, ranges
from mastos.cohort.tables import File, Table, as_file, read_table
from mastos.core.errors import Problem, bad_input, raise_all

ST_GALLEN, RECEPTORS_ONLY = "st-gallen", "receptors-only"
KI67_CUT = 14.0


def subtype(er: Status, pr: Status, her2: Status, ki67: Status | None) -> tuple[str, str]:
    """Return the subtype and "", or "" and why there is none. `ki67` is None under the rule that ignores it."""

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


def labels(
    receptors: pd.DataFrame | File, rule: str, *, ki67_cut: float = KI67_CUT, ki67: pd.DataFrame | File | None = None
) -> pd.DataFrame:
    """Turn receptor results into surrogate molecular subtypes.

    Args:
        receptors: A file or a DataFrame with `patient_id`, `er`, `pr` and `her2`, and optionally `her2_ish` and `ki67`.
        rule: `st-gallen`, or `receptors-only` for a cohort without Ki-67.
        ki67_cut: The Ki-67 percentage from which a luminal tumour is luminal B.
        ki67: A Ki67 model's predictions table, to take the percentages from.

    Returns:
        A row for each patient, with the `subtype` or the `reason` for none, and the `label_rule`.

    Example:
        >>> mastos.labels("receptors.csv", "st-gallen")["subtype"].value_counts()
    """
    if rule not in (ST_GALLEN, RECEPTORS_ONLY):
        raise bad_input(f"the rule {ST_GALLEN} or {RECEPTORS_ONLY}", repr(rule), "Correct it.")
    if rule == RECEPTORS_ONLY and (ki67_cut != KI67_CUT or ki67 is not None):
        raise bad_input(f"no Ki-67 under {rule}, which does not use it", "--ki67 or --ki67-cut", "Remove it.")
    require_cut(ki67_cut)
    with as_file(receptors, "receptors") as path, as_file(ki67, "ki67") as scores:
        return _label_table(path, rule, ki67_cut, scores)


def require_cut(ki67_cut: float) -> None:
    """Refuse a Ki-67 cut-off that is no percentage."""
    if not 1 <= ki67_cut <= 99:
        raise bad_input("a Ki-67 cut-off from 1 to 99%", f"{ki67_cut:g}", "Give it in percent.")


def receptor_rows(table: Table, uses_ki67: bool) -> pd.DataFrame:
    """Return each row's `patient_id`, `site` and `synthetic`, with what `read_receptors` makes of its results."""
    ids = table.frame["patient_id"]
    problems = [*table.problems(ids[ids == ""], "patient_id", "an ID", "Fill it in.")]
    problems += one_spelling(table, "site") if "site" in table.frame else []
    patients = ids.to_frame().assign(site=table.frame.get("site", ""), synthetic=is_synthetic(table, problems))
    patients = patients.join(read_receptors(table, uses_ki67, problems))
    raise_all(problems)
    return patients


def _label_table(path: Path, rule: str, ki67_cut: float, scores: Path | None) -> pd.DataFrame:
    table, uses_ki67 = read_table(path, ("patient_id", "er", "pr", "her2")), rule == ST_GALLEN
    patients = receptor_rows(table, uses_ki67 and not scores)
    name = f"{rule}-ki67-{ki67_cut:g}" if uses_ki67 and ki67_cut != KI67_CUT else rule
    if scores:
        scored = read_table(scores, ("patient_id", "score"))
        patients = _with_scores(patients, table, scored)
        name += "-model-scored"
        for way in sorted(set(scored.text("scored_by")) & {"hot_spot", "weighted"}):
            name += f"-{way.replace('_', '-')}"
        if scored.text("counted").str.startswith("all").any():
            name += "-all-nuclei"
    answers: dict[tuple[str, str], set[tuple[str, str]]] = {}
    for row in patients.itertuples():
        answer = subtype(row.er, row.pr, row.her2, ki67_high(row.ki67, ki67_cut) if uses_ki67 else None)
        answers.setdefault((row.patient_id, row.site), set()).add(answer)
    disagree = ("", "the patient's rows disagree; label each tumour in the case table")
    synthetic = set(patients.loc[patients["synthetic"], ["patient_id", "site"]].itertuples(index=False, name=None))
    rows = []
    for (patient, site), found in answers.items():
        label, reason = found.pop() if len(found) == 1 else disagree
        rows.append((patient, label, reason, name, site, "true" if (patient, site) in synthetic else "false"))
    labelled = pd.DataFrame(rows, columns=["patient_id", "subtype", "reason", "label_rule", "site", "synthetic"])
    applies = {"site": "site" in table.frame, "synthetic": bool(synthetic)}
    return labelled.drop(columns=[column for column, kept in applies.items() if not kept])


def _with_scores(patients: pd.DataFrame, table: Table, scores: Table) -> pd.DataFrame:
    """Return the patients with Ki-67 from `mastos predict ki67`. A patient with two tumours gets two rows."""
    problems: list[Problem] = []
    # A range stays as it is written, since it may span the cut.
    is_range = scores.frame.index.isin(list(ranges(scores.frame["score"])))
    values = scores.where(~is_range).numbers("score", problems, percent=1).reindex(scores.frame.index)
    if "site" in scores.frame:
        spellings = {bare(site): site for site in patients["site"].unique()}
        sites = scores.frame["site"]
        odd = sites[sites != sites.map(lambda site: spellings.get(bare(site), site))]
        problems += scores.problems(odd, "site", f"the site as {table.path.name} spells it", "Spell it one way.")
    # Mastos's own table says how it scored. Another's could hold fractions.
    problems += [] if "scored_by" in scores.frame else fractions_at_a_site(scores, "score", values, fewest=2)
    synthetic = is_synthetic(scores, problems)
    errors = scores.numbers(SAMPLING_ERROR, problems)
    raise_all(problems)
    # A case that failed, even in part, or that has too few cells, settles nothing.
    doubtful = ~scores.text("status").isin(["", "ok"]) | (scores.text("flags") != "") | (values.isna() & ~is_range)
    # Slides that were named on the command line have no patient_id, and are known by their file's name.
    found = scores.frame["patient_id"].replace("", None).fillna(scores.text("case_id")).to_frame()
    by = ["patient_id"]
    if "site" in table.frame and (scores.text("site") != "").all():
        found, by = found.assign(site=scores.frame["site"]), [*by, "site"]
    elif (scores.text("site").groupby(found["patient_id"]).nunique() > 1).any():
        raise bad_input("a column `site`, as sites share a patient_id", "none", "Add it.", table.path)
    elif (found["patient_id"].map(patients.groupby("patient_id")["site"].nunique()) > 1).any():
        raise bad_input("a site for each score, as sites share a patient_id", "none", "Add it.", scores.path)
    written = scores.frame["score"].where(is_range, values.map("{:f}%".format))
    # A score from a sample becomes a range too. Its count went on near the usual cut-offs, but knew of no other.
    low, high = ((values + side * ERRORS_FROM_A_CUTOFF * errors).clip(0, 100).map("{:.2f}".format) for side in (-1, 1))
    written = written.mask((errors > 0) & ~is_range, low + "-" + high + "%")
    found = found.assign(ki67=written.mask(doubtful, FLAGGED), synthetic_score=synthetic)
    joined = patients.drop(columns="ki67").merge(found, "left", by)
    if joined["ki67"].isna().all():
        raise bad_input(f"scores for the patients of {table.path.name}", "none", "Check `patient_id`.", scores.path)
    return joined.fillna({"ki67": ""}).assign(synthetic=joined["synthetic"] | joined["synthetic_score"].eq(True))
