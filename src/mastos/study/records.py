"""The records of an endpoint's last judged run, once they are known to belong together.

They may be older than today's settings and code. That is said, and nothing of today's is mixed in.
"""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from mastos.cohort.tables import ID_COLUMNS, read_stored
from mastos.core.errors import InputError, bad_input
from mastos.core.files import read_json
from mastos.core.settings import validate
from mastos.study.freshness import require_current
from mastos.study.gate import Judged, judge
from mastos.study.results import EndpointResults
from mastos.study.study import Endpoint
from mastos.study.workspace import COHORTS
from mastos.validation.policy import Policy, read_policy

_REPRODUCE = "Run `dvc repro`, or `dvc checkout` to restore the last run."
_STALE = (
    "The study's settings, data or code are no longer those of this run, so its predictions could not be checked "
    "against the model again. The report describes the run as it was. To bring it up to date, run dvc repro."
)
_OTHER_POLICY = "The study's policy has changed since this run. The verdict is by the policy as it was."


@dataclass(frozen=True)
class Records:
    """A judged run, with what its split stage left out."""

    judged: Judged
    rows: int
    """The rows of the case table."""
    excluded: pd.DataFrame
    columns: frozenset[str]
    """The columns of the manifests."""
    notices: list[str]
    """What has changed in the study since."""


def read_records(endpoint: Endpoint) -> Records:
    """Return the records of the endpoint's present model, and record a look at any results that came without one.

    Raises InputError if the model is blind or unjudged, or if its manifests, predictions and verdict are of different
    runs.
    """
    stored, verdict_file = EndpointResults(endpoint).evaluation.record, endpoint.output("verdict.json")
    judged = judge(endpoint, validate(Policy, stored.get("policy"), verdict_file))
    if not len(judged.table.external):
        remedy = "Set `external_sites` or `split.hold_out_from` in params.yaml, and run `dvc repro`."
        raise bad_input("held-out cases to report on", "none", remedy, endpoint.output())
    summary = read_json(endpoint.output("manifests", "summary.json"))
    manifests = [read_stored(endpoint.manifest(cohort)) for cohort in COHORTS]
    predicted = [judged.table.internal.frame, judged.table.external.frame]
    is_trained_on = summary["training_sha256"] == judged.bundle.card.provenance.development_sha256
    if not is_trained_on or not all(map(_same_cases, manifests, predicted)):
        found = "those of another split"
        raise bad_input("the manifests of the run that was judged", found, _REPRODUCE, endpoint.output("manifests"))
    if not _same(judged.verdict.to_json()["checks"], stored["checks"]):
        raise bad_input("the verdict of the study's predictions", "another", _REPRODUCE, verdict_file)
    return Records(
        judged,
        summary["rows"],
        read_stored(endpoint.output("manifests", "excluded.csv")),
        frozenset(column for manifest in manifests for column in manifest),
        _notices(endpoint, judged.verdict.policy),
    )


def _same_cases(manifest: pd.DataFrame, predicted: pd.DataFrame) -> bool:
    columns = [column for column in (*ID_COLUMNS, "label") if column in manifest and column in predicted]
    return set(manifest[columns].itertuples(index=False)) == set(predicted[columns].itertuples(index=False))


def _same(fresh: list[dict[str, Any]], stored: list[dict[str, Any]]) -> bool:
    """Return whether two lists of results agree in all that decides a verdict, but for another processor's rounding."""

    def agree(one: Any, other: Any) -> bool:
        are_numbers = isinstance(one, float) and isinstance(other, float)
        return math.isclose(one, other, abs_tol=1e-6) if are_numbers else bool(one == other)

    names = ("check", "group", "subject", "patients", "estimate", "low", "high", "status")
    return len(fresh) == len(stored) and all(
        agree(one[name], other.get(name)) for one, other in zip(fresh, stored, strict=True) for name in names
    )


def _notices(endpoint: Endpoint, policy: Policy) -> list[str]:
    notices = []
    try:
        require_current(endpoint)
    except InputError as error:
        # In a study that is otherwise current, predictions that the model does not give again were edited.
        if any(problem.file == endpoint.output("predictions.csv") for problem in error.problems):
            raise
        notices.append(_STALE)
    return notices if read_policy(endpoint.policy) == policy else [*notices, _OTHER_POLICY]
