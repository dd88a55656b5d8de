"""Nested cross-validation: inner folds tune, calibrate and choose; outer folds only measure."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mastos.core.arrays import Floats, Ints
from mastos.core.curves import Curve
from mastos.core.workers import run_each
from mastos.mammography.radiomics.candidates import ONE_AGAINST_REST, Candidate, Fitter, candidates
from mastos.mammography.radiomics.classifier import Classifier, Ensemble, class_scores
from mastos.mammography.radiomics.samples import Samples
from mastos.mammography.settings import ClassifierSettings, Family
from mastos.stats.auroc import auroc_value
from mastos.stats.folds import assign_folds, splits
from mastos.stats.recalibration import calibrate

BLEND = "blend"
Weights = dict[Family, float]
_LEAST_WEIGHT = 0.03
_NAMES = {
    "svm": "SVM",
    "naive_bayes": "naive Bayes",
    "logistic": "penalised logistic regression",
    "random_forest": "random forest",
}


@dataclass(frozen=True)
class Fit:
    """Every family, tuned and fitted on one training set."""

    classifiers: dict[Family, Classifier]
    choices: dict[Family, list[Candidate]]
    offers: dict[str, Weights]
    inner_auroc: dict[str, float]
    usable: Ints
    after_pearson: Ints
    lasso: dict[int, Floats]
    """Each target's LASSO coefficients, over `after_pearson`."""
    curves: list[Curve]
    """The inner folds' error at each cost, for the families that have one."""

    @property
    def chosen(self) -> str:
        """The family, or the blend, with the highest AUROC on the inner folds."""
        return max(self.inner_auroc, key=self.inner_auroc.__getitem__)

    @property
    def model(self) -> Ensemble:
        """The chosen model."""
        weights = self.offers[self.chosen]
        return Ensemble(self.usable, [self.classifiers[family] for family in weights], list(weights.values()))

    def describe(self) -> str:
        """Return the chosen model's name, as part of a sentence."""
        if self.chosen != BLEND:
            return _NAMES[self.chosen]
        return f"a blend of {', '.join(f'{_NAMES[family]} ({w:.0%})' for family, w in self.offers[BLEND].items())}"


@dataclass(frozen=True)
class CrossValidation:
    """The final fit, and what the outer folds predicted and chose."""

    final: Fit
    """Fitted to every row."""
    probabilities: Floats
    """Out-of-fold, from the model that each fold chose without these rows."""
    scores: dict[Family, Floats]
    """Out-of-fold, for every family."""
    chosen: list[str]
    curves: list[Curve]


def _inner_folds(samples: Samples, count: int, seed: int) -> Ints:
    """Split by site, like the outer folds, where that leaves every class in every fold, and else by patient."""
    if samples.sites is not None:
        fold = assign_folds(samples.labels, samples.sites, count, seed)
        if len(set(zip(fold, samples.labels, strict=True))) == count * samples.class_count:
            return fold
    return assign_folds(samples.labels, samples.groups, count, seed)


def fit(samples: Samples, settings: ClassifierSettings, seed: int) -> Fit:
    """Tune, calibrate and fit every family on these rows, and compare the families on inner folds."""
    offered = {family: candidates(family, settings) for family in settings.classifiers}
    inner = {c: np.empty((len(samples.labels), samples.class_count)) for options in offered.values() for c in options}
    folds = splits(_inner_folds(samples, settings.inner_folds, seed))
    for training, held in folds:
        fitter = Fitter(samples.take(training), settings, seed)
        for family, options in offered.items():
            scaled = fitter.scaling(family)(samples.features[held][:, fitter.columns])
            for option in options:
                inner[option][held] = class_scores(fitter.heads([option] * len(samples.targets)), scaled)

    fitter = Fitter(samples, settings, seed)
    classifiers, choices, probabilities = {}, {}, {}
    curves: list[Curve] = []
    for family, options in offered.items():
        raw = np.array([inner[option] for option in options])
        by_class = family in ONE_AGAINST_REST and samples.class_count > 2
        spread = raw.std(axis=1) + 1e-9
        if not by_class:
            spread[:] = spread.mean(axis=1, keepdims=True)
        best, scores = _tune(raw / spread[:, None], samples.labels, folds, by_class)
        choices[family] = [options[index] for index in (best if by_class else best[:1])]
        curves += _tuning_curves(options, raw / spread[:, None], samples.labels, choices[family])
        calibration = calibrate(scores, samples.labels, joint=not by_class)
        own_spread = spread[best, range(samples.class_count)]
        heads = fitter.heads(choices[family])
        classifiers[family] = Classifier(fitter.scaling(family), heads, own_spread, calibration)
        probabilities[family] = calibration(scores)

    offers: dict[str, Weights] = {family: {family: 1.0} for family in offered}
    if settings.blend and len(blended := _blend(probabilities, samples.labels)) > 1:
        offers[BLEND] = blended
    mixed = {name: np.sum([w * probabilities[f] for f, w in own.items()], axis=0) for name, own in offers.items()}
    quality = {name: float(_by_class(samples.labels, own).mean()) for name, own in mixed.items()}
    after_pearson = fitter.columns[fitter.after_pearson]
    return Fit(classifiers, choices, offers, quality, fitter.columns, after_pearson, fitter.lasso_coefficients, curves)


