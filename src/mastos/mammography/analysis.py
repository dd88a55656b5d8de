"""The paper's analysis, on the development cohort: classifiers, their differences, and the features."""

from dataclasses import asdict
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import scipy

from mastos.core.arrays import Floats
from mastos.mammography.radiomics.nested import CrossValidation
from mastos.mammography.radiomics.samples import Samples
from mastos.stats.auroc import auroc
from mastos.stats.delong import delong_test
from mastos.stats.intervals import defined


def compare(samples: Samples, scores: dict[Any, Floats], classes: tuple[str, ...]) -> dict[str, Any]:
    """Return each model's AUC and accuracy, and DeLong's test of each pair. A score above 0 calls its class."""
    classifiers, comparisons = [], []
    for target in samples.targets:
        positive = samples.labels == target
        own = {model: score[:, target] for model, score in scores.items()}
        for model, score in own.items():
            area = {key: defined(value) for key, value in asdict(auroc(positive, score, samples.groups)).items()}
            accuracy = float(((score > 0) == positive).mean())
            classifiers.append({"class": classes[target], "classifier": model, "accuracy": accuracy} | area)
        for first, second in combinations(own, 2):
            test = asdict(delong_test(positive, own[first], own[second], samples.groups))
            comparisons.append(
                {"class": classes[target], "first": first, "second": second} | {k: defined(v) for k, v in test.items()}
            )
    return {"classifiers": classifiers, "delong": comparisons}


def analyse(samples: Samples, result: CrossValidation, classes: tuple[str, ...], names: list[str]) -> dict[str, Any]:
    """Return what nested cross-validation chose, how each classifier did, and each feature's test."""
    final = result.final
    return {
        "kind": "radiomics",
        "chosen": final.chosen,
        "chosen_by_fold": result.chosen,
        "inner_auroc": final.inner_auroc,
        "tuned": {family: [str(c) for c in choice] for family, choice in final.choices.items()},
        **compare(samples, result.scores, classes),
        "features": {"measured": len(names), "usable": len(final.usable), "after_pearson": len(final.after_pearson)},
        "lasso": {
            classes[target]: {names[c]: float(w) for c, w in zip(final.after_pearson, weights, strict=True) if w}
            for target, weights in final.lasso.items()
        },
        "kruskal_wallis": _kruskal_wallis(samples, names, final.usable.tolist(), set(final.after_pearson.tolist())),
    }


def _kruskal_wallis(samples: Samples, names: list[str], usable: list[int], kept: set[int]) -> list[dict[str, Any]]:
    """One value a patient: the mean of their cases, of their first class if they have two."""
    frame = pd.DataFrame(samples.features)
    label = pd.Series(samples.labels).groupby(samples.groups).transform("first")
    own = label == samples.labels
    patients, label = frame[own].groupby(samples.groups[own]).mean(), label.groupby(samples.groups).first()
    tests = []
    for column in usable:
        values = patients[column].dropna()
        groups = [group.to_numpy() for _, group in values.groupby(label)]
        if len(groups) > 1 and np.ptp(values) > 0:
            h, p = scipy.stats.kruskal(*groups)
            tests.append({"feature": names[column], "h": float(h), "p": float(p), "after_pearson": column in kept})
    adjusted = scipy.stats.false_discovery_control([test["p"] for test in tests])
    return sorted((test | {"q": float(q)} for test, q in zip(tests, adjusted, strict=True)), key=lambda test: test["p"])
