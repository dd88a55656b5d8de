from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import optimize, special
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler

from mastos.pathology.subtype.mil.bags import Bags, Batch, sampled
from mastos.pathology.subtype.mil.blending import fit_blend
from mastos.pathology.subtype.mil.folds import cross_validate
from mastos.pathology.subtype.mil.probes import KernelProbe, TileKernelProbe
from mastos.pathology.subtype.mil.settings import MilSettings
from mastos.pathology.subtype.mil.sites import site_directions, site_signature
from mastos.pathology.subtype.mil.training import logits_of, network_from, refit
from tests.support.bags import SMALL, ensemble_of, planted


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setenv("MASTOS_WORKERS", "1")


def bags_of(features, labels, sites=None):
    count = len(labels)
    return Bags(
        features.__getitem__, labels, np.arange(count), np.zeros(count) if sites is None else sites, labels.max() + 1
    )


def probe_logits(name, bags, known, step, **settings):
    settings = MilSettings(**settings)
    with sampled(bags, None) as samples:
        probe = network_from(
            name, refit(name, samples, np.arange(known), settings, 0, step), bags.class_count, settings
        )
        return logits_of([probe], samples.whole(np.arange(known, len(bags.labels))))[0]


@pytest.mark.parametrize("classes", [2, 3])
def test_the_linear_probe_is_scikit_learns_regression_on_the_four_poolings(classes):
    random, labels = np.random.default_rng(0), np.arange(240) % classes
    features = (random.normal(size=(240, 20, 5)) * [1, 2, 3, 4, 5] + 0.2 * labels[:, None, None]).astype(np.float32)
    ordered = np.sort(features, axis=1)
    pooled = np.hstack([features.mean(1), features.std(1), ordered[:, -2:].mean(1), ordered[:, :2].mean(1)])
    values = StandardScaler().fit(pooled[:180]).transform(pooled) / np.sqrt(20)
    expected = LogisticRegression(C=10).fit(values[:180], labels[:180]).predict_proba(values[180:])
    logits = probe_logits("linear_probe", bags_of(features, labels), 180, step=10)
    assert special.softmax(logits, axis=1) == pytest.approx(expected, abs=0.01)


def test_a_constant_feature_does_not_tell_the_probe_the_size_of_a_bag():
    labels = np.arange(40) % 2
    features = [np.full((997 if label else 64, 2), 0.1, np.float32) for label in labels]
    assert np.ptp(probe_logits("linear_probe", bags_of(features, labels), 30, step=10), axis=0).max() < 1e-6


@pytest.mark.parametrize("seed", range(4))
def test_the_witness_probe_finds_six_tiles_in_two_hundred_among_tissues_that_differ_between_slides(seed):
    random, labels = np.random.default_rng(seed), np.arange(120) % 2
    tissue = random.normal(size=(120, 200, 4)) + 0.5 * random.normal(size=(120, 1, 4))
    features = random.normal(size=(120, 200, 48)) + 0.5 * tissue @ random.normal(size=(4, 48))
    features[labels == 1, :6] += random.normal(size=48)
    means, bags = features.mean(axis=1), bags_of(features.astype(np.float32), labels)
    averaged = LogisticRegression().fit(means[:60], labels[:60]).decision_function(means[60:])
    assert roc_auc_score(labels[60:], np.diff(probe_logits("witness_probe", bags, 60, step=8))[:, 0]) > 0.99
    assert roc_auc_score(labels[60:], averaged) < 0.95


def test_the_kernel_probe_learns_a_class_that_depends_on_two_features_together():
    random = np.random.default_rng(0)
    means = random.normal(size=(400, 1, 3))
    labels = (means[:, 0, 0] * means[:, 0, 1] > 0).astype(int)
    bags = bags_of((means + random.normal(0, 0.2, (400, 10, 3))).astype(np.float32), labels)
    linear, kernel = (
        roc_auc_score(labels[300:], np.diff(probe_logits(name, bags, 300, step=10))[:, 0])
        for name in ("linear_probe", "kernel_probe")
    )
    assert kernel > 0.9 > 0.7 > linear


def test_the_tile_kernel_probe_sees_which_features_share_a_tile():
    random, labels = np.random.default_rng(0), np.arange(120) % 2
    features = random.normal(size=(120, 40, 4)).astype(np.float32)
    # Each feature by itself has the same distribution in both classes.
    features[labels == 1, :, 1] = 0.8 * features[labels == 1, :, 0] + 0.6 * features[labels == 1, :, 1]
    pooled, by_tile = (
        roc_auc_score(labels[60:], np.diff(probe_logits(name, bags_of(features, labels), 60, step=10))[:, 0])
        for name in ("linear_probe", "tile_kernel_probe")
    )
    assert by_tile > 0.97 > 0.7 > pooled


