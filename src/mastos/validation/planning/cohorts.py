"""Simulated cases as the predictions table that the gate judges."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from mastos.core.arrays import Array, Ints
from mastos.validation.identity import without_copied_ratings
from mastos.validation.planning.cases import Cases, Random, Source, in_percent
from mastos.validation.predictions import Predictions


@dataclass(frozen=True)
class Cohorts:
    """A design for a validation, from which cohorts of any size are drawn."""

    source: Source
    sites: tuple[float, ...]
    """Each site's fraction of the patients."""
    groups: dict[str, tuple[float, ...]]
    """For each covariate that the source does not give, its groups' fractions."""
    failure_rate: float | None
    """None where the source has failed cases of its own."""
    internal: Cases | tuple[Source, int] | None = None
    """For `auroc_drop`: the real out-of-fold cases, or a source of them with their number."""

    def site_sizes(self, patients: int) -> Ints:
        """Return the whole numbers of patients that come nearest to each site's share."""
        exact = patients * np.array(self.sites)
        sizes = np.floor(exact + 1e-9).astype(int)
        sizes[np.argsort(sizes - exact, kind="stable")[: patients - sizes.sum()]] += 1
        return sizes

    def draw(self, random: Random, patients: int) -> Predictions:
        """Return a cohort of so many held-out patients, marked as synthetic."""
        site = np.repeat(range(len(self.sites)), self.site_sizes(patients))
        cases = self.source.draw(random, site)
        columns: dict[str, Array] = {"site": (site[cases.patient] + 1).astype(str)}
        for name, shares in self.groups.items():
            group = random.choice(len(shares), patients, p=shares)[cases.patient]
            columns[name] = np.array([f"group {number + 1}" for number in range(len(shares))])[group]
        failed = random.random(len(cases.patient)) < (self.failure_rate or 0)
        cases = replace(cases, predicted=np.where(failed[:, None], np.nan, cases.predicted))
        table = self._table(cases, cohort="external", **columns)
        if not table.classifies:
            truth, copied = without_copied_ratings(table.frame, table.names, table.predicted[:, 0], table.truth)
            return replace(table, truth=truth, copied_readers=copied)
        return self._with_internal(table, random)

    def _table(self, cases: Cases, **columns: Array | str) -> Predictions:
        """Each patient is known to be new, so equal rows from resampling are never searched for copies."""
        fixed = {"patient_id": cases.patient.astype(str), "synthetic": "true", "file_sha256": ""}
        # Plain objects are quicker than pandas's strings where a small table is divided again and again.
        frame = pd.DataFrame(cases.columns | columns | fixed, dtype=object)
        return Predictions(
            Path("the simulated cohort"), frame, self.source.names, cases.predicted, cases.truth, cases.patient
        )

    def _with_internal(self, external: Predictions, random: Random) -> Predictions:
        if (cases := self.internal) is None:
            return external
        if not isinstance(cases, Cases):
            source, count = cases
            cases = source.draw(random, np.zeros(count, dtype=int))
        cases = replace(cases, patient=cases.patient + external.patients)
        internal = self._table(cases, cohort="internal", site="development")
        return replace(
            external,
            frame=pd.concat([external.frame, internal.frame], ignore_index=True).fillna(""),
            predicted=np.vstack([external.predicted, internal.predicted]),
            truth=np.vstack([external.truth, internal.truth]),
            person=np.concatenate([external.person, internal.person]),
        )

    def assumptions(self) -> list[str]:
        """Return what the cohorts take for granted, as sentences."""
        said = self.source.assumptions()
        if len(self.sites) == 1:
            said.append(
                "All patients come from one site. Where each is judged, more sites (--sites) need more patients."
            )
        elif len(set(self.sites)) == 1:
            said.append(f"The {len(self.sites)} sites are of equal size.")
        else:
            said.append(f"The {len(self.sites)} sites give these shares of the patients: {in_percent(self.sites)}.")
        for name, shares in self.groups.items():
            said.append(f"The model does equally well in each group by {name}, whose shares are {in_percent(shares)}.")
        if self.failure_rate:
            said.append(f"The model gives no answer for {in_percent([self.failure_rate])} of the cases, at random.")
        elif self.failure_rate is not None:
            said.append("Every case gets an answer. Otherwise state the --failure-rate.")
        if isinstance(self.internal, Cases):
            said.append("The drop in AUROC is from the real out-of-fold predictions.")
        elif self.internal:
            said.append(f"The drop in AUROC is from {self.internal[1]:,} simulated internal patients.")
        return [*said, "No patient or site was trained on, and there is no champion to compare with."]
