"""Cross-validation in which one fold tests, one stops the training and the rest train: 6:2:2 with five folds."""

from dataclasses import dataclass, replace
from functools import partial
from statistics import median_low
from typing import Any

import numpy as np

from mastos.core.arrays import Floats, Ints
from mastos.core.curves import Curve
from mastos.core.weights import Weights
from mastos.core.workers import run_each
from mastos.pathology.subtype.mil.aggregators import find_aggregator
from mastos.pathology.subtype.mil.bags import Bags, Samples, sampled
from mastos.pathology.subtype.mil.blending import Blend, fit_blend
from mastos.pathology.subtype.mil.ensemble import Members
from mastos.pathology.subtype.mil.probes import Probe
from mastos.pathology.subtype.mil.settings import MilSettings
from mastos.pathology.subtype.mil.training import Stopped, logits_of, network_from, refit, train
from mastos.stats.folds import assign_folds
from mastos.stats.ranks import codes


@dataclass(frozen=True)
class _Rotation:
    """The aggregators as one fold stopped them, with their logits for that fold and for the one that they never saw."""

    stops: dict[str, Stopped]
    validation: Floats
    test: Floats


@dataclass(frozen=True)
class CrossValidation:
    """The ensemble's members and blend, and each case's out-of-fold probabilities."""

    members: Members
    blend: Blend
    shares: Floats
    """Each aggregator's part in the blend."""
    probabilities: Floats
    """Out-of-fold: no network, epoch, share or calibration behind a row has seen its fold."""
    alone: dict[str, Floats]
    """The same, had each aggregator been the whole model."""
    curves: list[Curve]
    without_fold: dict[int, tuple[Members, Blend]]
    """The models behind each fold's `probabilities`."""


def _seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


def _prior_weights(settings: MilSettings) -> Floats:
    """A network counts half as much as a probe at first, as the cases that weigh it have also chosen its epoch."""
    return np.array([1 if issubclass(find_aggregator(name), Probe) else 0.5 for name in settings.aggregators])


def _rotations(
    pair: tuple[int, int], samples: Samples, fold: Ints, settings: MilSettings, seed: int
) -> list[_Rotation]:
    """One run without two folds serves twice, as either can stop it while the other tests."""
    held, names = [np.flatnonzero(fold == number) for number in pair], settings.aggregators
    rows = np.flatnonzero(~np.isin(fold, pair))
    trained = {name: train(name, samples, rows, held[::-1], settings, _seed(seed, *pair)) for name in names}
    by_test = [{name: stops[test] for name, stops in trained.items()} for test in (0, 1)]
    networks = [
        network_from(name, stop.weights, samples.bags.class_count, settings)
        for stops in by_test
        for name, stop in stops.items()
    ]
    logits = [np.split(logits_of(networks, samples.whole(own)), 2) for own in held]
    return [_Rotation(by_test[test], logits[1 - test][test], logits[test][test]) for test in (0, 1)]


def _refitted(
    job: tuple[str, int, float], samples: Samples, fold: Ints, settings: MilSettings, seed: int
) -> tuple[Weights, Floats]:
    """A probe needs no fold to stop it once its step is chosen, so it learns from all but the one that tests it."""
    name, test, step = job
    weights = refit(name, samples, np.flatnonzero(fold != test), settings, _seed(seed, test), step)
    probe = network_from(name, weights, samples.bags.class_count, settings)
    return weights, logits_of([probe], samples.whole(np.flatnonzero(fold == test)))[0]


def cross_validate(bags: Bags, numbers: Ints, settings: MilSettings, seed: int) -> CrossValidation:
    """Train the ensemble on each case's fold `numbers`, and predict each fold as it will predict new cases.

    A fold is predicted by up to four runs of each network and by one of each probe, blended on the other folds.
    """
    fold, folds, names = codes(numbers), np.unique(numbers).tolist(), settings.aggregators
    count = len(folds)
    pairs = sorted({(min(a, (a + step) % count), max(a, (a + step) % count)) for a in range(count) for step in (1, 2)})
    by_test: list[dict[int, _Rotation]] = [{} for _ in folds]
    with sampled(bags, settings.tiles_a_step) as samples:
        shared: dict[str, Any] = {"samples": samples, "fold": fold, "settings": settings, "seed": seed}
        rotate = partial(_rotations, **shared)
        for (a, b), (first, second) in zip(pairs, run_each(rotate, pairs, "models", "training"), strict=True):
            by_test[a][b], by_test[b][a] = first, second
        jobs = [
            (name, test, median_low(rotation.stops[name].step for rotation in rotations.values()))
            for name in names
            if issubclass(find_aggregator(name), Probe)
            for test, rotations in enumerate(by_test)
        ]
        probes = run_each(partial(_refitted, **shared), jobs, "probes", "training")

    logits, alone = np.empty((2, len(names), len(fold), bags.class_count))
    stops = {(name, test): by_test[test][(test + 1) % count].stops[name] for name in names for test in range(count)}
    for test, rotations in enumerate(by_test):
        logits[:, fold == test] = np.mean([rotation.test for rotation in rotations.values()], axis=0)
    for (name, test, step), (weights, own) in zip(jobs, probes, strict=True):
        stops[name, test] = replace(stops[name, test], weights=weights, step=step)
        logits[names.index(name), fold == test] = own

    probabilities, prior, without_fold = np.empty(logits.shape[1:]), _prior_weights(settings), {}
    for test, rotations in enumerate(by_test):
        inner = np.concatenate([rotation.validation for rotation in rotations.values()], axis=1)
        labels, rows = np.concatenate([bags.labels[fold == stopper] for stopper in rotations]), fold == test
        probabilities[rows] = (blend := fit_blend(inner, labels, prior))(logits[:, rows])
        runs = {name: {n: rotation.stops[name].weights for n, rotation in rotations.items()} for name in names}
        without_fold[folds[test]] = runs | {name: {test: stops[name, test].weights} for name, _, _ in jobs}, blend
        for number in range(len(names)):
            alone[number, rows] = fit_blend(inner[[number]], labels)(logits[[number]][:, rows])
    blend = fit_blend(logits, bags.labels, prior)
    return CrossValidation(
        members={name: {folds[test]: stops[name, test].weights for test in range(count)} for name in names},
        blend=blend,
        shares=blend.shares(logits),
        probabilities=probabilities,
        alone=dict(zip(names, alone, strict=True)),
        curves=[stop.curve(name, f"fold {folds[test]}") for (name, test), stop in stops.items()],
        without_fold=without_fold,
    )


def fit_predict(bags: Bags, settings: MilSettings, seed: int, rows: tuple[Ints, Ints]) -> Floats:
    """Return the second rows' probabilities from one run on 3/4 of the first, stopped and blended on the rest."""
    used, known = np.concatenate(rows), np.arange(len(rows[0]))
    own = replace(bags, load=lambda row: bags.load(used[row]), labels=bags.labels[used], sites=bags.sites[used])
    is_stopping = assign_folds(own.labels[known], bags.groups[rows[0]], 4, seed) == 0
    stopping, networks = known[is_stopping], []
    with sampled(own, settings.tiles_a_step) as samples:
        for name in settings.aggregators:
            (stop,) = train(name, samples, known[~is_stopping], [stopping], settings, seed)
            networks.append(network_from(name, stop.weights, bags.class_count, settings))
        blend = fit_blend(logits_of(networks, samples.whole(stopping)), own.labels[stopping], _prior_weights(settings))
        return blend(logits_of(networks, samples.whole(np.arange(len(known), len(used)))))
