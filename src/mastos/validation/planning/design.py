"""From a policy, a user's expectations and what is known of a model, to the cohorts that are simulated."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mastos.cohort.names import key
from mastos.core.arrays import Floats
from mastos.core.bundle import Decision
from mastos.core.errors import bad_input
from mastos.validation import agreement, classification
from mastos.validation.planning import expectations
from mastos.validation.planning.cases import Cases, Source
from mastos.validation.planning.classifier import Classifier
from mastos.validation.planning.cohorts import Cohorts
from mastos.validation.planning.expectations import MOST_CLASSES, MOST_PATIENTS, Expectations
from mastos.validation.planning.resampling import Resampled, cases_of, patient_classes, shortfall
from mastos.validation.planning.scorer import Scorer
from mastos.validation.policy import CHECKS_OF_SETS, PAIRS, Policy
from mastos.validation.predictions import CALLS, SETS, Predictions

# A simulated table has these columns in any case.
_OWN_COLUMNS = ("site", "cohort", "synthetic")


@dataclass(frozen=True)
class Known:
    """What a study or a table tells about a model, without its held-out cases."""

    out_of_fold: Predictions | None = None
    classes: tuple[str, ...] = ()
    decision: Decision | None = None
    set_coverage: float | None = None
    held_out_sites: int = 0


def design_cohorts(policy: Policy, expected: Expectations, known: Known) -> Cohorts:
    """Return the cohorts to simulate. A stated figure outranks the out-of-fold predictions, which fill in the rest."""
    table, classifies = known.out_of_fold, _classifies(policy, expected, known)
    stated = expected.auroc is not None or expected.icc is not None
    options = expectations.OF_CLASSIFIERS if classifies else expectations.OF_SCORERS
    expected.allow_only(options, "a classifier" if classifies else "a scorer")
    if table is not None and not stated:
        remedy = f"Leave it out, or also state the {'--auroc' if classifies else '--icc'} to simulate a model from."
        options = expectations.OF_RESAMPLED_CLASSIFIERS if classifies else expectations.OF_ANY
        expected.allow_only(options, "resampled predictions", remedy)
    judges_sets = any(check.check in CHECKS_OF_SETS for check in policy.checks)
    if "set_coverage" in expected.model_fields_set and not judges_sets:
        raise bad_input("a policy with a check of prediction sets, for --set-coverage", "none", "Leave it out.")
    expected = _filled_in(expected, known)
    shares = _shares(policy, expected, known) if classifies else {}
    source: Source
    given: tuple[str, ...] = ()
    if table is not None and not stated:
        given = tuple(c for c in policy.groups if c in table.frame and c not in (*_OWN_COLUMNS, *expected.groups))
        source = Resampled.of(table, given, shares if expected.shares else None)
    elif expected.auroc is not None:
        coverage, learnt = expected.set_coverage if judges_sets else None, _learnt_shares(table, shares)
        decision = _decision(expected, known, learnt)
        source = Classifier.of(shares, expected.auroc, decision, expected.auroc_sd, coverage, learnt)
    else:
        source = Scorer.of(expected)
    internal = _internal(policy, expected, table, shares)
    failure_rate = expected.failure_rate if stated else None
    return Cohorts(source, expected.sites, _groups(policy, expected, given), failure_rate, internal)


def _classifies(policy: Policy, expected: Expectations, known: Known) -> bool:
    """Return whether the plan is for a classifier, and raise InputError where the inputs disagree on that."""
    checks = {check.check for check in policy.checks}
    classifies = checks <= classification.MEASURERS.keys()
    if not classifies and not checks <= agreement.MEASURERS.keys():
        raise bad_input("a policy for a classifier or for a scorer", "checks of both", "Correct the policy.")
    kind, option, figure = (
        ("a classifier", "--auroc", expected.auroc) if classifies else ("a scorer", "--icc", expected.icc)
    )
    if known.out_of_fold is None and figure is None:
        remedy = "State it, or plan from out-of-fold predictions: a trained endpoint's NAME, or --predictions."
        raise bad_input(f"the {option} that you expect, as the policy is for {kind}", "none", remedy)
    if known.out_of_fold is not None and known.out_of_fold.classifies != classifies:
        remedy = "Give the policy that belongs to this model."
        raise bad_input(f"the predictions of {kind}, as in the policy", "others", remedy, known.out_of_fold.path)
    if policy.min_patients > MOST_PATIENTS:
        expected_size = f"a `min_patients` of at most {MOST_PATIENTS:,}, the largest cohort that is simulated"
        raise bad_input(expected_size, f"{policy.min_patients:,}", "Lower it for the plan.")
    return classifies


def _filled_in(expected: Expectations, known: Known) -> Expectations:
    """Return the expectations with what is known of the model in place of the defaults."""
    own: dict[str, Any] = {}
    if known.held_out_sites:
        count = min(known.held_out_sites, expectations.MOST_SITES)
        own["sites"] = (1 / count,) * count
    if known.set_coverage:
        own["set_coverage"] = known.set_coverage
    if (table := known.out_of_fold) is not None and not shortfall(table):
        own["failure_rate"] = float(table.failed.mean())
        if not table.classifies:
            low, high = np.quantile(agreement.readers_mean(table.rated), [0.25, 0.75]).clip(1, [97, 99])
            own["quartiles"] = (float(low), float(max(high, low + 2)))
            readers = round(float(np.median(np.isfinite(table.rated.truth).sum(axis=1))))
            own["readers"] = min(readers, expectations.MOST_READERS)
    return expected.model_copy(update={name: own[name] for name in own.keys() - expected.model_fields_set})


def _shares(policy: Policy, expected: Expectations, known: Known) -> dict[str, float]:
    """Return each class's share under its name, in the order of the model's classes if they are known."""
    table = known.out_of_fold
    classes = known.classes if table is None else table.names
    if len(classes) > MOST_CLASSES:
        raise bad_input(f"at most {MOST_CLASSES} classes", str(len(classes)), "Plan for the main ones with --shares.")
    if expected.shares:
        names, fractions = zip(*expected.shares, strict=True)
    elif table is not None:
        counts = np.bincount(patient_classes(table), minlength=len(classes))
        if not counts.all():
            raise bad_input("out-of-fold patients of every class", "a class without", "State the --shares.", table.path)
        names, fractions = classes, tuple((counts / counts.sum()).tolist())
    else:
        count = len(classes) or 2
        names, fractions = ("",) * count, (1 / count,) * count
    if not names[0]:
        numbered = tuple(f"class {number + 1}" for number in range(len(names)))
        names = classes if len(classes) == len(names) else numbered
    if classes and set(map(key, classes)) != set(map(key, names)):
        raise bad_input(f"a share for each of {', '.join(classes)}", ", ".join(names), "Correct --shares.")
    by_key = dict(zip(map(key, names), fractions, strict=True))
    for check in policy.checks:
        if check.class_ not in (None, "each", PAIRS) and key(str(check.class_)) not in by_key:
            remedy = f"Name the classes, as in --shares other=70,{check.class_}=30, or correct the policy."
            raise bad_input(f"a share for the policy's class {check.class_}", f"only {', '.join(names)}", remedy)
    return {name: by_key[key(name)] for name in classes or names}


def _learnt_shares(table: Predictions | None, shares: dict[str, float]) -> Floats:
    """Return the shares that the model is calibrated to. A trained one keeps its own, whatever the next cohort's."""
    if table is None or not table.truth.any(axis=0).all():
        return np.array(list(shares.values()))
    return table.truth.mean(axis=0)


