"""The cases that can be learnt from, as arrays."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mastos.cohort.feature_table import PREFIX, feature_columns
from mastos.cohort.split import fold_groups
from mastos.cohort.tables import as_floats
from mastos.core.arrays import Ints
from mastos.mammography.extraction import Features, case_features, measured, readable
from mastos.mammography.radiomics.samples import Samples
from mastos.mammography.settings import Params
from mastos.study.store import Inputs


@dataclass(frozen=True)
class Usable:
    """A cohort's rows and their measured lines, as samples by case or by view."""

    rows: pd.DataFrame
    measured: pd.DataFrame
    params: Params

    @classmethod
    def of(cls, inputs: Inputs[Features], params: Params) -> "Usable":
        """Return the usable part of these inputs."""
        return cls(inputs.rows, measured(inputs), params)

    @property
    def names(self) -> list[str]:
        """The names of the features."""
        return [column.removeprefix(PREFIX) for column in feature_columns(self.measured)]

    @cached_property
    def cases(self) -> pd.DataFrame:
        """The first row of each case that has a readable image, sorted by `case_id`."""
        cases = self.rows.assign(group=fold_groups(self.rows), site_group=fold_groups(self.rows, "site"))
        cases = cases.drop_duplicates("case_id").set_index("case_id", drop=False)
        return cases.loc[sorted(set(readable(self.measured)["case_id"]))]

    @cached_property
    def case_of_view(self) -> Ints:
        """The position in `cases` of each readable view's case."""
        return self.cases.index.get_indexer(readable(self.measured)["case_id"])

    def by_case(self) -> Samples:
        """Return a sample for each case, whose features are the mean over its views."""
        columns = feature_columns(self.measured)
        return self._samples(self.cases, [case_features(self.measured, columns, v) for v in self._variants])

    def by_view(self) -> Samples:
        """Return a sample for each readable view."""
        columns = feature_columns(self.measured)
        each = [as_floats(readable(self.measured, variant)[columns]) for variant in self._variants]
        return self._samples(self.cases.iloc[self.case_of_view], each)

    @property
    def _variants(self) -> range:
        return range(self.measured["variant"].max() + 1)

    def _samples(self, cases: pd.DataFrame, variants: list[pd.DataFrame]) -> Samples:
        return Samples(
            variants[0].to_numpy(),
            cases["label"].map(self.params.classes.index).to_numpy(int),
            cases["group"].to_numpy(str),
            len(self.params.classes),
            np.stack(variants[1:], axis=1) if variants[1:] else None,
            cases["site_group"].to_numpy(str) if self.params.split.keep_whole == "site" else None,
        )
