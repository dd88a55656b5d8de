"""Measure what leaks through joining covariates to out-of-fold scores, and how often a covariate is refused.

Usage: python benchmarks/covariates.py [REFERENCE_DATA]. It takes about five minutes on one core.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from mastos.cohort.covariates import describe, read_values
from mastos.cohort.giveaways import giveaways
from mastos.cohort.tables import Table
from mastos.core.arrays import Floats, Ints
from mastos.mammography.radiomics import nested
from mastos.mammography.radiomics.samples import Samples
from mastos.mammography.settings import ClassifierSettings
from mastos.stats.folds import assign_folds, splits
from mastos.stats.joining import Sample, fit_joiner, out_of_fold


def image_scores(features: Floats, labels: Ints, fold: Ints) -> Floats:
    """Return the out-of-fold probabilities of an uncalibrated ridge regression, which stands in for an image model."""
    logits = np.zeros((len(labels), 2))
    for training, held in splits(fold):
        seen, truth = features[training], labels[training]
        dual = np.linalg.solve(seen @ seen.T + 50 * np.eye(len(truth)), truth - truth.mean())
        logits[held, 1] = 6 * features[held] @ seen.T @ dual
    return special.softmax(logits, axis=1)


def simulated(count: int, image_shift: float, covariate_shift: float, seed: int) -> list[float]:
    """Return the AUROCs of the image, of Mastos's joining, of a fully nested one, and of one with a free weight."""
    random, patients = np.random.default_rng(seed), np.arange(count)
    labels, features, covariates = patients % 2, random.normal(size=(count, 30)), random.normal(size=(count, 3))
    features[:, 0] += image_shift * (labels - 0.5)
    covariates[:, 0] += covariate_shift * (labels - 0.5)
    fold = assign_folds(labels, patients, 5, seed)
    image, (in_full, free) = image_scores(features, labels, fold), np.empty((2, count))
    stacked = np.column_stack([special.logit(image[:, 1]), covariates])
    for training, held in splits(fold):
        inner = image_scores(features[training], labels[training], fold[training])
        joiner = fit_joiner(Sample(covariates[training], labels[training], training, 2, inner), 0)
        in_full[held] = joiner(covariates[held], image[held])[:, 1]
        free[held] = LogisticRegression().fit(stacked[training], labels[training]).predict_proba(stacked[held])[:, 1]
    joined = out_of_fold(Sample(covariates, labels, patients, 2, image), fold, 0)
    return [roc_auc_score(labels, own) for own in (image[:, 1], joined[:, 1], in_full, free)]


def shuffled_duke(folder: Path) -> Floats:
    """Return the mean AUROCs of the radiomics model alone and with age and grade, for shuffled ER labels."""
    rows = pd.read_csv(folder / "labels.csv", dtype=str).fillna("").assign(case_id=lambda own: own["patient_id"])
    features = pd.read_csv(folder / "radiomics_segmented.csv", index_col="patient").drop(columns="sequence")
    features, er = features.loc[rows["patient_id"]].to_numpy(), rows["er"].to_numpy(int)
    covariates = read_values([describe(name, name, rows) for name in ("age", "nottingham_grade")], rows).predictors
    settings = ClassifierSettings(classifiers=("logistic",), inner_folds=3, lasso_folds=3, logistic_costs=(0.03,))
    areas = []
    for seed in range(40):
        drawn = (random := np.random.default_rng(seed)).permutation(len(rows))[:200]
        fold = assign_folds(labels := random.permutation(er[drawn]), drawn, 5, seed)
        image = nested.cross_validate(Samples(features[drawn], labels, drawn, 2), fold, settings, 0).probabilities
        joined = out_of_fold(Sample(covariates.to_numpy()[drawn], labels, drawn, 2, image), fold, 0)
        areas.append([roc_auc_score(labels, own[:, 1]) for own in (image, joined)])
    return np.mean(areas, axis=0)


def refused(count: int, auroc: float | None = None, errors: float = 0) -> int:
    """Return in how many of 100 cohorts a number with this AUROC, or else a faulty copy of the label, is refused."""
    ids, total = np.arange(count), 0
    for random in map(np.random.default_rng, range(100)):
        if auroc:
            values = random.normal(size=count) + ids % 2 * np.sqrt(2) * special.ndtri(auroc)
        else:
            values = ids % 2 ^ (random.random(count) < errors)
        rows = pd.DataFrame({"case_id": ids, "patient_id": ids, "site": "A", "label": ids % 2, "x": values}).astype(str)
        total += any(giveaways([describe("x", "x", rows)], Table(Path(), rows, {}), rows))
    return total


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        print("Duke, shuffled (image, joined):", shuffled_duke(Path(folder, "tables", "duke_mri")).round(3))
    designs = {"noise": (100, 100, 0, 0), "useless covariates": (20, 200, 1.2, 0), "both useful": (20, 200, 1.2, 1)}
    for name, (draws, *design) in designs.items():
        areas = np.mean([simulated(*design, seed) for seed in range(draws)], axis=0)
        print(f"{name} (image, joined, nested, free):", areas.round(3))
    for kind in ({"auroc": 0.9}, {"auroc": 0.95}, {"errors": 0.1}, {"errors": 0.05}, {"errors": 0.02}):
        print(f"refused at 40, 100 and 300 patients, {kind}:", [refused(count, **kind) for count in (40, 100, 300)])