def _tuning_curves(options: list[Candidate], scores: Floats, labels: Ints, chosen: list[Candidate]) -> list[Curve]:
    """Return one family's error on the inner folds by cost, for each kernel. These models have no epochs to show."""
    errors: dict[str | None, dict[float, float]] = {}
    for option, own in zip(options, scores, strict=True):
        if option.cost:
            errors.setdefault(option.kernel, {})[option.cost] = 1 - float(_by_class(labels, own).mean())
    curves = []
    for kernel, by_cost in errors.items():
        model, costs = f"SVM, {kernel} kernel" if kernel else "Logistic regression", tuple(sorted(by_cost))
        # Each class may have chosen a cost of its own.
        kept = chosen[0].cost if len(set(chosen)) == 1 and chosen[0].kernel == kernel else None
        curves.append(
            Curve(model, "", "cost", costs, None, tuple(map(by_cost.__getitem__, costs)), kept, measure="1 − AUROC")
        )
    return curves


def _blend(probabilities: dict[Family, Floats], labels: Ints) -> Weights:
    """Return the mixture under which the out-of-fold labels are likeliest (stacking), by expectation-maximisation."""
    likelihood = np.array([p[np.arange(len(labels)), labels] for p in probabilities.values()]) + 1e-12
    weights = np.full(len(likelihood), 1 / len(likelihood))
    for _ in range(1000):
        weights *= (likelihood / (weights @ likelihood)).mean(axis=1)
    weights[weights < _LEAST_WEIGHT] = 0
    return {family: float(w / weights.sum()) for family, w in zip(probabilities, weights, strict=True) if w}


def _by_class(labels: Ints, scores: Floats) -> Floats:
    return np.array([auroc_value(labels == index, score) for index, score in enumerate(scores.T)])


def _tune(scores: Floats, labels: Ints, folds: list[tuple[Ints, Ints]], by_class: bool) -> tuple[Ints, Floats]:
    """Return each class's best candidate, and fair scores of the tuning, from candidates × rows × classes.

    The winner's own scores flatter a family with many candidates. So each fold gets the scores of the
    candidate that won on the other folds.
    """

    def best_on(rows: Ints) -> Ints:
        quality = np.array([_by_class(labels[rows], candidate[rows]) for candidate in scores])
        return quality.argmax(axis=0) if by_class else np.full(scores.shape[2], quality.mean(axis=1).argmax())

    fair = np.empty(scores.shape[1:])
    for training, held in folds:
        fair[held] = np.column_stack([scores[winner, held, index] for index, winner in enumerate(best_on(training))])
    return best_on(np.arange(len(labels))), fair


def cross_validate(samples: Samples, fold: Ints, settings: ClassifierSettings, seed: int) -> CrossValidation:
    """Fit once to all rows and once without each fold, and predict each fold with the fit that never saw it."""
    outer = splits(fold)
    training_sets = [samples, *(samples.take(training) for training, _ in outer)]
    final, *fits = run_each(partial(fit, settings=settings, seed=seed), training_sets, "training")
    probabilities = np.empty((len(fold), samples.class_count))
    scores: dict[Family, Floats] = {family: np.empty_like(probabilities) for family in final.classifiers}
    for (_, held), fitted in zip(outer, fits, strict=True):
        probabilities[held] = fitted.model.probabilities(samples.features[held])
        for family, classifier in fitted.classifiers.items():
            scores[family][held] = classifier.scores(samples.features[held][:, fitted.usable])
    runs = {f"fold {fold[held[0]]}": own for (_, held), own in zip(outer, fits, strict=True)} | {"all cases": final}
    curves = [replace(curve, run=run) for run, own in runs.items() for curve in own.curves]
    return CrossValidation(final, probabilities, scores, [fitted.chosen for fitted in fits], curves)
