"""The slide models against a logistic regression on bag means, in site-wise folds of TCGA-BRCA's development sites."""

import argparse
import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd
from common import against, reference
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, PredefinedSplit, cross_val_predict
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from mastos.cohort.settings import SUBTYPES
from mastos.pathology.subtype.bags.sampling import Sample, joined_features
from mastos.pathology.subtype.mil.bags import Bags, Batch
from mastos.pathology.subtype.mil.ensemble import BagEnsemble
from mastos.pathology.subtype.mil.folds import cross_validate
from mastos.pathology.subtype.mil.settings import MilSettings
from mastos.stats.auroc import auroc_jackknife
from mastos.stats.folds import assign_folds, splits
from mastos.stats.intervals import Estimate, Jackknife

EXTERNAL = ["BH", "A2"]
CLASSES = {
    "subtype": list(SUBTYPES),
    "er": ["negative", "positive"],
    "grade": ["grade_1", "grade_2", "grade_3"],
    "histology": ["ductal", "lobular"],
}
MODELS = {
    "default": MilSettings(),
    "unshrunk": MilSettings(shrink_sites=False),
    **{name: MilSettings(architecture=name) for name in ("clam_sb", "transformer", "linear_probe", "witness_probe")},
}


def tcga_cases() -> pd.DataFrame:
    """Return the case table, with one row for each slide."""
    source = reference("bags", "tcga_brca")
    rows = pd.read_csv(source / "cases.csv", dtype=str, keep_default_na=False)
    return rows.assign(file=[source / own for own in rows["file"]], subtype_rule="pam50", er_rule="ihc", encoder="hipt")


def bags_of(rows: pd.DataFrame, label: str) -> Bags:
    """Return one bag for each patient who has this label."""
    cases = rows[rows[label].isin(CLASSES[label])].groupby("case_id")
    features, first = [joined_features(list(map(Sample, own))) for _, own in cases["file"]], cases.first()
    labels, sites = first[label].map(CLASSES[label].index).to_numpy(int), first["site"].to_numpy(str)
    return Bags(features.__getitem__, labels, first.index.to_numpy(str), sites, len(CLASSES[label]))


def means_of(bags: Bags) -> np.ndarray:
    return np.array([bags.load(row).mean(axis=0) for row in range(len(bags.labels))])


def baseline() -> Pipeline:
    return make_pipeline(StandardScaler(), LogisticRegression(C=0.02, max_iter=5000))


def area(bags: Bags, probabilities: np.ndarray) -> Jackknife:
    return auroc_jackknife(np.eye(bags.class_count)[bags.labels] == 1, probabilities, np.arange(len(bags.labels)))


def shown(difference: Estimate) -> str:
    return "{:+.3f} ({:+.3f} to {:+.3f})".format(*vars(difference).values())


def site_folds(bags: Bags, maker: str, seed: int) -> np.ndarray:
    if maker == "mastos":
        return assign_folds(bags.labels, bags.sites, 5, seed)
    fold = np.empty(len(bags.labels), int)
    for number, (_, held) in enumerate(GroupKFold(5).split(fold, groups=bags.sites)):
        fold[held] = number
    return fold


def nested(bags: Bags, fold: np.ndarray, settings: MilSettings, whole: str, seed: int) -> np.ndarray:
    """Predict each fold with a whole model from the others, whose own folds keep patients or sites whole."""
    probabilities = np.empty((len(fold), bags.class_count))
    for known, held in splits(fold):
        features = [bags.load(row) for row in known]
        own = Bags(features.__getitem__, bags.labels[known], bags.groups[known], bags.sites[known], bags.class_count)
        inner = assign_folds(own.labels, own.sites if whole == "site" else own.groups, 5, seed)
        result = cross_validate(own, inner, settings, seed)
        model = BagEnsemble.from_weights(BagEnsemble.to_weights(result.members, result.blend), settings)
        probabilities[held] = model(Batch.of([bags.load(row) for row in held]))
    return probabilities


def gains(label: str, given: argparse.Namespace) -> Iterator[float]:
    """Print each model's pooled out-of-fold AUROC, and yield its difference from the baseline's."""
    rows = tcga_cases()
    bags = bags_of(rows[~rows["site"].isin(EXTERNAL)], label)
    folds = PredefinedSplit(fold := site_folds(bags, given.folds, given.seed))
    plain = area(bags, cross_val_predict(baseline(), means_of(bags), bags.labels, cv=folds, method="predict_proba"))
    print(f"{label}, {len(fold)} patients, baseline: {plain.value:.3f}")
    for name in given.models:
        if given.nested:
            probabilities = nested(bags, fold, MODELS[name], given.nested, given.seed)
        else:
            probabilities = cross_validate(bags, fold, MODELS[name], given.seed).probabilities
        gain = (area(bags, probabilities) - plain).interval()
        print(f"  {name}: {plain.value + gain.value:.3f}, {shown(gain)}", flush=True)
        yield gain.value


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folds", choices=["scikit-learn", "mastos"], default="scikit-learn")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["default", "clam_sb"])
    parser.add_argument("--nested", choices=["patient", "site"], help="Train a whole model for each fold.")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    found = np.array([list(gains(label, given)) for label in CLASSES])
    print("Mean gains:", dict(zip(given.models, found.mean(axis=0).round(4).tolist(), strict=True)))
    mean, least = found[:, 0].mean(), found[:, 0].min()
    return all(
        [against("Mean gain", mean, "0.01", mean >= 0.01), against("Least gain", least, "-0.005", least >= -0.005)]
    )


if __name__ == "__main__":
    sys.exit(not main())