def _decision(expected: Expectations, known: Known, learnt: Floats) -> Decision:
    """Return the rule of the trained model, or else the stated one. By default that is the rule that Mastos fits."""
    is_stated = "calls" in expected.model_fields_set
    if known.decision and not is_stated:
        return known.decision
    has_no_calls = known.out_of_fold is not None and not known.out_of_fold.states_calls and not is_stated
    return Decision() if has_no_calls or expected.calls == "most-probable" else Decision(shares=tuple(learnt.tolist()))


def _groups(policy: Policy, expected: Expectations, given: tuple[str, ...]) -> dict[str, tuple[float, ...]]:
    """Return the groups of each covariate that is simulated: as stated, or else equal bands or thirds."""
    columns = [column for column in policy.groups if column not in (*_OWN_COLUMNS, *given)]
    if results := [column for column in columns if column in ("label", "score", CALLS, SETS)]:
        remedy = "Plan from out-of-fold predictions alone, or take that check out."
        raise bad_input("checks by site or by a covariate", f"one by {results[0]}", remedy)
    if stray := sorted(expected.groups.keys() - columns):
        wanted = f"--groups among the policy's covariates ({', '.join(columns) or 'none'})"
        raise bad_input(wanted, ", ".join(stray), "Correct the name. For sites, give --sites.")
    groups = {}
    for column in columns:
        banded = (check.bands for check in policy.checks if column in (check.by, check.within))
        count = max((len(set(bands)) + 1 for bands in banded if bands), default=3)
        groups[column] = expected.groups.get(column, (1 / count,) * count)
    return groups


def _internal(
    policy: Policy, expected: Expectations, table: Predictions | None, shares: dict[str, float]
) -> Cases | tuple[Source, int] | None:
    """Return the internal cases that `auroc_drop` compares with, if the policy has that check."""
    options, stated = "--internal-auroc and --internal-patients", (expected.internal_auroc, expected.internal_patients)
    if not any(check.check == "auroc_drop" for check in policy.checks):
        if any(stated):
            raise bad_input(f"a policy with `auroc_drop`, which {options} are for", "none", "Leave them out.")
        return None
    if expected.internal_auroc and expected.internal_patients:
        return Classifier.of(shares, expected.internal_auroc, Decision()), expected.internal_patients
    if table is None or any(stated):
        remedy = "State both, or plan from out-of-fold predictions."
        raise bad_input(f"{options} for the policy's `auroc_drop`", "not both", remedy)
    return cases_of(table)
