"""The checks that no policy can switch off: least numbers, independent readers, coverage, leakage, local evidence."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from mastos.cohort.cases import set_aside
from mastos.cohort.consistency import with_site
from mastos.cohort.files import tissue_hashes
from mastos.cohort.names import bare
from mastos.cohort.tables import TRAINED_ON, Table, read_stored, read_table
from mastos.stats.proportions import proportion
from mastos.validation.agreement import category, readers_mean
from mastos.validation.checks import POOLED, is_sizeable
from mastos.validation.classification import rarest_sides
from mastos.validation.identity import file_hashes
from mastos.validation.policy import Policy
from mastos.validation.predictions import Predictions
from mastos.validation.results import FEWEST_A_SIDE, FEWEST_TO_FAIL, Result, Status

Evidence = Literal["external", "local"]
COUNTS = ("min_patients", "class_patients", "rated_patients", "leakage")
"""The checks whose figure is a number of patients."""
_ALIKE_BY_CHANCE = 2
_FEWEST_ALL_FAILED = 3
_MOST_UNRATED = 1 / 3
_CATEGORY_CUTOFFS = (5.0, 30.0)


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
        """Collect the patients, file hashes and sites of a table's rows."""
        named = frame["file"] != "" if "file" in frame else False
        return cls(
            frozenset(frame["patient_id"].str.casefold().tolist()),
            frozenset(" ".join(frame["file_sha256"].tolist()).split()),
            frozenset(map(bare, frame["site"].unique())),
            int((named & (frame["file_sha256"] == "")).sum()),
        )

    @classmethod
    def of_manifest(cls, path: Path) -> "Training":
        """Collect the patients, file hashes and sites of a study's development manifest."""
        rows = read_stored(path)
        return cls.of(rows.assign(file_sha256=tissue_hashes(rows)))

    def saw_patient(self, rows: Predictions) -> pd.Series:
        """Return which rows are of a patient whom the model was trained on."""
        return rows.frame["patient_id"].str.casefold().isin(self.patients)

    def saw_file(self, rows: Predictions) -> pd.Series:
        """Return which rows have a file that the model was trained on."""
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
    """Judge whether there are enough held-out patients: in all, with a rating, and of each class."""
    rows = external.scored.rated
    copies = rows.frame["patient_id"].nunique() - rows.patients
    note = f"{copies} patient IDs are not counted: they repeat another patient's file or results." if copies else ""
    if not len(external):
        note = "No case is held out."
    yield _count("min_patients", "Patients", rows.patients, policy.min_patients, rows, note)
    count_rated = partial(_count, "rated_patients", "Patients with a rating")
    if rows.patients < (wanted := math.ceil((1 - _MOST_UNRATED) * external.scored.patients)):
        note = "Over a third of the patients have no rating. Have them scored, or leave out a part chosen beforehand."
        yield replace(count_rated(rows.patients, wanted, rows, note), more_patients=None)
    for site, own in {} if rows.classifies else external.scored.groups("site").items():
        # Otherwise a large site whose ratings went missing would pass for a small one.
        if own.rated.patients < policy.min_patients <= own.patients:
            yield replace(count_rated(own.rated.patients, policy.min_patients, own.rated), by="site", group=site)
    if rows.classifies and len(rows):
        for name, count, positive in zip(rows.names, rarest_sides(rows), rows.truth.T, strict=True):
            if count < FEWEST_A_SIDE and positive.mean() <= 0.5:
                yield replace(_count("class_patients", "Patients of class", count, FEWEST_A_SIDE, rows), subject=name)


def _count(check: str, title: str, count: int, least: int, rows: Predictions, note: str = "") -> Result:
    short = count < least
    return Result(
        check=check,
        title=title,
        estimate=count,
        patients=rows.patients,
        status="insufficient" if short else "pass",
        at_least=least,
        more_patients=math.ceil((least - count) * max(rows.patients / max(count, 0.5), 1)) if short else None,
        note=note,
    )


def independent_readers(external: Predictions, policy: Policy) -> Iterator[Result]:
    """Name each reader whose ratings were set aside. That holds the verdict back where no other reader is left."""
    sites = external.groups("site") if external.copied_readers else {}
    for reader in dict.fromkeys(copy.reader for copy in external.copied_readers):
        own = [copy for copy in external.copied_readers if copy.reader == reader and copy.site in sites]
        unrated = sum(sites[copy.site].scored.patients - sites[copy.site].scored.rated.patients for copy in own)
        note = (
            f"{sum(copy.ratings for copy in own)} ratings by reader {reader} repeat the model's own scores, so "
            "they are no evidence and were set aside. Ask a reader who has not seen the model's answers."
        )
        if own:
            yield Result(
                check="independent_readers",
                title="Independent reading",
                subject=reader,
                patients=unrated,
                status="insufficient" if is_sizeable(unrated, external.patients, policy.min_patients) else "not_judged",
                note=note,
            )


