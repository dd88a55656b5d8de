"""The files of one evaluation: verdict, page, summary, metrics and plot data."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mastos.cohort.tables import write_table
from mastos.core.bundle import Bundle
from mastos.core.curves import Curve
from mastos.core.errors import bad_input, refuse_file_as_folder
from mastos.core.files import write_json, write_text
from mastos.report import elsewhere, learning, overview, plots, sites, wording
from mastos.report.pages import write_page
from mastos.report.text import markdown_summary
from mastos.report.unjudged import INDEX_STYLE
from mastos.validation.context import Figure, describe, shift_in_table, subgroup_figures
from mastos.validation.elsewhere import Evidence
from mastos.validation.predictions import Predictions
from mastos.validation.verdict import Verdict

_SHOWN = {
    "roc": "ROC curves",
    "confusion_matrix": "Confusion matrix",
    "calibration": "Calibration",
    "agreement": "Model against readers",
    "bland_altman": "Bland-Altman plot",
}


@dataclass(frozen=True)
class StudyFacts:
    """What a study knows beyond the predictions table."""

    name: str
    bundle: Bundle
    flow: dict[str, Any]
    section: str
    """The task's own part of the report, as HTML."""
    shift: list[Figure]
    notes: list[str]
    curves: list[Curve]
    elsewhere: Sequence[Evidence] = ()
    """What other hospitals have sent back about this bundle."""
    is_own_model: bool = True
    """It is false at a hospital that validates a kit."""


def title_of(table: Predictions) -> str:
    """Return the name of a predictions table's file, with the endpoint that it answers if it says so."""
    endpoints = set(table.frame.get("endpoint", [])) - {""}
    # A column that differs from case to case is somebody's own, and may name patients.
    return f"{table.path.name} ({endpoints.pop()})" if len(endpoints) == 1 and table.patients > 1 else table.path.name


def claim_folder(folder: Path) -> None:
    """Refuse a folder in which an evaluation would replace a user's own file. It may replace an earlier one."""
    refuse_file_as_folder(folder)
    if (folder / "verdict.json").exists():
        print(f"This replaces the earlier evaluation in {folder}.")
    elif taken := [name for name in ("report.html", "summary.md", "metrics.json") if (folder / name).exists()]:
        found = f"{' and '.join(taken)}, without a verdict.json"
        raise bad_input("a folder without other results", found, "Move it away, or give another --out.", folder)


def write_evaluation(folder: Path, table: Predictions, verdict: Verdict, facts: StudyFacts | None = None) -> None:
    """Write verdict.json, report.html, summary.md, metrics.json and plots/ into the folder."""
    title, described = facts.name if facts else title_of(table), describe(table)
    shift = facts.shift if facts else shift_in_table(table)
    evidence = facts.elsewhere if facts else ()
    write_page(
        folder / "report.html",
        "report.html",
        title=title,
        verdict=verdict,
        say=wording,
        described=described,
        shift=shift,
        facts=facts,
        flow=cohorts_of(table),
        classifies=table.classifies,
        failures_elsewhere=elsewhere.warning(evidence),
        elsewhere=elsewhere.section(evidence),
        key_figures=overview.key_figures(described),
        forest=sites.by_site(verdict, described),
        development_forest=sites.by_development_site(described),
        across_sites=sites.across_sites(described),
        on_development=sites.on_development(described),
        learning=learning.section(facts.curves if facts else []),
        pictures={
            _SHOWN[name]: picture for name, picture in overview.pictures(table, described).items() if name in _SHOWN
        },
    )
    write_text(folder / "summary.md", markdown_summary(title, verdict, facts.notes if facts else []))
    write_json(folder / "metrics.json", metrics(verdict, described))
    rows = table.external.scored
    for stale in ("roc.csv", "calibration.csv", "agreement.csv"):
        (folder / "plots" / stale).unlink(missing_ok=True)
    if facts:
        write_text(folder / "plots" / INDEX_STYLE, "/* This model was judged, so the index shows its verdict. */\n")
    if table.classifies:
        write_table(folder / "plots" / "roc.csv", plots.roc_points(rows))
        write_table(folder / "plots" / "calibration.csv", plots.calibration_points(rows))
    else:
        write_table(folder / "plots" / "agreement.csv", plots.agreement_points(rows))
    reported = described | {"shift": shift, "subgroups": subgroup_figures(verdict.subgroups)}
    write_json(folder / "verdict.json", in_words(verdict) | {"reported": reported})


def in_words(verdict: Verdict) -> dict[str, Any]:
    """Return the verdict as verdict.json holds it, with its conclusion, basis, reasons and cautions as sentences."""
    sentences = {"rests_on": wording.basis, "reasons": wording.reasons, "cautions": wording.cautions}
    said = {name: say(verdict) for name, say in sentences.items()}
    return verdict.to_json() | {"conclusion": wording.conclusion(verdict)} | said


def metrics(verdict: Verdict, described: dict[str, list[Figure]]) -> dict[str, Any]:
    """Return the headline figures, for `dvc metrics`."""

    def rounded(figure: Figure) -> dict[str, Any]:
        values = {
            figure["check"]: figure["estimate"],
            "low": figure["low"],
            "high": figure["high"],
            "patients": figure["patients"],
        }
        return {name: round(value, 4) for name, value in values.items() if value is not None}

    summary: dict[str, Any] = {"verdict": verdict.verdict, "evidence": verdict.evidence, "synthetic": verdict.synthetic}
    summary |= {cohort: rounded(described[cohort][0]) for cohort in ("internal", "external") if described[cohort]}
    return summary | {"sites": {figure["group"]: rounded(figure) for figure in described["external"][1:]}}


def cohorts_of(table: Predictions) -> list[dict[str, Any]]:
    """Return for the development and the held-out cohort how many cases and patients it has, and how many answers."""
    return [
        {"name": name, "cases": len(rows), "patients": rows.patients, "sites": rows.frame["site"].nunique()}
        | {"withheld": int(rows.withheld.sum())}
        | {"failed": int(rows.failed.sum()), "predicted": len(rows.scored), "predicted_patients": rows.scored.patients}
        | {
            "classes": dict(zip(rows.names, rows.scored.truth.sum(axis=0).tolist(), strict=True))
            if rows.classifies
            else {}
        }
        for name, rows in (("Development", table.internal), ("Held out", table.external))
        if len(rows)
    ]
