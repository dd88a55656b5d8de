"""Evidence from other hospitals in words, as a table and as a forest plot. A failure always comes first."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from mastos.cohort.names import bare
from mastos.report import plots, wording
from mastos.report.figures import Picture
from mastos.report.pages import render_page, write_page
from mastos.report.text import printable, terminal_table
from mastos.validation.elsewhere import Evidence, Hospital, hospitals, pooled, worst_first
from mastos.validation.evidence_file import SMALL_CELL, SentCheck
from mastos.validation.pooling import NEXT_SITE
from mastos.validation.results import Result

_MOST_REASONS = 3
_COLUMNS = ("site", "verdict", "patients", "answered", "figure", "estimate", "low", "high", "date", "note")
_OF_SAFEGUARDS = {
    "leakage": "Some of its cases are among those that the model was trained on.",
    "evidence": "Its patients come from a site that the model was trained on.",
    "min_patients": "It has too few patients.",
    "rated_patients": "Too few of its patients have a reader's score.",
    "independent_readers": "A reader's scores repeat the model's own.",
}


def reason(check: SentCheck) -> str:
    """Return a check that did not pass as a sentence."""
    result = Result(patients=0, **check.model_dump(exclude={"suppressed"}))
    if check.check in _OF_SAFEGUARDS:
        return _OF_SAFEGUARDS[check.check]
    if check.check == "class_patients":
        return f"It has too few patients of the class {check.subject}."
    if check.check == "unjudged":
        return f"{check.title} says nothing about a sizeable share of its patients, whose groups are too small."
    if not check.suppressed:
        return wording.reason(result)
    subject = wording.name(result) + (f" at {wording.where(result)}" if result.by else "")
    return f"{subject} {'fails' if check.status == 'fail' else 'is undecided'}, and is suppressed as a small cell."


def reasons(evidence: Evidence) -> list[str]:
    """Return what kept one file from passing, leakage first. Too few patients explain every undecided check."""
    checks = evidence.objections
    if any(own.check in ("min_patients", "class_patients") for own in checks):
        checks = [own for own in checks if own.check in (*_OF_SAFEGUARDS, "class_patients", "class_coverage")]
    first = (*_OF_SAFEGUARDS, "class_patients", "coverage")
    return list(dict.fromkeys(map(reason, sorted(checks, key=lambda own: own.check not in first))))


def _in_brief(evidence: Evidence) -> str:
    said = reasons(evidence)
    rest = len(said) - _MOST_REASONS
    return " ".join(said[:_MOST_REASONS]) + (f" Further checks that it did not pass: {rest}." if rest > 0 else "")


def warning(evidence: Sequence[Evidence]) -> list[str]:
    """Return a few sentences on each failure elsewhere, for the top of a document."""
    failed = [own for own in evidence if own.file.verdict == "fail"]
    return [f"The validation at {own.source} failed ({own.file.date}). {_in_brief(own)}" for own in failed]


def findings(evidence: Sequence[Evidence]) -> list[str]:
    """Return the pooled figure and what to expect at the next hospital, or why they cannot be given."""
    said = []
    if found := pooled(evidence):
        for figure in found.figures():
            spanned = wording.interval(figure)
            if figure["check"] == NEXT_SITE:
                said.append(f"At the next hospital, expect an {found.title} of {spanned}. {figure['note']}")
            else:
                value = wording.number(figure["estimate"])
                said.append(f"The pooled {found.title} is {value} (95% interval {spanned}). {figure['note']}")
    else:
        said.append("A pooled figure needs two independent hospitals with a figure, and a prediction interval three.")
    sites = hospitals(evidence)
    counted = {bare(own.site.site) for own in sites if not own.not_pooled}
    failed = [own.site.site for own in sites if own.evidence.file.verdict == "fail"]
    if found and (unseen := dict.fromkeys(name for name in failed if bare(name) not in counted)):
        said.append(f"That leaves out {wording.listed(unseen)}, where the validation failed, so it may flatter.")
    return said + ([wording.SYNTHETIC] if any(own.file.synthetic for own in evidence) else [])


def note(hospital: Hospital) -> str:
    """Return what a reader must know beside a hospital's verdict and figure."""
    evidence, said = hospital.evidence, [f"Not pooled. {hospital.not_pooled}"] if hospital.not_pooled else []
    if hospital.shares_its_verdict:
        said.append(f"The verdict is of {evidence.source} together.")
    if (count := evidence.file.rows_left_out) != 0:
        rows = wording.counted(count, "row") if count else f"under {SMALL_CELL} rows"
        said.append(f"The hospital left out {rows} of its table, as excluded or without a label.")
    return " ".join(said)


