"""Figures that are reported beside the verdict and never decide it."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mastos.cohort.tables import ID_COLUMNS
from mastos.stats.agreement import icc
from mastos.stats.auroc import auroc
from mastos.stats.folds import assign_folds, splits
from mastos.stats.intervals import Estimate, defined
from mastos.stats.pooling import FEWEST_TO_PREDICT
from mastos.stats.proportions import proportion
from mastos.validation.agreement import readers_mean
from mastos.validation.checks import measure_groups
from mastos.validation.policy import CHECKS_OF_CALLS, CHECKS_OF_SETS, Check
from mastos.validation.pooling import pool
from mastos.validation.predictions import Predictions
from mastos.validation.results import ALL
from mastos.validation.subgroups import Subgroups

Figure = dict[str, Any]
_FEWEST_FOR_SHIFT = 5


def _figure(
    name: str, title: str, estimate: Estimate, patients: int, group: str = ALL, subject: str | None = None
) -> Figure:
    values = {"estimate": estimate.value, "low": estimate.low, "high": estimate.high}
    about = {"check": name, "title": title, "group": group, "subject": subject, "patients": patients, "note": ""}
    return about | {key: defined(value) for key, value in values.items()}


def _measured(table: Predictions, check: dict[str, Any]) -> list[Figure]:
    """Run a check for its figures alone."""
    parsed = Check.model_validate(check | {"at_least": 0})
    return [
        _figure(parsed.check, found.title, found.estimate, found.patients, group or ALL, found.subject)
        | {"note": found.note}
        for group, found in measure_groups(table, parsed)
        if (group is None) == (parsed.by is None)
    ]


def describe(table: Predictions) -> dict[str, list[Figure]]:
    """Return the headline figure overall, at each site and across them, further figures, and reasons for caution."""
    headline = {"check": "auroc"} if table.classifies else {"check": "icc", "against": "mean"}

    def by_site(rows: Predictions) -> list[Figure]:
        return _measured(rows, headline) + _measured(rows, headline | {"by": "site"})

    described = {"external": by_site(table), "internal": [], "further": [], "cautions": [], "sets": []}
    pooled = pool(described["external"][1:])
    # The mean of two sites has an interval of almost the whole scale, and adds nothing to their total.
    described["across_sites"] = pooled.figures() if pooled and pooled.sites >= FEWEST_TO_PREDICT else []
    if len(internal := table.internal):
        described["internal"] = by_site(replace(internal, frame=internal.frame.assign(cohort="external")))
    if len(external := table.external):
        described["further"] = [figure for check in _further_checks(table) for figure in _measured(table, check)]
        if external.sets is not None:
            checks = [{"check": name} | by for by in ({}, {"by": "site"}) for name in CHECKS_OF_SETS]
            described["sets"] = [figure for check in checks for figure in _measured(table, check)]
            described["further"] += _measured(table, {"check": "set_coverage", "class": "each"})
        described["further"] += _within_error(external.scored.rated)
        if not table.classifies and len(table.names) > 1:
            described["cautions"].append(_between_readers(external))
        (worst,) = _measured(_failed_as_wrong(external), headline)
        title = f"{worst['title']} if every failed case were wrong"
        described["cautions"].append(worst | {"check": "failed_as_wrong", "title": title})
    for name, rows in (("internal", internal), ("external", external)):
        if rows.frame["site"].nunique() > 1:
            described["cautions"].append(_site_alone(rows, name))
    return described


def _within_error(rows: Predictions) -> list[Figure]:
    """Return how often the readers' mean lies within a scorer's own range of error, if it states one."""
    ends = rows.frame.reindex(columns=["error_low", "error_high"]).apply(pd.to_numeric, errors="coerce")
    if rows.classifies or ends.empty or ends.isna().any(axis=None):
        return []
    (low, high), reference = ends.to_numpy(float).T, readers_mean(rows)
    estimate = proportion((low <= reference) & (reference <= high), rows.patient)
    return [_figure("within_error", "Readers' mean within the model's range of error", estimate, rows.patients)]


def subgroup_figures(subgroups: Subgroups) -> list[Figure]:
    """Return the measures of every subgroup as figures for the report."""
    return [
        _figure(check, measure.title, measure.estimate, measure.patients, group.name)
        | {"by": group.covariate, "note": measure.note}
        for group in subgroups.groups
        for check, measure in group.measures.items()
    ]


def _further_checks(table: Predictions) -> list[dict[str, str]]:
    if not table.classifies:
        names = ("bias", "limits_of_agreement", "kappa", "agreement")
        return [{"check": "icc"}, *({"check": name, "against": "mean"} for name in names)]
    checks = [{"check": "auroc", "class": "each"}] if len(table.names) > 2 else []
    checks.append({"check": "auroc", "within": "site"})
    if len(table.internal):
        checks.append({"check": "auroc_drop"})
    of_probabilities = ("calibration_in_the_large", "overconfidence", "calibration_slope", "brier")
    return [*checks, *({"check": name} for name in (*CHECKS_OF_CALLS, *of_probabilities))]


def agreement_beside(table: Predictions, baseline: str) -> list[Figure]:
    """Return the agreement with each reader, overall and by site, of the model and of a baseline column."""
    other = pd.to_numeric(table.frame[baseline], errors="coerce").to_numpy(float)
    both = np.isfinite(other) & ~table.failed
    models = {"model": table.take(both), "baseline": replace(table, predicted=other[:, None]).take(both)}
    names = ("icc", "bias", "limits_of_agreement", "agreement")
    checks = [{"check": name} | by for by in ({}, {"by": "site"}) for name in names]
    return [
        figure | {"of": name}
        for name, rows in models.items()
        for check in (checks if len(rows.external) else [])
        for figure in _measured(rows, check)
    ]


def _between_readers(rows: Predictions) -> Figure:
    rows = rows.take(np.isfinite(rows.truth).sum(axis=1) > 1)
    return _figure("readers_icc", "ICC of the readers with each other", icc(rows.truth, rows.patient), rows.patients)


def _failed_as_wrong(rows: Predictions) -> Predictions:
    if rows.classifies:
        worst = np.where(rows.truth, -1.0, 2.0)
    else:
        worst = np.where(readers_mean(rows) < 50, 100.0, 0.0)[:, None]
    return replace(rows, predicted=np.where(rows.failed[:, None], worst, rows.predicted))


def _site_alone(rows: Predictions, cohort: str) -> Figure:
    """Predict each patient by the other patients of the site. A model can score this much without any biology."""
    if not rows.classifies:
        rows = rows.take(np.isfinite(readers_mean(rows)))
    title = f"{'AUROC' if rows.classifies else 'ICC'} of the site alone"
    if rows.patients < 10:
        return _figure("site_alone", title, Estimate(), rows.patients, cohort)
    truth = pd.DataFrame(rows.truth.astype(float) if rows.classifies else readers_mean(rows))
    site, guess = rows.column("site"), np.empty(truth.shape)
    fold = assign_folds(np.zeros(len(rows)), rows.patient, 5, seed=0)
    for training, held in splits(fold):
        seen = truth.iloc[training]
        guess[held] = seen.groupby(site[training]).mean().reindex(site[held]).fillna(seen.mean())
    if rows.classifies:
        present = rows.truth.any(axis=0) if len(rows.names) > 2 else np.array([False, True])
        estimate = auroc(rows.truth[:, present], guess[:, present], rows.patient, fold)
    else:
        estimate = icc(np.column_stack([guess, truth]), rows.patient)
    return _figure("site_alone", title, estimate, rows.patients, cohort)


def feature_shift(features: pd.DataFrame, site: pd.Series, development: pd.Series) -> list[Figure]:
    """Return how far each site's feature means lie from those of the other development sites, in SDs."""
    shifts = []
    for name, own in features.groupby(site):
        others = features[(development if development.any() else True) & (site != name)]
        distance = pd.Series(dtype=float)
        if min(len(own), len(others)) >= _FEWEST_FOR_SHIFT:
            spread = np.sqrt((own.var() + others.var()) / 2)
            distance = ((own.mean() - others.mean()).abs() / spread.where(spread > 0)).dropna()
        shifts.append(
            {"site": name, "held_out": not development[own.index].all(), "cases": len(own), "features": len(distance)}
            | {"median": defined(distance.median()), "share_over_half": defined((distance > 0.5).mean())}
            | {"most_shifted": list(distance.nlargest(3).index)}
        )
    return shifts


def shift_in_table(table: Predictions) -> list[Figure]:
    """Return the `feature_shift` of the table's own numeric columns, for where no features are at hand."""
    others = table.frame.drop(columns=[*ID_COLUMNS, "label", "fold", "endpoint", "model"], errors="ignore")
    numbers = others.apply(pd.to_numeric, errors="coerce")
    numbers = numbers.loc[:, numbers.notna().mean() > 0.5]
    return feature_shift(numbers, table.frame["site"], table.frame["cohort"] == "internal")
