"""evidence.json, which is all that goes back from another hospital: what it holds, and what is suppressed in it."""

import datetime
import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from mastos.cohort.tables import TRAINED_ON
from mastos.core.bundle import Bundle, Question
from mastos.core.errors import InputError, bad_input, require_file
from mastos.core.files import read_json, write_text
from mastos.core.hashing import hash_value
from mastos.core.settings import Settings, validate
from mastos.stats.intervals import defined
from mastos.validation.checks import POOLED, measure_groups
from mastos.validation.policy import Check
from mastos.validation.predictions import Predictions
from mastos.validation.results import ALL, Result, Status
from mastos.validation.safeguards import COUNTS
from mastos.validation.verdict import Verdict, outcome_of

EVIDENCE_FILE = "evidence.json"
FORMAT_VERSION = 1
SMALL_CELL = 10
"""A count of fewer patients is not sent, and nor is a figure that rests on fewer."""
_FEWEST_A_SIDE_TO_RANK = 5
# These compare each patient of a class with all the others, and so are no count of that class.
_OF_RANKS = ("auroc", "auroc_drop", "calibration_slope")
_OF_A_CLASS = ("sensitivity", "set_coverage", "class_coverage")
_LARGEST_FILE = 2_000_000
_A_SMALL_GROUP = "(a small one)"
_ASK_AGAIN = "Ask the hospital for the file as Mastos wrote it."
_ABOUT = (
    f"Aggregates from mastos validate. A null count or figure is undefined, or suppressed because it is about fewer "
    f"than {SMALL_CELL} patients or would give such a number away. An edited file is refused."
)


class Headline(Settings):
    """The AUROC of a classifier, or a scorer's ICC against its readers' mean, with its 95% interval."""

    check: Literal["auroc", "icc"]
    patients: int | None = Field(ge=SMALL_CELL)
    estimate: float | None = Field(ge=-2, le=1)
    low: float | None
    high: float | None

    @property
    def title(self) -> str:
        """The figure's name."""
        return self.check.upper()


class Site(Headline):
    """One site with its headline figure."""

    site: str
    answered: float = Field(ge=0, le=1)
    """The share of its cases that have a prediction."""
    trained_on: Literal["", "site", "file"]
    """Whether the model was trained at this site, or even on some of its files."""
    cohort_sha256: str
    """One hash of all its files together, by which the same cohort is known under another name."""


class SentCheck(Settings):
    """One line of the verdict, without its counts and its notes."""

    check: str
    title: str
    subject: str | None
    by: str | None
    group: str
    estimate: float | None
    low: float | None
    high: float | None
    at_least: float | None
    at_most: float | None
    status: Status
    suppressed: bool


class EvidenceFile(Settings):
    """The contents of evidence.json, but for its checksum."""

    format_version: int = FORMAT_VERSION
    about: str = _ABOUT
    name: str
    question: Question
    classes: tuple[str, ...]
    model: str
    """The bundle's ID, which is a hash of all its files."""
    policy_sha256: str
    mastos: str
    date: datetime.date
    synthetic: bool
    verdict: Literal["pass", "fail", "insufficient"]
    overall: Headline
    patients_by_class: dict[str, int | None]
    rows_left_out: int | None
    """The rows of the case table that were excluded, or had no label."""
    cohort_sha256: str
    """One hash of all the files together, by which the same cohort is known when it is divided otherwise."""
    has_small_sites: bool
    """Whether there are further sites, which are too small to be named."""
    sites: tuple[Site, ...]
    checks: tuple[SentCheck, ...]

    @property
    def id(self) -> str:
        """It is the same for the same findings, whenever and by whichever release they were written."""
        return hash_value(self.model_dump(mode="json", exclude={"about", "mastos", "date"}))[:16]

    @property
    def checksum(self) -> str:
        """It shows that the file was edited or damaged. It is no signature, since anyone can compute it."""
        return hash_value(self.model_dump(mode="json"))