def table(evidence: Sequence[Evidence]) -> pd.DataFrame:
    """Return a row for each hospital, followed by the pooled figure and the prediction interval where there are any."""
    rows = [
        own.figure
        | {"site": own.site.site, "verdict": own.evidence.file.verdict, "answered": own.site.answered}
        | {"date": str(own.evidence.file.date), "note": note(own)}
        for own in hospitals(evidence)
    ]
    found = pooled(evidence)
    rows += [figure | {"site": figure["group"]} for figure in (found.figures() if found else [])]
    frame = pd.DataFrame([row | {"figure": row["title"]} for row in rows]).reindex(columns=_COLUMNS)
    return frame.astype({"patients": "Int64", "estimate": float, "low": float, "high": float})


def forest(evidence: Sequence[Evidence]) -> Picture:
    """Return the forest plot of the hospitals, with those that are not pooled apart."""
    counted, others = list[plots.Line](), list[plots.Line]()
    for own in hospitals(evidence):
        label = own.site.site
        if own.evidence.file.verdict == "fail":
            label += " (failed, with others)" if own.shares_its_verdict else " (failed)"
        (others if own.not_pooled else counted).append(plots.Line.of(own.figure, label))
    if found := pooled(evidence):
        for figure in found.figures():
            is_next = figure["check"] == NEXT_SITE
            counted.append(plots.Line.of(figure, figure["group"].capitalize(), "prediction" if is_next else "total"))
    sections = [plots.Section("Other hospitals", counted), plots.Section("Not pooled", others, muted=True)]
    drawn = plots.forest(sections, evidence[0].file.overall.title)
    return drawn.stamped(wording.SYNTHETIC_STAMP) if any(own.file.synthetic for own in evidence) else drawn


def section(evidence: Sequence[Evidence]) -> str:
    """Return a report's part about other hospitals as HTML, which is empty if none has sent anything."""
    if not evidence:
        return ""
    sites = hospitals(evidence)
    return render_page(
        "elsewhere.html",
        files=[(own, reasons(own)) for own in worst_first(evidence)],
        hospitals=sites,
        note=note,
        findings=findings(evidence),
        forest=forest(evidence) if sites else None,
        small_cell=SMALL_CELL,
        say=wording,
    )


def write_elsewhere(path: Path, title: str, evidence: Sequence[Evidence]) -> None:
    """Write a page with nothing but that part."""
    write_page(path, "elsewhere_page.html", title=title, warnings=warning(evidence), section=section(evidence))


def terminal(title: str, evidence: Sequence[Evidence]) -> str:
    """Return the same for the terminal, without the failures' reasons, which `warning` gives."""
    sites = hospitals(evidence)
    header = ("hospital", "verdict", "patients", "answered", evidence[0].file.overall.title, "95% interval", "")
    rows = [
        (
            own.site.site,
            own.evidence.file.verdict,
            str(own.site.patients or "–"),
            f"{own.site.answered:.0%}",
            wording.number(own.site.estimate),
            wording.interval(own.site),
            note(own),
        )
        for own in sites
    ]
    undecided = [own for own in evidence if own.file.verdict == "insufficient"]
    said = [*(f"The evidence from {own.source} is insufficient. {_in_brief(own)}" for own in undecided)]
    said += [*findings(evidence), "Evidence from elsewhere neither promotes a model nor rolls it back."]
    lines = [f"{title} at other hospitals:", *([terminal_table(header, rows)] if rows else [])]
    return "\n".join([*lines, *(f"- {printable(line)}" for line in said)])
