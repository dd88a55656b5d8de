"""The checks that no policy can switch off: least numbers, coverage, leakage and the kind of evidence."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import pandas as pd

from mastos.cohort.cases import set_aside
from mastos.cohort.consistency import with_site
from mastos.cohort.files import tissue_hashes
from mastos.cohort.names import bare
from mastos.cohort.tables import read_stored, read_table
from mastos.validation.classification import rarest_sides
from mastos.validation.identity import file_hashes
from mastos.validation.measure import FEWEST_A_SIDE
from mastos.validation.policy import Policy
from mastos.validation.predictions import Predictions
from mastos.validation.results import ALL, Result, Status

Evidence = Literal["external", "local"]
_ALIKE_BY_CHANCE = 2


@dataclass(frozen=True)
class Training:
    """Whom and what a model was trained on."""

    patients: frozenset[str]
    files: frozenset[str]
    sites: frozenset[str]
    unread: int
    """Rows that name a file which is not there, and give no hash."""

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Training":
        named = frame["file"] != "" if "file" in frame else False
        return cls(
            frozenset(frame["patient_id"].str.casefold()),
            frozenset(" ".join(frame["file_sha256"]).split()),
            frozenset(map(bare, set(frame["site"]))),
            int((named & (frame["file_sha256"] == "")).sum()),
        )

    @classmethod
    def of_manifest(cls, path: Path) -> "Training":
        rows = read_stored(path)
        return cls.of(rows.assign(file_sha256=tissue_hashes(rows)))

    def saw_patient(self, rows: Predictions) -> pd.Series:
        return rows.frame["patient_id"].str.casefold().isin(self.patients)

    def saw_file(self, rows: Predictions) -> pd.Series:
        # Two empty or damaged files may well be identical, and they taught the model nothing.
        seen = rows.frame["file_sha256"].map(lambda hashes: not self.files.isdisjoint(hashes.split()))
        return seen.astype(bool) & ~rows.failed


def read_training(path: Path, policy: Policy) -> Training:
    """Read a development manifest, a case table, or any table with a `patient_id` column."""
    per_site = policy.patient_ids_per_site
    table = set_aside(read_table(path, ("patient_id", "site") if per_site else ("patient_id",))).table
    frame = table.frame.assign(file_sha256=file_hashes(table), site=table.frame.get("site", ""))
    return Training.of(frame.assign(patient_id=with_site(frame, "patient_id")) if per_site else frame)


def least_numbers(external: Predictions, policy: Policy) -> Iterator[Result]:
    rows = external.scored.rated
    copies = rows.frame["patient_id"].nunique() - rows.patients
    note = f"{copies} patient IDs are not counted: they repeat another patient's file or results." if copies else ""
    yield _count(
        "min_patients",
        "Patients",
        rows.patients,
        policy.min_patients,
        rows,
        note if len(external) else "No case is held out.",
    )
    for site, own in {} if rows.classifies else external.scored.groups("site").items():
        # Otherwise a large site whose ratings went missing would pass for a small one.
        if own.rated.patients < policy.min_patients <= own.patients:
            counted = _count(
                "rated_patients", "Patients with a rating", own.rated.patients, policy.min_patients, own.rated
            )
            yield replace(counted, by="site", group=site)
    if rows.classifies and len(rows):
        for name, count, positive in zip(rows.names, rarest_sides(rows), rows.truth.T, strict=True):
            if count < FEWEST_A_SIDE and positive.mean() <= 0.5:
                yield _count("class_patients", "Patients of class", count, FEWEST_A_SIDE, rows, subject=name)


def _count(
    check: str, title: str, count: int, least: int, rows: Predictions, note: str = "", subject: str | None = None
) -> Result:
    short = count < least
    return Result(
        check=check,
        title=title,
        subject=subject,
        estimate=count,
        patients=rows.patients,
        status="insufficient" if short else "pass",
        at_least=least,
        more_patients=math.ceil((least - count) * max(rows.patients / max(count, 0.5), 1)) if short else None,
        note=note,
    )


def coverage(external: Predictions, policy: Policy) -> Iterator[Result]:
    groups = [(None, ALL, external), *(("site", name, rows) for name, rows in external.groups("site").items())]
    for by, name, rows in groups if len(external) else []:
        share = len(rows.scored) / len(rows)
        status: Status = "pass" if share >= policy.min_coverage else "fail"
        # Failed patients count towards a site's size, or failing them all would excuse the site.
        if by and rows.patients < policy.min_patients:
            status = "not_judged"
        yield Result(
            check="coverage",
            title="Coverage",
            by=by,
            group=name,
            estimate=share,
            patients=rows.patients,
            status=status,
            at_least=policy.min_coverage,
            note=f"{rows.failed.sum()} of {len(rows)} cases have no prediction." if share < 1 else "",
        )


def leakage(table: Predictions, training: Training | None) -> Result:
    """Internal rows are training cases too, so they can reveal leakage but never rule it out."""
    external = table.external
    sources = [Training.of(table.internal.frame), *([training] if training else [])]
    patients, files = (
        external.frame["patient_id"][pd.concat([saw(source, external) for source in sources], axis=1).any(axis=1)]
        for saw in (Training.saw_patient, Training.saw_file)
    )
    status: Status
    if leaked := len({*patients, *files}):
        status = "fail"
        note = (
            f"Also in the training data: {patients.nunique()} patients by ID, and {len(files)} cases by identical file."
        )
    elif training is None:
        status, note = "not_checked", "No training table was given (--training)."
    else:
        status, note = _short_of_leakage(Training.of(external.scored.frame), training)
    return Result(
        check="leakage",
        title="Patients shared with training",
        estimate=leaked if status in ("pass", "fail") else None,
        patients=external.patients,
        status=status,
        at_most=0,
        note=note,
    )


def _short_of_leakage(external: Training, training: Training) -> tuple[Status, str]:
    """With no ID or file in common: how much that is worth."""
    ours, theirs = (
        {bare(re.sub(r"^0*(\d+)(\.0)?$", r"\1", name)) for name in side.patients} for side in (external, training)
    )
    notes = []
    if alike := len(ours & theirs):
        notes.append(
            f"{alike} IDs match training IDs but for punctuation, leading zeros or '.0', as after a spreadsheet. "
            "Restore them or, if they are other patients, give them a prefix."
        )
    if unread := external.unread + training.unread:
        notes.append(f"IDs were compared, but {unread} rows name a file that is not there. Correct the paths.")
    elif external.patients and not (external.files and training.files):
        notes.append("Only IDs were compared: give both tables a `file` or `file_sha256` column.")
    return "insufficient" if alike > _ALIKE_BY_CHANCE else "not_checked" if unread else "pass", " ".join(notes)


def kind_of_evidence(table: Predictions, training: Training | None) -> Evidence:
    """Cases from a site that the model was trained on say little about the next hospital."""
    trained_at = Training.of(table.internal.frame).sites | (training.sites if training else set())
    external = table.external.frame
    marked = "evidence" in external and (external["evidence"].str.casefold() == "local").any()
    return "local" if marked or trained_at & set(map(bare, set(external["site"]))) else "external"


def local_evidence(external: Predictions, policy: Policy) -> Result:
    note = "Held-out patients come from a site that the model was trained on."
    if not policy.accept_local:
        note += " Hold out another site, or set `accept_local: true` in the policy."
    status: Status = "pass" if policy.accept_local else "insufficient"
    return Result(check="evidence", title="Local evidence", patients=external.patients, status=status, note=note)