def evidence_of(
    table: Predictions, verdict: Verdict, bundle: Bundle, policy_sha256: str, rows_left_out: int
) -> EvidenceFile:
    """Return what may leave the hospital of a verdict on the predictions that `bundle` made there."""
    sites = {name: rows for name, rows in table.groups("site").items() if rows.patients >= SMALL_CELL}
    named = [_site(name, rows, bundle) for name, rows in sites.items()]
    overall, by_class = _headline(table), _patients_by_class(table.scored)
    # The totals, less the named sites, would then be about a few patients, or even about one.
    hides_totals = 0 < table.scored.rated.patients - sum(site.patients or 0 for site in named) < SMALL_CELL
    if hides_totals:
        overall = overall.model_copy(update=dict.fromkeys(("patients", "estimate", "low", "high")))
        by_class = dict.fromkeys(by_class)
    return EvidenceFile(
        name=bundle.card.name,
        question=bundle.card.question,
        classes=bundle.card.classes,
        model=bundle.id,
        policy_sha256=policy_sha256,
        mastos=metadata.version("mastos"),
        date=datetime.date.today(),
        synthetic=verdict.synthetic,
        verdict=verdict.verdict,
        overall=overall,
        patients_by_class=by_class,
        rows_left_out=None if 0 < rows_left_out < SMALL_CELL else rows_left_out,
        cohort_sha256=cohort_hash(bundle.id, table.frame["file_sha256"]),
        has_small_sites=len(sites) < len(table.groups("site")),
        sites=tuple(named),
        checks=tuple(dict.fromkeys(_sent_checks(verdict.checks, table, hides_totals))),
    )


def _is_small(check: str, patients: int, rarest_side: int | None, is_mean_over_classes: bool) -> bool:
    """Return whether a figure rests on too few patients to be sent, in all or on one side of a class."""
    if patients < SMALL_CELL:
        return True
    if rarest_side is None or (check in _OF_RANKS and is_mean_over_classes):
        return False
    if check in _OF_RANKS:
        return rarest_side < _FEWEST_A_SIDE_TO_RANK
    # A rate shows how many patients it is of, and so how many the others are.
    return rarest_side < SMALL_CELL or 0 < patients - rarest_side < SMALL_CELL


def _headline(rows: Predictions) -> Headline:
    check = Check(check="auroc", at_least=0) if rows.classifies else Check(check="icc", against="mean", at_least=0)
    ((_, measure),) = measure_groups(rows, check)
    is_small = _is_small(check.check, measure.patients, measure.rarest_side, len(rows.names) > 2)
    found = {"estimate": measure.estimate.value, "low": measure.estimate.low, "high": measure.estimate.high}
    stated = {name: None if is_small else defined(value) for name, value in found.items()}
    patients = measure.patients if measure.patients >= SMALL_CELL else None
    return Headline.model_validate({"check": check.check, "patients": patients} | stated)


def _site(name: str, rows: Predictions, bundle: Bundle) -> Site:
    marks = set(rows.frame[TRAINED_ON])
    return Site(
        **_headline(rows).model_dump(),
        site=name,
        answered=round(float(1 - rows.failed.mean()), 2),
        trained_on="file" if "file" in marks else "site" if "site" in marks else "",
        cohort_sha256=cohort_hash(bundle.id, rows.frame["file_sha256"]),
    )


def cohort_hash(bundle_id: str, hashes: Iterable[str]) -> str:
    """Return one hash of some cases' files. Each of `hashes` has one case's, with spaces between them."""
    return hash_value([bundle_id, sorted(set(" ".join(hashes).split()))])


def _patients_by_class(rows: Predictions) -> dict[str, int | None]:
    """Suppress the smallest classes until what they have together is no small cell, since the total is sent too."""
    if not rows.classifies:
        return {}
    counts = {name: len(np.unique(rows.patient[own])) for name, own in zip(rows.names, rows.truth.T, strict=True)}
    hidden = [name for name, count in counts.items() if 0 < count < SMALL_CELL]
    for name in sorted(counts, key=counts.__getitem__):
        if hidden and counts[name] and name not in hidden and sum(map(counts.__getitem__, hidden)) < SMALL_CELL:
            hidden.append(name)
    return {name: None if name in hidden else count for name, count in counts.items()}