def test_the_tile_kernel_probe_compares_bags_by_the_mean_kernel_of_their_tiles():
    torch.manual_seed(0)
    bags = torch.randn(6, 5, 12) * 0.5
    means = TileKernelProbe(12, 2, MilSettings()).summarise(Batch(bags.flatten(0, 1), [5] * 6))
    expected = rbf_kernel(bags.flatten(0, 1), gamma=1 / 12).reshape(6, 5, 6, 5).mean(axis=(1, 3))
    assert (means @ means.T / 1024).numpy() == pytest.approx(expected, abs=0.03)


def test_the_kernel_probes_waves_make_a_gaussian_kernel():
    torch.manual_seed(0)
    summaries = torch.randn(20, 96) * torch.linspace(0.02, 0.2, 20)[:, None]
    waves = KernelProbe(24, 2, MilSettings())._expand(summaries)
    assert (waves @ waves.T).numpy() == pytest.approx(rbf_kernel(summaries, gamma=0.375), abs=0.06)


def sites_and_classes(seed):
    """Feature 0 shows the class. Feature 1 shows it as well within a site, but sites differ far more in it."""
    random, sites = np.random.default_rng(seed), np.arange(600) // 20
    labels = (random.random(600) < random.uniform(0.2, 0.8, 30)[sites]).astype(int)
    means = random.normal(size=(600, 4))
    means[:, :2] += labels[:, None]
    means[:, 1] += random.normal(0, 3, 30)[sites]
    return means, labels, sites


@pytest.mark.parametrize("seed", range(3))
def test_the_signature_is_what_sites_add_beyond_their_mix_of_classes(seed):
    means, labels, sites = sites_and_classes(seed)
    means[:, 0] += 10 * labels
    between = np.square(site_signature(means, labels, sites, np.arange(600))).sum(axis=0)
    assert between[1] > 20 * between[[0, 2, 3]].max()
    directions = site_directions(means, labels, sites, np.arange(600))
    kept = np.diag(np.eye(4) - directions.T @ directions)
    assert kept[1] == pytest.approx(1 / np.sqrt(1 + 3 * between[1]), abs=0.02)
    assert kept[[0, 2, 3]].min() > 0.9


def test_a_site_of_a_few_patients_leaves_no_direction_and_nor_does_a_single_site():
    means, labels, _ = sites_and_classes(0)
    sites, patients = np.r_[[0] * 300, [1] * 292, [2] * 8], np.arange(600) // 2
    assert len(site_directions(means, labels, sites, patients)) == 2
    assert site_directions(means, labels, sites.clip(0, 0), patients).shape == (0, 4)


