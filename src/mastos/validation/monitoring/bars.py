"""The policy's own checks on the results whose truth is known, as they grow."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from mastos.core.arrays import Bools
from mastos.stats.intervals import Z
from mastos.stats.sequential import FEWEST
from mastos.validation.checks import run_check
from mastos.validation.monitoring.cases import Cases
from mastos.validation.monitoring.streams import RATES
from mastos.validation.policy import CHECKS_OF_SETS, Check, Policy
from mastos.validation.results import Result

_GROWTH = 1.5


@dataclass(frozen=True)
class Bars:
    """The policy's checks over time. Each figure is of all results up to its folder."""

    validation: list[Result]
    by_folder: dict[int, list[Result]]
    """At each folder by which the patients had grown by half, and at the last."""
    missed: list[tuple[int, Result]]
    """Each check that missed its bar by more than repeated looks explain, with the first folder at which it did."""
    skipped: list[Check]
    """The checks that need a column which the results lack."""


def identity(result: Result) -> tuple[object, ...]:
    """Return what tells a check's result from the others, and is the same at each look."""
    return result.title, result.subject, result.by, result.group, result.at_least, result.at_most


def follow_policy(cases: Cases, policy: Policy) -> Bars:
    """Run the policy's checks on the results that have their truth."""
    known = cases.is_judged & (cases.folder > 0)
    if len(rows := cases.one_each(known)) < FEWEST:
        return Bars([], {}, [], [])
    checks = [check for check in policy.checks if _can_run(cases, known, check)]

    def run(among: Bools) -> list[Result]:
        # A check of the drop from the out-of-fold figure needs those rows.
        table = cases.table.take(cases.is_judged & (among | ((cases.folder == 0) & ~cases.is_held_out)))
        results = [result for check in checks for result in run_check(table, check, policy.min_patients)]
        # A figure of fewer patients would say too much about each of them.
        return [replace(r, note="") for r in results if r.estimate is not None and r.patients >= FEWEST]

    by_folder: dict[int, list[Result]] = {}
    missed: dict[tuple[object, ...], tuple[int, Result]] = {}
    needed = float(max(policy.min_patients, FEWEST))
    for folder, patients in enumerate(np.cumsum(np.bincount(cases.folder[rows])).tolist()):
        if patients >= needed:
            by_folder[folder] = results = run(known & (cases.folder <= folder))
            look, needed = len(by_folder), _GROWTH * patients
            rate = RATES["policy"] / (look * (look + 1)) / max(len(results), 1)
            for result in results:
                if result.patients >= policy.min_patients and _misses(result, -float(special.ndtri(rate))):
                    missed.setdefault(identity(result), (folder, result))
    if (last := int(cases.folder[rows].max())) not in by_folder:
        by_folder[last] = run(known)
    skipped = [check for check in policy.checks if check not in checks]
    return Bars(run(cases.is_held_out), by_folder, list(missed.values()), skipped)


def _can_run(cases: Cases, known: Bools, check: Check) -> bool:
    frame = cases.table.frame
    has_groups = all(c in frame and (frame[c][known] != "").any() for c in filter(None, (check.by, check.within)))
    if has_groups and check.check in CHECKS_OF_SETS:
        return all(cases.table.take(rows).sets is not None for rows in (known, cases.is_held_out))
    return has_groups


def _misses(result: Result, z: float) -> bool:
    """Return whether the check fails even with its interval widened to this many standard errors."""
    if result.status != "fail" or result.estimate is None or result.low is None or result.high is None:
        return False
    low, high = (result.estimate + (end - result.estimate) * z / Z for end in (result.low, result.high))
    return (result.at_least is not None and high < result.at_least) or (
        result.at_most is not None and low > result.at_most
    )
