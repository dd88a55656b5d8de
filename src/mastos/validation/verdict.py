"""A predictions table and a policy in, a verdict out. Nothing here is random."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from mastos.validation import safeguards
from mastos.validation.champion import Champion, non_inferiority
from mastos.validation.checks import on_one_case_each, run_check
from mastos.validation.policy import Policy
from mastos.validation.predictions import Predictions
from mastos.validation.results import Result, Status
from mastos.validation.safeguards import Evidence, Training
from mastos.validation.subgroups import Subgroups, find_subgroups

FORMAT_VERSION = 1


def outcome_of(statuses: Iterable[Status]) -> Literal["pass", "fail", "insufficient"]:
    """Return a fail if any check fails, else insufficient if any is, and else a pass."""
    found = set(statuses)
    return "fail" if "fail" in found else "insufficient" if "insufficient" in found else "pass"


@dataclass(frozen=True)
class Basis:
    """What a verdict is about, and whom it rests on."""

    question: str | None
    patients: int
    """The held-out patients with both a prediction and a truth to hold it against."""
    sites: dict[str, int]
    """The number of those patients at each held-out site, the largest first."""
    without_prediction: int
    without_rating: int
    calls: Literal["predicted column", "most probable class"] | None

    @classmethod
    def of(cls, table: Predictions) -> "Basis":
        """Count the held-out patients and sites of a predictions table."""
        external = table.external
        sites = {site: rows.scored.rated.patients for site, rows in external.groups("site").items()}
        titles = set(external.frame.get("question", []))
        calls: Any = "predicted column" if table.states_calls else "most probable class"
        return cls(
            # A column that differs from case to case is somebody's own, and may name patients.
            (titles.pop() or None) if len(titles) == 1 and external.patients > 1 else None,
            external.scored.rated.patients,
            dict(sorted(sites.items(), key=lambda entry: -entry[1])),
            external.patients - external.scored.patients,
            external.scored.patients - external.scored.rated.patients,
            calls if table.classifies else None,
        )


@dataclass(frozen=True)
class Verdict:
    """The results of every check on one predictions table, with what they rest on."""

    checks: list[Result]
    evidence: Evidence
    synthetic: bool
    policy: Policy
    basis: Basis
    subgroups: Subgroups

    @property
    def verdict(self) -> Literal["pass", "fail", "insufficient"]:
        """The outcome of all its checks together."""
        return outcome_of(result.status for result in self.checks)

    def to_json(self) -> dict[str, Any]:
        """Return the verdict for JSON. It holds aggregates only, since it goes to MLflow and CI summaries."""
        return {
            "format_version": FORMAT_VERSION,
            "verdict": self.verdict,
            "evidence": self.evidence,
            "synthetic": self.synthetic,
            "basis": asdict(self.basis),
            "checks": [asdict(result) for result in self.checks],
            "policy": self.policy.as_written(),
        }


def decide(
    table: Predictions, policy: Policy, training: Training | None = None, champion: Champion | None = None
) -> Verdict:
    """Judge the predictions by the policy's checks and the safeguards, and against the champion if there is one."""
    external = table.external
    results = [result for check in policy.checks for result in run_check(table, check, policy.min_patients)]
    results += [result for check in policy.checks for result in on_one_case_each(table, check, policy.min_patients)]
    if champion:
        results.append(non_inferiority(external, champion, policy))
    results += [*safeguards.least_numbers(external, policy), *safeguards.independent_readers(external, policy)]
    results += [*safeguards.coverage(external, policy), safeguards.leakage(table, training)]
    evidence = safeguards.kind_of_evidence(table, training)
    if evidence == "local":
        results.append(safeguards.local_evidence(external, policy))
    if any(result.status == "fail" for result in results):
        # No number of further patients would turn a fail into a pass.
        results = [replace(result, more_patients=None) for result in results]
    synthetic = bool((table.frame["synthetic"] == "true").any())
    return Verdict(results, evidence, synthetic, policy, Basis.of(table), find_subgroups(table))
