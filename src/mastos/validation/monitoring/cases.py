"""A model's validation and its later results as one table, and the groups of sites in which they are compared."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pandas as pd

from mastos.cohort.names import bare
from mastos.core.arrays import Array, Bools, Floats, Ints
from mastos.stats.ranks import codes
from mastos.stats.sequential import FEWEST
from mastos.validation.identity import without_copied_ratings
from mastos.validation.monitoring import COMPONENT
from mastos.validation.predictions import Predictions

FOLDER = "results:folder"
"""The column that numbers the folders of results from 1. It is 0 for the validation."""
NO_SITE = "(no site)"
Baseline = Literal["held out", "out of fold", "other sites"]
"""What a site is compared with: its own patients of either kind in the validation, or all who were held out."""


def as_numbers(cells: pd.DataFrame) -> Floats:
    """Return cells that hold numbers or nothing, as text or not, as an array with NaN for nothing."""
    return cells.astype(object).where(cells.notna() & (cells != ""), np.nan).to_numpy(float)


@dataclass(frozen=True)
class Cases:
    """The cases of a validation, and then those of each folder of results."""

    table: Predictions
    """A classifier's case without a label has no true class in it."""
    folder: Ints
    folders: int
    coordinates: Floats
    """Cases × components, with NaN for a case that has none."""

    @classmethod
    def of(cls, validation: pd.DataFrame, results: pd.DataFrame, classes: tuple[str, ...], folders: int) -> Self:
        """Join two checked predictions tables. The results have the column `FOLDER`, and may lack their truth."""
        frame = pd.concat([validation.assign(**{FOLDER: 0}), results.assign(cohort="external")], ignore_index=True)
        folder, components = frame.pop(FOLDER).to_numpy(int), [c for c in frame if c.startswith(COMPONENT)]
        coordinates, readers = as_numbers(frame[components]), [c for c in frame if c.startswith("reader_")]
        answers = [f"p_{name}" for name in classes] or ["score"]
        predicted, ratings = as_numbers(frame[answers]), as_numbers(frame[[] if classes else readers])
        frame = frame.drop(columns=[*components, *answers, *readers])
        needed = ["patient_id", "site", "file_sha256", "label", "status", "flags", "unfamiliarity"]
        frame = frame.reindex(columns=frame.columns.union(needed, sort=False)).astype(object).fillna("").astype(str)
        frame["site"] = _one_spelling(frame["site"])
        # IDs may start again in each folder, so a patient is known only within one.
        who = frame["patient_id"].replace("", None).fillna(frame["file_sha256"].replace("", None))
        person = frame.groupby([folder, frame["site"], who.fillna(frame["case_id"])], sort=False).ngroup().to_numpy()
        if classes:
            truth = frame["label"].to_numpy(str)[:, None] == np.array(classes)
            table = Predictions(Path("results"), frame, classes, predicted, truth, person)
        else:
            names, later = tuple(name.removeprefix("reader_") for name in readers), folder > 0
            ratings = ratings.copy()
            ratings[later], copied = without_copied_ratings(frame[later], names, predicted[later, 0], ratings[later])
            table = Predictions(Path("results"), frame, names, predicted, ratings, person, copied)
        return cls(table, folder, folders, coordinates)

    @cached_property
    def site(self) -> Array:
        """Each case's site."""
        return self.table.frame["site"].to_numpy(str)

    @cached_property
    def is_held_out(self) -> Bools:
        """Which cases the validation held out."""
        return (self.folder == 0) & (self.table.frame["cohort"] != "internal").to_numpy()

    @cached_property
    def is_judged(self) -> Bools:
        """Which cases have both an answer and a truth to hold it against."""
        truth = self.table.truth
        return ~self.table.failed & (truth if self.table.classifies else np.isfinite(truth)).any(axis=1)

    def one_each(self, among: Bools) -> Ints:
        """Return the first of these cases of each patient, in order. The tests need cases that are independent."""
        rows = np.flatnonzero(among)
        return np.sort(rows[np.unique(self.table.person[rows], return_index=True)[1]])


def _one_spelling(sites: pd.Series) -> pd.Series:
    """Return each site as it was first spelt, so that `St. Mary's` in a later table is the validation's `St Marys`."""
    first: dict[str, str] = {}
    return sites.map({site: first.setdefault(bare(site), site or NO_SITE) for site in sites.unique()}).astype(str)


@dataclass(frozen=True)
class Group:
    """One site or several, with the patients of the validation that their results are compared with."""

    sites: tuple[str, ...]
    baseline: Baseline | None
    """It is None for sites that each have their own."""
    members: Bools
    """Which cases belong to it, of the validation and of the results."""
    stratum: Ints
    """Cases are compared only with others of their own number."""
    weight: Floats
    """After each folder, its claim on the false-alarm rate, which is its number of patients so far."""

    @property
    def site(self) -> str | None:
        """The name of its one site, or None if it has several."""
        return self.sites[0] if len(self.sites) == 1 else None


def groups_of(cases: Cases) -> list[Group]:
    """Return the groups to watch: the validation's sites together, the other sites together, and each site alone.

    Sites differ, so each is compared with its own patients in the validation wherever it has any to speak of.
    """
    later, nothing = cases.folder > 0, np.zeros(len(cases.folder), dtype=int)
    alone = []
    for site in sorted(set(cases.site[later].tolist())):
        here = cases.site == site
        own: dict[Baseline, Bools] = {"held out": here & cases.is_held_out}
        own["out of fold"] = here & ~later & ~cases.is_held_out
        own["other sites"] = cases.is_held_out
        kind = next(kind for kind in own if kind == "other sites" or len(cases.one_each(own[kind])) >= FEWEST)
        arrived = np.bincount(cases.folder[cases.one_each(here & later)], minlength=cases.folders + 1)[1:]
        alone.append(Group((site,), kind, own[kind] | (here & later), nothing, np.cumsum(arrived).astype(float)))
    together = []
    for is_new in (False, True):
        if len(parts := [group for group in alone if (group.baseline == "other sites") == is_new]) > 1:
            weights = np.array([group.weight for group in parts])
            together.append(
                Group(
                    tuple(group.sites[0] for group in parts),
                    "other sites" if is_new else None,
                    np.any([group.members for group in parts], axis=0),
                    nothing if is_new else codes(cases.site),
                    # While only one of them has results, it is watched as itself.
                    weights.sum(axis=0) * ((weights > 0).sum(axis=0) > 1),
                )
            )
    return [*together, *(group for group in alone if group.weight[-1] >= FEWEST)]
