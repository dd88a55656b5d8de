"""The method `fusion`: a CNN and selected features, trained together end to end."""

from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from mastos.cohort.feature_table import PREFIX
from mastos.cohort.tables import as_floats
from mastos.core.arrays import Floats, Ints
from mastos.core.bundle import Bundle, require_answer
from mastos.core.files import read_json, write_json
from mastos.core.pretrained import downloading, shaping, stated_architecture, timm_name
from mastos.core.weights import read_weights, write_weights
from mastos.mammography.extraction import crops_of, readable
from mastos.mammography.fusion.ensemble import FusionEnsemble
from mastos.mammography.fusion.member import by_case
from mastos.mammography.fusion.network import backbone_of, stored_backbone
from mastos.mammography.pictures import Explainer
from mastos.mammography.settings import CropSettings, FusionSettings, Params
from mastos.mammography.usable import Usable
from mastos.study.fold_means import fold_contents, fold_facts
from mastos.study.task import Answers, CrossSite, Fitted, Holding
from mastos.study.workspace import Workspace

if TYPE_CHECKING:
    from mastos.mammography.fusion.training import Trained, Views

_CARD, _WEIGHTS = "fusion.json", "fusion.safetensors"
_FIRST_WITH_GROUP_MEANS = 5


def _train(name: str, params: Params, seed: int, job: tuple["Views", "Views | None"]) -> "Trained":
    from mastos.mammography.fusion.training import train

    with downloading(name):
        backbone = backbone_of(name, {}, params.fusion, pretrained=True)
    return train(backbone, *job, params.fusion, params.model.min_stability, seed)


def _views(usable: Usable) -> "Views":
    from mastos.mammography.fusion.training import Views

    return Views(usable.by_view(), crops_of(readable(usable.measured)))


def fit(workspace: Workspace[Params], usable: Usable) -> Fitted:
    """Train a network for each fold, and one for all cases."""
    from mastos.mammography.analysis import compare
    from mastos.mammography.fusion.folds import cross_validate

    params, case, samples = usable.params, usable.case_of_view, usable.by_case()
    name = timm_name(params.fusion.backbone, workspace.root)
    with downloading(name):
        architecture, arguments = stated_architecture(name)
    fold = usable.cases["fold"].to_numpy(int)[case]
    result = cross_validate(_views(usable), case, fold, partial(_train, name, params, workspace.seed))

    def write_files(folder: Path) -> None:
        write_json(folder / _CARD, {"architecture": architecture, "arguments": shaping(arguments)})
        write_weights(folder / _WEIGHTS, result.model.to_weights())

    selected = result.model.members[-1].selected
    odds = {arm: special.logit(special.softmax(own, axis=1).clip(1e-12, 1 - 1e-12)) for arm, own in result.arms.items()}
    # For two classes the log odds are the difference of two logits, each of which has half of the weight.
    weights = selected.weights * (2 if len(params.classes) == 2 else 1)
    analysis: dict[str, Any] = {
        "kind": "fusion",
        **compare(samples, dict(reversed(odds.items())), params.classes),
        "features": {"measured": len(usable.names), "selected": len(selected.columns)},
        "lasso": {
            params.classes[target]: {
                usable.names[column]: float(w) for column, w in zip(selected.columns, weights[target], strict=True) if w
            }
            for target in samples.targets
        },
    }
    description = (
        f"{Path(params.fusion.backbone).name} joined end to end with the features that a LASSO chose, "
        f"as the mean of {len(result.model.members)} networks"
    )
    explainer = Explainer(params.classes, usable.names, params.fusion.crop)
    answers = Answers.of_classes(result.probabilities, usable.cases.index, params.classes)
    draw = partial(explainer.write, readable(usable.measured), result.evidence)
    return Fitted(
        description, write_files, replace(answers, draw=draw), fold_facts(usable.cases), analysis, result.curves
    )


def cross_site(workspace: Workspace[Params], usable: Usable) -> CrossSite:
    """Return how the cross-site study trains one network."""
    train = partial(_train, timm_name(usable.params.fusion.backbone, workspace.root), usable.params, workspace.seed)
    return CrossSite(usable.cases, partial(_fit_predict, train, _views(usable), usable.case_of_view), True)


def _fit_predict(train: Any, views: "Views", case: Ints, cases: tuple[Ints, Ints]) -> Floats:
    known, held = (np.flatnonzero(np.isin(case, own)) for own in cases)
    logits = train((views.take(known), views.take(held))).arms["end_to_end"]
    return special.softmax(by_case(logits, pd.Index(cases[1]).get_indexer(case[held])), axis=1)


class Classifier:
    """The joined networks of a bundle."""

    def __init__(self, bundle: Bundle) -> None:
        self._card = card = bundle.card
        settings, names = FusionSettings(**card.params["fusion"]), card.preprocessing["features"]
        if CropSettings(**card.preprocessing["crop"]) != settings.crop:
            raise ValueError("a crop that the networks were not trained on")
        backbone = partial(deepcopy, stored_backbone(read_json(bundle.folder / _CARD), settings))
        self.ensemble = FusionEnsemble.from_weights(read_weights(bundle.folder / _WEIGHTS), backbone)
        self._explainer = Explainer(card.classes, names, settings.crop)
        require_answer(self.ensemble.answer_to_blank(settings.crop, len(names)), len(card.classes))

    def answer(self, views: pd.DataFrame) -> Answers:
        """Return the probabilities of each case among these readable views, of which there may be none."""
        if views.empty:
            draw = partial(self._explainer.write, views, None)
            return replace(Answers.of_classes([], [], self._explainer.classes), draw=draw)
        explainer, (case, cases) = self._explainer, pd.factorize(views["case_id"], sort=True)
        features = as_floats(views.reindex(columns=[PREFIX + name for name in explainer.names])).to_numpy()
        evidence = self.ensemble.evidence(crops_of(views), features, explainer.crop)
        answers = Answers.of_classes(special.softmax(by_case(evidence.logits, case), axis=1), cases, explainer.classes)
        return replace(answers, draw=partial(explainer.write, views, evidence))

    def contents(self) -> list[Holding]:
        """Return what the networks and their selected features hold of the training data."""
        learnt = Holding("The weights of neural networks that were trained on the lesions. They hold no image.", False)
        if self._card.format_version < _FIRST_WITH_GROUP_MEANS:
            quantiles = "The selected features' lowest and highest value in training, and 39 quantiles between them."
            return [learnt, Holding(quantiles, True)]
        means = Holding("The selected features' means over groups of training patients.", False)
        return [learnt, means, *fold_contents(self._card)]
