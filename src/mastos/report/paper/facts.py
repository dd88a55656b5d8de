"""All that a paper's report is made from. It is what ran, and none of it comes from today's params.yaml."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from mastos.core.bundle import Bundle, Card
from mastos.core.methods import Methods
from mastos.validation.checks import POOLED
from mastos.validation.context import Figure, describe
from mastos.validation.elsewhere import Evidence
from mastos.validation.parts import Parts
from mastos.validation.predictions import Predictions
from mastos.validation.results import FEWEST_TO_FAIL, Result
from mastos.validation.verdict import Verdict

FEWEST_TO_NAME = 10
"""Text from the case table that fewer patients share may point to a person, and so may their median."""


@dataclass(frozen=True)
class Facts:
    """One model's judged run, and what has become of the model since."""

    name: str
    bundle: Bundle
    table: Predictions
    verdict: Verdict
    parts: Sequence[Parts]
    """How the image alone and the covariates alone do, for a model with covariates."""
    methods: Methods
    rows: int
    """The rows of the case table."""
    excluded: pd.DataFrame
    """The `case_id` and the `exclude_reason` of each row that was left out."""
    stated_columns: frozenset[str]
    """The columns of the manifests, which come from the case table and not from the model."""
    looks: int
    reuse: Sequence[str]
    """How many models the held-out cohort has judged, in words."""
    notices: Sequence[str]
    """What has changed in the study since the run."""
    standing: str
    """Whether the model is the champion, in words."""
    elsewhere: Sequence[Evidence]

    @property
    def card(self) -> Card:
        """The card of the model that ran."""
        return self.bundle.card

    @property
    def synthetic(self) -> bool:
        """Whether the model was trained or judged on any synthetic case."""
        return self.verdict.synthetic or self.card.provenance.synthetic

    @property
    def cohorts(self) -> dict[str, Predictions]:
        """The cases of each split, by the name that the tables give it."""
        return {"development": self.table.internal, "held out": self.table.external}

    @cached_property
    def described(self) -> dict[str, list[Figure]]:
        """The figures beside the verdict."""
        return describe(self.table)


def discreet(verdict: Verdict) -> Verdict:
    """Return the verdict without the names of small groups other than sites, and without figures of a few patients."""

    def hidden(result: Result) -> Result:
        if result.by and result.patients < FEWEST_TO_FAIL and result.status == "not_judged":
            result = replace(result, estimate=None, low=None, high=None, note="")
        if result.by not in (None, "site") and result.group not in named.get(result.by, ()):
            result = replace(result, group=f"(a group of under {FEWEST_TO_NAME} patients)")
        return result

    named: dict[str | None, set[str]] = {}
    for result in verdict.checks:
        if result.patients >= FEWEST_TO_NAME or result.group == POOLED:
            named.setdefault(result.by, set()).add(result.group)
    return replace(verdict, checks=[hidden(result) for result in verdict.checks])
