"""The method `radiomics`: classifiers on the features alone."""

from functools import partial

import numpy as np
import pandas as pd

from mastos.cohort.feature_table import PREFIX
from mastos.core.arrays import Floats, Ints
from mastos.core.bundle import Bundle, require_answer
from mastos.core.weights import read_weights, write_weights
from mastos.mammography.extraction import case_features
from mastos.mammography.radiomics.classifier import Ensemble
from mastos.mammography.radiomics.earlier import read_earlier
from mastos.mammography.radiomics.samples import Samples
from mastos.mammography.settings import ClassifierSettings, Params
from mastos.mammography.usable import Usable
from mastos.stats.disclosure import FEWEST_PATIENTS
from mastos.study.task import Answers, CrossSite, Fitted, Holding
from mastos.study.workspace import Workspace

_FILE, _EARLIER_FILE = "classifiers.safetensors", "estimator.skops"


def fit(workspace: Workspace[Params], usable: Usable) -> Fitted:
    """Choose and fit the classifiers by nested cross-validation."""
    from mastos.mammography.analysis import analyse
    from mastos.mammography.radiomics import nested

    samples, params = usable.by_case(), usable.params
    result = nested.cross_validate(samples, usable.cases["fold"].to_numpy(int), params.model, workspace.seed)
    return Fitted(
        f"Radiomics: {result.final.describe()}, chosen by nested cross-validation",
        lambda folder: write_weights(folder / _FILE, result.final.model.to_weights()),
        Answers.of_classes(result.probabilities, usable.cases.index, params.classes),
        history=analyse(samples, result, params.classes, usable.names),
        curves=result.curves,
    )


def cross_site(workspace: Workspace[Params], usable: Usable) -> CrossSite:
    """Return how the cross-site study fits the classifiers."""
    return CrossSite(usable.cases, partial(_fit_predict, usable.by_case(), usable.params.model, workspace.seed))


def _fit_predict(samples: Samples, settings: ClassifierSettings, seed: int, rows: tuple[Ints, Ints]) -> Floats:
    from mastos.mammography.radiomics import nested

    training, held = rows
    return nested.fit(samples.take(training), settings, seed).model.probabilities(samples.features[held])


class Classifier:
    """The fitted classifiers of a bundle."""

    def __init__(self, bundle: Bundle) -> None:
        self._card = card = bundle.card
        if _EARLIER_FILE in card.files:
            self.ensemble, self._of_patients = read_earlier(bundle.folder / _EARLIER_FILE)
        else:
            self.ensemble, self._of_patients = Ensemble.from_weights(read_weights(bundle.folder / _FILE)), []
        empty = np.full((1, len(card.preprocessing["features"])), np.nan)
        require_answer(self.ensemble.probabilities(empty), len(card.classes))

    def answer(self, views: pd.DataFrame) -> Answers:
        """Return the probabilities of each case among these readable views, of which there may be none."""
        features = case_features(views, [PREFIX + name for name in self._card.preprocessing["features"]])
        probabilities = self.ensemble.probabilities(features.to_numpy()) if len(features) else None
        return Answers.of_classes(probabilities, features.index, self._card.classes)

    def contents(self) -> list[Holding]:
        """Return what the classifiers hold of the training data."""
        if self._of_patients:
            return [Holding(what, True) for what in self._of_patients]
        learnt = (
            "The coefficients or trees of classifiers that were trained on the lesions' features, with those features' "
            f"means and spreads. Each mean, and each leaf of a tree, is of {FEWEST_PATIENTS} patients or more."
        )
        return [Holding(learnt, False)]
