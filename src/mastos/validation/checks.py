"""Running one check of a policy, overall or in each group, so that no sizeable share of the cohort goes unjudged."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from mastos.cohort.settings import IN_A_SET
from mastos.core.errors import bad_input
from mastos.stats.ranks import codes
from mastos.validation import agreement, classification
from mastos.validation.groups import in_bands, in_order
from mastos.validation.policy import CHECKS_OF_SETS, Check
from mastos.validation.predictions import SETS, Predictions
from mastos.validation.results import ALL, Measure, Result, Sample, judge

POOLED = "small ones, pooled"
ONE_CASE_EACH = "one case a patient"
_SIZEABLE_SHARE = 0.1
_LARGE_IN_ANY_COHORT = 100
_MANY_CASES = 1.25
Measured = tuple[str | None, Measure]
"""A measure with its group, which is None for the external cohort as a whole."""


def is_sizeable(patients: int, cohort: int, min_patients: int) -> bool:
    """Return whether so many patients are too many for a pass to leave unjudged.

    That is a tenth of the cohort, or a fifth where they are too few to be judged anyway.
    """
    return patients > _SIZEABLE_SHARE * cohort * (1 if patients >= min_patients else 2)


class _Measuring:
    """One check on one table's held-out cases."""

    def __init__(self, table: Predictions, check: Check) -> None:
        measurers = classification.MEASURERS if table.classifies else agreement.MEASURERS
        if check.check not in measurers:
            kind = "class probabilities" if table.classifies else "scores"
            remedy = f"Such a table takes the checks {', '.join(measurers)}. Correct the policy."
            raise bad_input(f"a table that `{check.check}` can judge", kind, remedy, table.path)
        if check.check in CHECKS_OF_SETS and len(table.external.scored) and table.external.sets is None:
            expected = f"a column `{SETS}` of classes joined by {IN_A_SET}, which `{check.check}` judges"
            raise bad_input(expected, "none, or other text in it", "Add it, or take the check out.", table.path)
        self.check, self._measurer, self._internal = check, measurers[check.check], table.internal.scored
        self.external = in_bands(in_bands(table.external, check.by, check.bands), check.within, check.bands)
        self.groups = self.external.groups(check.by) if check.by else {}

    def each(self) -> Iterator[Measured]:
        if not self.groups:
            yield from ((None, measure) for measure in self._measure(self.external.scored, is_subgroup=False))
        for name in in_order(self.groups):
            yield from ((name, measure) for measure in self._measure(self.groups[name].scored, is_subgroup=True))

    def pooled(self, names: Collection[str]) -> list[Measure]:
        """Measure several groups together, comparing cases only with others of their own group."""
        scored = self.external.scored
        rows = scored.take(np.isin(scored.column(str(self.check.by)), list(names)))
        return self._measure(rows, is_subgroup=True, apart=self.check.by)

    def _measure(self, rows: Predictions, is_subgroup: bool, apart: str | None = None) -> list[Measure]:
        stratum = None
        for column in filter(None, (apart, self.check.within)):
            own = codes(rows.column(column))
            stratum = own if stratum is None else codes(stratum * len(own) + own)
        return self._measurer(Sample(self.check, rows, self._internal, is_subgroup, stratum))


def measure_groups(table: Predictions, check: Check) -> Iterator[Measured]:
    """Yield a check's measures of the held-out cases, each with its group, without judging them."""
    return _Measuring(table, check).each()


def run_check(table: Predictions, check: Check, min_patients: int) -> list[Result]:
    """Judge the held-out cases by one check, and return a result for each group and class or reader."""
    measuring = _Measuring(table, check)
    measured = list(measuring.each())
    judged = _judged_by_group if measuring.groups else _judged_overall
    if not table.classifies:
        # Readers stand in for each other, but each class must be judged.
        return judged(measuring, measured, min_patients)
    return [
        result
        for subject in dict.fromkeys(measure.subject for _, measure in measured)
        for result in judged(measuring, [entry for entry in measured if entry[1].subject == subject], min_patients)
    ]


def _against_bar(check: Check, group: str | None, measure: Measure, min_patients: int) -> Result:
    by = check.by if group else None
    return judge(check.check, measure, check.bar(), min_patients, by, group or ALL, check.required)