def coverage(external: Predictions, policy: Policy) -> Iterator[Result]:
    """Judge the share of cases with a prediction: overall, at each site, at the small sites together, and by class."""
    if not len(external):
        return
    yield _coverage(external, policy, is_large=True)
    # Failed patients count towards a site's size, or failing them all would excuse the site.
    sites = external.groups("site")
    small = [name for name, rows in sites.items() if rows.patients < policy.min_patients]
    for name, rows in sites.items():
        yield replace(_coverage(rows, policy, is_large=name not in small), by="site", group=name)
    if len(small) > 1:
        pooled = external.take(external.frame["site"].isin(small).to_numpy())
        yield replace(_coverage(pooled, policy, is_large=False), by="site", group=POOLED)
    if external.classifies:
        classes = dict(zip(external.names, external.truth.T, strict=True))
    else:
        reference = readers_mean(external)
        level = np.where(np.isfinite(reference), category(reference, _CATEGORY_CUTOFFS), -1)
        classes = {f"{name} scores": level == number for number, name in enumerate(("low", "intermediate", "high"))}
    for name, members in classes.items():
        if members.any():
            result = _coverage(external.take(members), policy, is_large=False)
            yield replace(result, check="class_coverage", subject=name)


def _coverage(rows: Predictions, policy: Policy, is_large: bool) -> Result:
    """Judge one group's coverage. One or two failures take a small group under the bar, so it gets leeway."""
    failed, bar = int(rows.failed.sum()), policy.min_coverage
    # Patients with many cases must not make up for those who get no answer at all.
    share = min(1 - failed / len(rows), rows.scored.patients / rows.patients)
    status: Status
    if share >= bar - 1e-9 and share > 0:
        status = "pass"
    elif is_large:
        status = "fail"
    elif rows.patients < (_FEWEST_ALL_FAILED if share == 0 else FEWEST_TO_FAIL):
        status = "not_judged"
    elif proportion(~rows.failed, rows.patient).high < bar:
        status = "fail"
    elif share == 0 or (failed > 1 and 1 - share > 2 * (1 - bar) + 1e-9):
        status = "insufficient"
    else:
        status = "not_judged"
    note = f"{failed} of {len(rows)} cases have no prediction." if failed else ""
    if withheld := int(rows.withheld.sum()):
        note += f" The model withheld {withheld} of them."
    if len(rows) > rows.patients > rows.scored.patients:
        note += f" {rows.patients - rows.scored.patients} of {rows.patients} patients have none at all."
    return Result(
        check="coverage",
        title="Coverage",
        estimate=share,
        patients=rows.patients,
        status=status,
        at_least=bar,
        note=note,
    )


def _trained_on(rows: Predictions) -> pd.Series:
    return Table(rows.path, rows.frame, {}).text(TRAINED_ON).str.casefold()


def leakage(table: Predictions, training: Training | None) -> Result:
    """Judge whether any held-out patient or file was trained on. Internal rows can prove it, not disprove it."""
    external = table.external
    sources = [Training.of(table.internal.frame), *([training] if training else [])]
    patients, files = (
        external.frame["patient_id"][pd.concat([saw(source, external) for source in sources], axis=1).any(axis=1)]
        for saw in (Training.saw_patient, Training.saw_file)
    )
    marked = external.frame["patient_id"][_trained_on(external) == "file"]
    status: Status
    if leaked := len({*patients, *files, *marked}):
        status, by_file = "fail", len(files.index.union(marked.index))
        note = f"Also in the training data: {patients.nunique()} patients by ID, and {by_file} cases by identical file."
        if len(marked):
            note += f" Judge only the rows whose `{TRAINED_ON}` is empty."
    elif training is None:
        status, note = "not_checked", "No training table was given (--training)."
    else:
        status, note = _without_shared_cases(Training.of(external.scored.frame), training)
    return Result(
        check="leakage",
        title="Patients shared with training",
        estimate=leaked if status in ("pass", "fail") else None,
        patients=external.patients,
        status=status,
        at_most=0,
        note=note,
    )


def _without_shared_cases(external: Training, training: Training) -> tuple[Status, str]:
    """Return the status and note where no ID or file is shared, which depend on how well they could be compared."""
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
    """Return "local" if any held-out case is from a site that the model was trained on, and else "external"."""
    trained_at = Training.of(table.internal.frame).sites | (training.sites if training else set())
    external = table.external.frame
    marked = "evidence" in external and (external["evidence"].str.casefold() == "local").any()
    marked |= _trained_on(table.external).isin(["site", "file"]).any()
    return "local" if marked or trained_at & set(map(bare, external["site"].unique())) else "external"


def local_evidence(external: Predictions, policy: Policy) -> Result:
    """Return the result for local evidence, which passes only if the policy accepts it."""
    note = "Held-out patients come from a site that the model was trained on."
    if 0 < (marked := int((_trained_on(external) != "").sum())) < len(external):
        note += f" That is so for the {marked} rows whose `{TRAINED_ON}` is filled in."
    if not policy.accept_local:
        note += " Hold out another site, or set `accept_local: true` in the policy."
    status: Status = "pass" if policy.accept_local else "insufficient"
    return Result(check="evidence", title="Local evidence", patients=external.patients, status=status, note=note)