@pytest.mark.parametrize(("name", "step"), [("linear_probe", 1), ("kernel_probe", 10), ("witness_probe", 8)])
def test_shrinking_helps_at_new_sites_where_a_scanner_went_with_a_class(name, step):
    random, sites = np.random.default_rng(0), np.r_[np.arange(160) // 20, 8 + np.arange(400) // 5]
    scanner = np.r_[np.linspace(-2, 2, 8), random.normal(0, 1.5, 80)][sites]
    labels = (random.random(560) < np.where(sites < 8, special.expit(scanner), 0.5)).astype(int)
    features = random.normal(size=(560, 10, 24)) + random.normal(0, 0.5, (560, 1, 24))
    features[..., :4] += 0.5 * labels[:, None, None]
    features[..., 4:] += scanner[:, None, None]
    bags = bags_of(features.astype(np.float32), labels, sites)
    plain, shrunk = (
        roc_auc_score(labels[160:], np.diff(probe_logits(name, bags, 160, step, shrink_sites=on))[:, 0])
        for on in (False, True)
    )
    assert shrunk > plain + 0.02


def candidates(count, seed):
    """Two see independent halves of the evidence, at different scales, and one sees none."""
    random = np.random.default_rng(seed)
    labels = random.choice(3, count, p=[0.6, 0.3, 0.1])
    evidence = random.normal(size=(3, count, 3)) + np.eye(3)[labels] * np.array([1, 1, 0])[:, None, None]
    truth = special.softmax(evidence[:2].sum(axis=0) + np.log([0.6, 0.3, 0.1]), axis=1)
    return evidence * np.array([4, 1, 2])[:, None, None], labels, truth


@pytest.mark.parametrize("seed", range(3))
def test_the_blend_recovers_the_true_probabilities_and_drops_a_candidate_of_noise(seed):
    logits, labels, truth = candidates(3000, seed)
    blend = fit_blend(logits, labels)
    assert np.abs(blend(logits) - truth).mean() < 0.02
    assert blend.shares(logits) == pytest.approx([0.5, 0.5, 0], abs=0.06)


def test_on_a_few_cases_the_blend_beats_choosing_the_best_candidate():
    fresh, labels, _ = candidates(2000, 99)
    losses = []
    for seed in range(10):
        logits, own, _ = candidates(40, seed)
        alone = [fit_blend(logits[[n]], own) for n in range(3)]
        best = int(np.argmin([log_loss(own, alone[n](logits[[n]]), labels=range(3)) for n in range(3)]))
        losses.append([log_loss(labels, fit_blend(logits, own)(fresh)), log_loss(labels, alone[best](fresh[[best]]))])
    assert np.diff(losses).min() > 0


def test_the_prior_decides_between_candidates_that_the_cases_cannot_tell_apart():
    logits, labels, _ = candidates(200, 0)
    first, second = fit_blend(logits[[1, 1]], labels, np.array([1, 0.5])).weights
    assert first == pytest.approx(2 * second, rel=0.01)


def test_the_blends_gradient_is_that_of_its_loss(monkeypatch):
    errors, minimize = [], optimize.minimize

    def checked(loss, start, **options):
        point = start + np.random.default_rng(0).normal(0, 0.1, len(start))
        errors.append(optimize.check_grad(lambda x: loss(x)[0], lambda x: loss(x)[1], point))
        return minimize(loss, start, **options)

    monkeypatch.setattr(optimize, "minimize", checked)
    fit_blend(*candidates(50, 0)[:2])
    assert errors[0] < 1e-3


@pytest.fixture(scope="module")
def blended():
    every = (*SMALL.candidates, "clam_mb", "mean_pool", "transformer")
    settings, bags = SMALL.model_copy(update={"candidates": every}), replace(planted(60), sites=np.arange(60) // 30)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MASTOS_WORKERS", "1")
        return ensemble_of(cross_validate(bags, np.arange(60) // 3 % 3, settings, 0), settings)


def test_the_tiles_evidence_adds_up_to_the_answer_that_ships(blended):
    usual, tied = planted(1, seed=1, size=47).load(0), np.random.default_rng(0).integers(0, 2, (25, 6)).astype("f4")
    for bag in (usual, usual[:1], 100 * usual, tied, np.zeros((4, 6), "f4")):
        evidence, attention = blended.explain(bag)
        rebuilt = special.softmax(evidence.sum(axis=1) + blended.blend.calibration.intercepts)
        assert rebuilt == pytest.approx(blended(Batch.of([bag]))[0], abs=1e-4)
        assert attention.sum(axis=1) == pytest.approx(1)
        assert blended.explain(bag[::-1].copy()).evidence[:, ::-1] == pytest.approx(evidence, abs=1e-4)


def test_each_class_has_its_own_map_in_a_slide_that_holds_two(blended):
    for seed in range(5):
        bag = np.random.default_rng(seed).normal(size=(30, 6)).astype(np.float32)
        bag[:3, 0] += 4
        bag[3:6, 1] += 4
        evidence = blended.explain(bag).evidence
        assert evidence[0].argmax() in range(3)
        assert evidence[1].argmax() in range(3, 6)
        assert evidence[0, 3:6].sum() < 0 < evidence[0, :3].sum()


def test_constant_features_single_tiles_and_a_class_that_two_folds_hold_give_finite_answers():
    random, fold = np.random.default_rng(0), np.arange(30) // 6
    labels = np.where(np.isin(np.arange(30), (0, 1, 6, 7)), 2, np.arange(30) % 2)
    features = np.concatenate([random.normal(size=(30, 1, 3)) + labels[:, None, None], np.ones((30, 1, 2))], axis=2)
    for values in (features, np.ones_like(features)):
        result = cross_validate(bags_of(values.astype(np.float32), labels), fold, SMALL, 0)
        assert result.probabilities.sum(axis=1) == pytest.approx(1)
        assert np.isfinite(ensemble_of(result, SMALL).explain(torch.randn(5, 5).numpy()).evidence).all()