def _judged_overall(measuring: _Measuring, measured: list[Measured], min_patients: int) -> list[Result]:
    check, first = measuring.check, measured[0][1]
    results = [_against_bar(check, None, measure, min_patients) for _, measure in measured]
    if check.required and all(result.status == "not_judged" for result in results):
        lack = Result(check=check.check, title=first.title, patients=first.patients, status="insufficient")
        more = min((result.more_patients for result in results if result.more_patients), default=None)
        results.append(replace(lack, more_patients=more, note="No reader has rated enough patients to be judged."))
    if check.within:
        why = f"Their {check.within} has one class only, so they form no pair."
        results += _unjudged(measuring, first, measuring.external.scored.patients - first.patients, why, min_patients)
    return results


def _judged_by_group(measuring: _Measuring, measured: list[Measured], min_patients: int) -> list[Result]:
    """Judge one class's measures, or a scorer's. Groups that cannot be judged alone block if large, and else pool."""
    check, everyone = measuring.check, measuring.external.scored.patients
    judged = {group for group, measure in measured if measure.has_enough(min_patients)}
    waiting = {name: rows.scored.patients for name, rows in measuring.groups.items() if name not in judged}
    enough = {name: count for name, count in waiting.items() if count >= min_patients}
    large = {name for name, n in enough.items() if n >= _LARGE_IN_ANY_COHORT or is_sizeable(n, everyone, min_patients)}
    results = []
    for group, measure in measured:
        result = _against_bar(check, group, measure, min_patients)
        if group in large and check.required and result.status == "not_judged":
            note = f"{result.note} With {waiting[result.group]} patients, this {check.by} is too large to go unjudged."
            result = replace(result, status="insufficient", note=note.strip())
        results.append(result)
    small = {name: count for name, count in waiting.items() if count and name not in large}
    return [*results, *_judged_together(measuring, measured, small, min_patients)]


def _judged_together(
    measuring: _Measuring, measured: list[Measured], small: dict[str, int], min_patients: int
) -> Iterator[Result]:
    """Judge the pool of the `small` groups, which are given with their patients, and count whom it leaves out."""
    check, first, patients = measuring.check, measured[0][1], sum(small.values())
    if len(small) > 1:
        is_scorer = not measuring.external.classifies
        together = [measure for measure in measuring.pooled(small) if is_scorer or measure.subject == first.subject]
        groups = "sites" if check.by == "site" else "groups"
        note = f"These are {len(small)} {groups} with {patients} patients, each too small to be judged alone."
        for measure in together:
            yield _against_bar(check, POOLED, replace(measure, note=f"{note} {measure.note}".strip()), min_patients)
    else:
        together = [measure for group, measure in measured if group in small]
    # Patients who are too few even together are no concern if their whole interval clears the bar all the same.
    covered = max((m.patients for m in together if m.has_enough(min_patients) or m.clears(check.bar())), default=0)
    why = f"Their {check.by} is too small to be judged, alone or together with the other small ones."
    yield from _unjudged(measuring, first, patients - covered, why, min_patients)


def _unjudged(measuring: _Measuring, first: Measure, patients: int, why: str, min_patients: int) -> Iterator[Result]:
    """Hold the verdict back if the check says nothing about a sizeable share of the cohort."""
    check, everyone = measuring.check, measuring.external.scored.patients
    if check.required and is_sizeable(patients, everyone, min_patients):
        yield Result(
            check="unjudged",
            title=f"{first.title} by {check.by}" if check.by else first.title,
            subject=first.subject if measuring.external.classifies else None,
            patients=patients,
            status="insufficient",
            note=f"It says nothing about {patients} of {everyone} patients. {why} Add patients there.",
        )


def on_one_case_each(table: Predictions, check: Check, min_patients: int) -> Iterator[Result]:
    """Hold the verdict back where a figure clears its bar only because some patients have many cases."""
    scored = table.external.scored
    if check.by or not check.required or len(scored) < _MANY_CASES * scored.patients:
        return
    first = np.unique(table.person * 2 + table.failed, return_index=True)[1]
    on_all = {(measure.title, measure.subject): measure.estimate for _, measure in measure_groups(table, check)}
    for _, measure in measure_groups(table.take(np.sort(first)), check):
        whole = on_all.get((measure.title, measure.subject), measure.estimate)
        disagrees = measure.estimate.value < whole.low or measure.estimate.value > whole.high
        if disagrees and measure.has_enough(min_patients) and not measure.clears(check.bar()):
            note = f"This counts one case of each patient, so that those with many weigh no more. {measure.note}"
            result = _against_bar(check, None, replace(measure, note=note.strip()), min_patients)
            yield replace(result, group=ONE_CASE_EACH)
