"""A predictions table and a policy in, a verdict out. Nothing here is random."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Literal

from mastos.runtime.errors import bad_input
from mastos.validation import agreement, classification, safeguards
from mastos.validation.champion import Champion, non_inferiority
from mastos.validation.measure import Measure, Question
from mastos.validation.policy import Check, Policy
from mastos.validation.predictions import Predictions
from mastos.validation.results import ALL, Result, judge
from mastos.validation.safeguards import Evidence, Training

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Verdict:
    checks: list[Result]
    evidence: Evidence
    synthetic: bool
    policy: Policy

    @property
    def verdict(self) -> Literal["pass", "fail", "insufficient"]:
        statuses = {result.status for result in self.checks}
        return "fail" if "fail" in statuses else "insufficient" if "insufficient" in statuses else "pass"

    def to_json(self) -> dict[str, Any]:
        """Aggregates only: this goes to MLflow and CI summaries."""
        return {
            "format_version": FORMAT_VERSION,
            "verdict": self.verdict,
            "evidence": self.evidence,
            "synthetic": self.synthetic,
            "checks": [asdict(result) for result in self.checks],
            "policy": self.policy.model_dump(mode="json", by_alias=True, exclude={"checks"})
            | {
                "checks": [
                    check.model_dump(mode="json", by_alias=True, exclude_unset=True) for check in self.policy.checks
                ]
            },
        }


def decide(
    table: Predictions, policy: Policy, training: Training | None = None, champion: Champion | None = None
) -> Verdict:
    external = table.external
    results = [result for check in policy.checks for result in run_check(table, check, policy.min_patients)]
    if champion:
        results.append(non_inferiority(external, champion, policy))
    results += [*safeguards.least_numbers(external, policy), *safeguards.coverage(external, policy)]
    results.append(safeguards.leakage(table, training))
    evidence = safeguards.kind_of_evidence(table, training)
    if evidence == "local":
        results.append(safeguards.local_evidence(external, policy))
    return Verdict(results, evidence, bool((table.frame["synthetic"] == "true").any()), policy)


def measure_groups(table: Predictions, check: Check) -> Iterator[tuple[str | None, Measure]]:
    """Each measure with its group, which is None for the external cohort as a whole."""
    measurers = classification.MEASURERS if table.classifies else agreement.MEASURERS
    if check.check not in measurers:
        kind = "class probabilities" if table.classifies else "scores"
        remedy = f"Such a table takes the checks {', '.join(measurers)}. Correct the policy."
        raise bad_input(f"a table that `{check.check}` can judge", kind, remedy, table.path)
    groups = table.external.groups(check.by) if check.by else {}
    for name, rows in groups.items() or [(None, table.external)]:
        for measure in measurers[check.check](Question(check, rows.scored, table.internal.scored, name is not None)):
            yield name, measure


def run_check(table: Predictions, check: Check, min_patients: int) -> Iterator[Result]:
    results = [
        judge(check.check, measure, check.bar, min_patients, check.by if group else None, group or ALL)
        for group, measure in measure_groups(table, check)
    ]
    yield from results
    # Readers stand in for each other, but a class that no group could judge has gone unchecked.
    for subject in dict.fromkeys(result.subject for result in results) if table.classifies else [None]:
        own = [result for result in results if subject in (None, result.subject)]
        if all(result.status == "not_judged" for result in own):
            yield Result(
                check=check.check,
                title=own[0].title,
                subject=subject,
                patients=table.external.scored.patients,
                status="insufficient",
                more_patients=min((result.more_patients for result in own if result.more_patients), default=None),
                note=f"No {check.by or 'reader'} has enough patients to be judged.",
            )