def _with_a_small_rest(results: list[Result]) -> set[str]:
    """Return the columns whose small groups are few even together, so that the others' figures would give them away."""
    small: dict[str, dict[str, int]] = {}
    for result in results:
        if result.by and result.group != POOLED and result.patients < SMALL_CELL:
            small.setdefault(result.by, {})[result.group] = result.patients
    return {column for column, groups in small.items() if 0 < sum(groups.values()) < SMALL_CELL}


def _sent_checks(results: list[Result], table: Predictions, hides_totals: bool) -> Iterator[SentCheck]:
    readers = {} if table.classifies else {name: f"reader {n}" for n, name in enumerate(table.names, start=1)}
    uncounted = [name for name, count in _patients_by_class(table.scored).items() if count is None]
    telling = _with_a_small_rest(results) - {"site"}
    for result in results:
        is_mean = result.subject is None and len(table.names) > 2
        is_small = _is_small(result.check, result.patients, result.rarest_side, is_mean)
        if is_small and result.status == "not_judged":
            continue
        # The file gives numbers of patients in one place, where what they add up to can be kept in view.
        is_hidden = is_small or result.check in COUNTS or (result.subject in uncounted and result.check in _OF_A_CLASS)
        is_of_one_site = result.by == "site" and result.group != POOLED
        is_hidden = is_hidden or result.by in telling or (hides_totals and not is_of_one_site)
        figures: dict[str, Any] = {"estimate": result.estimate, "low": result.low, "high": result.high}
        yield SentCheck(
            check=result.check,
            title=result.title,
            subject=readers.get(result.subject or "", result.subject),
            by=result.by,
            group=_A_SMALL_GROUP if result.group != ALL and result.patients < SMALL_CELL else result.group,
            **dict.fromkeys(figures) if is_hidden else figures,
            at_least=None if result.check == "rated_patients" else result.at_least,
            at_most=result.at_most,
            status=result.status,
            suppressed=is_hidden and result.estimate is not None,
        )


def write_evidence(path: Path, evidence: EvidenceFile) -> None:
    """Write the file with a line for each site and each check, so that whoever must approve it can read it through."""

    def dumped(value: Any) -> str:
        return json.dumps(value, ensure_ascii=False, allow_nan=False)

    lines = []
    for name, value in (evidence.model_dump(mode="json") | {"checksum": evidence.checksum}).items():
        is_table = name in ("sites", "checks") and value
        text = "[\n" + ",\n".join(f"    {dumped(row)}" for row in value) + "\n  ]" if is_table else dumped(value)
        lines.append(f"  {dumped(name)}: {text}")
    write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")


def read_evidence(path: Path) -> EvidenceFile:
    """Read an evidence.json, or raise InputError if it is none, or is no longer as it was written."""
    remedy = f"Give the {EVIDENCE_FILE} that `mastos validate` wrote."
    if require_file(path, remedy).stat().st_size > _LARGEST_FILE:
        raise bad_input(f"at most {_LARGEST_FILE // 10**6} MB of evidence", "a larger file", remedy, path)
    stored = read_json(path)
    if not isinstance(stored, dict) or not {"policy_sha256", "verdict"} <= stored.keys():
        raise bad_input("evidence from another hospital", "another kind of file", remedy, path)
    checksum = stored.pop("checksum", None)
    if (evidence := parse_evidence(stored, path)).checksum != checksum:
        raise bad_input("the file as Mastos wrote it", "one that was changed since", _ASK_AGAIN, path)
    return evidence


def parse_evidence(stored: dict[str, Any], path: Path | None) -> EvidenceFile:
    """Return the evidence in JSON of any released format."""
    if (version := stored.get("format_version")) != FORMAT_VERSION:
        raise bad_input(f"evidence of format {FORMAT_VERSION}", f"format {version!r}", "Upgrade Mastos.", path)
    try:
        evidence = validate(EvidenceFile, stored, path)
    except InputError as error:
        # Mending it would be an edit, too.
        raise InputError(*(replace(own, remedy=_ASK_AGAIN) for own in error.problems)) from None
    if evidence.verdict != outcome_of(check.status for check in evidence.checks):
        raise bad_input("a verdict that follows from the checks", "another", _ASK_AGAIN, path)
    return evidence
