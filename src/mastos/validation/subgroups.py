"""How the model does in each kind of patient that the table tells apart. This cautions, and never decides."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import special

from mastos.stats.intervals import Z, independent_difference
from mastos.validation.agreement import readers_mean
from mastos.validation.checks import measure_groups
from mastos.validation.groups import MOST_VALUES, in_bands, in_order
from mastos.validation.policy import Check
from mastos.validation.predictions import CALLS, Predictions
from mastos.validation.results import Measure

# What identifies a case, is its truth or its answer, or describes the run. Every other column is a covariate.
_NOT_COVARIATES = re.compile(
    r"case_id|patient_id|id|index|unnamed.*|.*_sha256|file|core|site|cohort|fold|evidence|synthetic|trained_on"
    r"|label|(other_)?label_rule|reader_.*|question|endpoint|model|status|reason|flags|p_.*|pred(icted|iction).*"
    r"|pred|y_pred|call|score(_low|_high|d_by)?|(global|hot_spot|baseline)_score|category(_14|_20)?"
    r"|heterogeneity|counted|(positive|negative)_cells|(unreadable_)?tiles|(image|covariates)_alone_.*"
    r"|unfamiliarity|error_(low|high)|spans_cutoffs|left_out|piece_scores|sampled_share|sampling_error"
)
MOST_COVARIATES = 40
_OF_A_CLASSIFIER = ({"check": "auroc"}, {"check": "balanced_accuracy"})
_OF_A_SCORER = ({"check": "icc", "against": "mean"}, {"check": "bias", "against": "mean"})
_BY_GROUP = {"by": "group", "bands": (), "at_least": 0}
# Smaller groups are not shown: their figures say nothing, and their names may point to a person.
_FEWEST_TO_SHOW = 10
_FEWEST_TO_COMPARE, _FEWEST_A_SIDE_TO_COMPARE = 20, 5
# A gap is wide from the first of these if chance is an unlikely cause, and from the second in any case.
_WIDE_GAPS = {"auroc": (0.10, 0.12), "icc": (0.10, 0.12), "balanced_accuracy": (0.10, 0.20), "bias": (5.0, 10.0)}
_LARGER_ERROR = 1.5


@dataclass(frozen=True)
class Subgroup:
    """The held-out patients who share one value or band of a covariate, with their measures by check."""

    covariate: str
    name: str
    measures: dict[str, Measure]
    error: float
    """For a scorer, the root mean square of its differences from the readers."""


@dataclass(frozen=True)
class Gap:
    """The widest difference between two subgroups of one covariate."""

    check: str
    worse: Subgroup
    better: Subgroup
    beyond_chance: bool
    """Whether it is significant at the 5% level, allowing for all the pairs of subgroups that were compared."""


@dataclass(frozen=True)
class Subgroups:
    """All subgroups, their wide gaps, and how many covariates were left out beyond `MOST_COVARIATES`."""

    groups: list[Subgroup]
    gaps: list[Gap]
    left_out: int = 0


def covariate_columns(rows: Predictions) -> list[str]:
    """Return the columns that describe the cases, and are not their IDs, their truth or their answers."""
    return [column for column in rows.frame if not _NOT_COVARIATES.fullmatch(column)]


def find_subgroups(table: Predictions) -> Subgroups:
    """Measure the model in the subgroups of every covariate, and find each covariate's widest gap."""
    rows = table.external.scored.rated
    covariates = covariate_columns(rows) if len(rows) else []
    shown: list[list[Subgroup]] = []
    left_out = 0
    for column in covariates:
        if len(shown) == MOST_COVARIATES:
            left_out += 1
        elif own := _subgroups_of(rows, column):
            shown.append(own)
    pairs = [list(_comparable(own)) for own in shown]
    # Bonferroni's correction: the widest of many gaps is often wide by chance.
    z = float(special.ndtri(1 - 0.025 / max(sum(map(len, pairs)), 1)))
    gaps = [gap for own in pairs if (gap := _widest_gap(own, z))]
    return Subgroups([group for own in shown for group in own], gaps, left_out)


def _subgroups_of(rows: Predictions, column: str) -> list[Subgroup]:
    rows = replace(rows, frame=rows.frame.filter(["cohort", CALLS, column]))
    names = pd.Series(in_bands(rows, column).column(column))
    names = names.groupby(names.str.casefold()).transform("first")
    patients = pd.Series(rows.patient).groupby(names).nunique()
    shown = patients.index[patients >= _FEWEST_TO_SHOW]
    # Empty cells may make one group more.
    if not 1 < len(shown) <= MOST_VALUES + 1:
        return []
    rows = replace(rows, frame=rows.frame.assign(group=names.to_numpy())).take(names.isin(shown).to_numpy())
    measured = {
        check["check"]: dict(measure_groups(rows, Check.model_validate(check | _BY_GROUP)))
        for check in (_OF_A_CLASSIFIER if rows.classifies else _OF_A_SCORER)
    }

    def error(own: Predictions) -> float:
        return np.nan if own.classifies else float(np.sqrt(np.mean((own.predicted[:, 0] - readers_mean(own)) ** 2)))

    return [
        Subgroup(column, name, {check: own[name] for check, own in measured.items()}, error(rows.groups("group")[name]))
        for name in in_order(shown)
    ]


def _comparable(groups: list[Subgroup]) -> Iterator[Gap]:
    """Yield each pair of groups that are large enough to compare, for each figure, with the worse one first."""

    def is_large_enough(measure: Measure) -> bool:
        has_sides = measure.rarest_side is None or measure.rarest_side >= _FEWEST_A_SIDE_TO_COMPARE
        return measure.patients >= _FEWEST_TO_COMPARE and has_sides and bool(np.isfinite(measure.estimate.low))

    for check in groups[0].measures:
        for first, second in combinations([g for g in groups if is_large_enough(g.measures[check])], 2):
            one, other = (group.measures[check].estimate.value for group in (first, second))
            # The worse bias is the one further from 0.
            first_is_worse = abs(one) > abs(other) if check == "bias" else one < other
            worse, better = (first, second) if first_is_worse else (second, first)
            yield Gap(check, worse, better, beyond_chance=False)


def _widest_gap(pairs: list[Gap], z: float) -> Gap | None:
    """Return one covariate's most telling gap, if any is wide. `z` is how many standard errors chance can explain."""
    wide: dict[tuple[bool, bool, float], Gap] = {}
    for pair in pairs:
        # Among similar scores, as within one grade, the ICC is low even for a scorer that errs no more than elsewhere.
        if pair.check == "icc" and pair.worse.error < _LARGER_ERROR * pair.better.error:
            continue
        gap = independent_difference(*(group.measures[pair.check].estimate for group in (pair.better, pair.worse)))
        towards_zero = gap.value - gap.low if gap.value > 0 else gap.high - gap.value
        beyond_chance = abs(gap.value) * Z > z * towards_zero
        if abs(gap.value) >= _WIDE_GAPS[pair.check][0 if beyond_chance else 1]:
            rank = (pair.check in ("auroc", "icc"), beyond_chance, abs(gap.value))
            wide.setdefault(rank, replace(pair, beyond_chance=beyond_chance))
    return wide[max(wide)] if wide else None
