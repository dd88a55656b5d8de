"""How a model's out-of-fold answers change when it reads fewer of each slide's tiles."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mastos.core.arrays import Floats, Ints
from mastos.core.bundle import Decision
from mastos.core.progress import progress
from mastos.pathology.subtype.bags.files import read_features
from mastos.pathology.subtype.bags.sampling import Sample
from mastos.pathology.subtype.mil.bags import Batch
from mastos.pathology.subtype.mil.ensemble import BagEnsemble
from mastos.pathology.subtype.mil.folds import CrossValidation
from mastos.pathology.subtype.mil.settings import MilSettings
from mastos.pathology.subtype.settings import FEWEST_TILES
from mastos.stats.auroc import auroc_value
from mastos.stats.intervals import defined

NEAR = 0.03
"""A probability that moves by no more than this counts as unchanged."""
_BUDGETS = tuple(FEWEST_TILES * 2**power for power in range(9))


def macro_auroc(labels: Ints, probabilities: Floats) -> float | None:
    """Return the mean of the classes' AUROCs, or None where a class is lacking."""
    return defined(np.mean([auroc_value(labels == k, own) for k, own in enumerate(probabilities.T)]))


@dataclass(frozen=True)
class BudgetStudy:
    """The development cases, with the cross-validation on their bags."""

    slides: list[list[Sample]]
    labels: Ints
    fold: Ints
    settings: MilSettings
    result: CrossValidation

    def probabilities(self, budgets: list[int]) -> Floats:
        """Return the out-of-fold probabilities at each budget, as budgets × cases × classes."""
        probabilities = np.empty((len(budgets), *self.result.probabilities.shape))
        for number in progress(np.unique(self.fold).tolist(), "budgets", len(set(self.fold))):
            ensemble = BagEnsemble.of(*self.result.without_fold[number], self.settings)
            for case in np.flatnonzero(self.fold == number):
                slides = [(slide, read_features(slide.path)) for slide in self.slides[case]]
                bags = [np.concatenate([bag[slide.rows(budget)] for slide, bag in slides]) for budget in budgets]
                probabilities[:, case] = ensemble(Batch.of(bags))
        return probabilities

    def table(self, decision: Decision) -> list[dict[str, Any]]:
        """Return a line for each budget under which most slides lose tiles, and last that of the model as it is."""
        sizes = np.array([len(slide.numbers()) for case in self.slides for slide in case])
        whole = self.result.probabilities
        if not (budgets := [budget for budget in _BUDGETS if budget < np.median(sizes)]):
            return []
        return [
            {
                "budget": budget,
                "tiles": float(np.minimum(sizes, budget or sizes).sum() / sizes.sum()),
                "auroc": macro_auroc(self.labels, own),
                "calls_changed": int((decision.call(own) != decision.call(whole)).sum()),
                "near": float((np.abs(own - whole).max(axis=1) <= NEAR).mean()),
            }
            for budget, own in [*zip(budgets, self.probabilities(budgets), strict=True), (None, whole)]
        ]
