"""Fitting the bag networks on a study's cases."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mastos.core.arrays import Floats, Ints
from mastos.core.errors import bad_input, raise_all
from mastos.core.weights import write_weights
from mastos.pathology.subtype.bags.card import ALGORITHM_VERSION
from mastos.pathology.subtype.bags.kind import AS_STORED, BagKind
from mastos.pathology.subtype.bags.sampling import Sample, joined_features
from mastos.pathology.subtype.budgets import NEAR, BudgetStudy, macro_auroc
from mastos.pathology.subtype.extraction import BagExtractor, kind_of, tile_counts
from mastos.pathology.subtype.inputs import one_kind
from mastos.pathology.subtype.mil.aggregators import find_aggregator
from mastos.pathology.subtype.mil.bags import Bags
from mastos.pathology.subtype.mil.ensemble import BagEnsemble
from mastos.pathology.subtype.mil.folds import CrossValidation, cross_validate, fit_predict
from mastos.pathology.subtype.model import NETWORKS_FILE
from mastos.pathology.subtype.settings import Params
from mastos.study.fold_means import fold_facts
from mastos.study.store import Inputs
from mastos.study.task import Answers, CrossSite, Fitted
from mastos.study.training import decision_of
from mastos.study.workspace import Workspace


def _slides(inputs: Inputs[Floats], extractor: BagExtractor) -> list[list[Sample]]:
    return [list(map(extractor.sample, entries)) for entries in inputs.by_case.values()]


def _load(slides: list[list[Sample]], case: int) -> Floats:
    return joined_features(slides[case])


def _bags(workspace: Workspace[Params], inputs: Inputs[Floats], extractor: BagExtractor) -> tuple[Bags, BagKind]:
    """Return the usable cases' bags, and the kind that they must all be of."""
    kinds = [kind_of(entry) for entry in inputs.entries if not entry.reason]
    if (kind := one_kind(enumerate(kinds), workspace.data, numbered=False)) is None:
        raise bad_input("some usable slides", "none", "Run `dvc repro --force`.", workspace.output("features"))
    raise_all([problem for entry in inputs.entries if not entry.reason and (problem := extractor.shortfall(entry))])
    classes = workspace.params.classes
    labels = inputs.cases["label"].map(classes.index).to_numpy(int)
    groups, sites = (inputs.cases[column].to_numpy(str) for column in ("group", "site"))
    return Bags(partial(_load, _slides(inputs, extractor)), labels, groups, sites, len(classes)), kind


def fit(workspace: Workspace[Params], inputs: Inputs[Floats], extractor: BagExtractor) -> Fitted:
    """Cross-validate the aggregator. The folds' networks are the model, with the encoder if it made these bags."""
    params, fold, recipe = workspace.params, inputs.cases["fold"].to_numpy(int), extractor.recipe
    bags, kind = _bags(workspace, inputs, extractor)
    if (count := len(set(fold))) < 3:
        remedy = "One tests, one stops the training and the rest train. Add sites, or set `split.keep_whole: patient`."
        raise bad_input("usable cases in 3 folds or more", str(count), remedy, workspace.root / "params.yaml")
    result = cross_validate(bags, fold, params.model, workspace.seed)

    def write_files(folder: Path) -> None:
        write_weights(folder / NETWORKS_FILE, BagEnsemble.to_weights(result.members, result.blend))
        # Bags from `mastos encode` may have come from other weights under the same name.
        if recipe and not recipe.kind.conflict(kind):
            for name in recipe.card.files:
                shutil.copyfile(recipe.folder / name, folder / name)

    # New slides are read as the bags' were, also where release 0.1.0 made those.
    version = 1 if kind.colours == AS_STORED else ALGORITHM_VERSION
    if version == 1:
        print(
            "Warning: some bags are from Mastos 0.1.0, so this model reads slides as that did, without today's checks. "
            "To get them, encode all slides into a new folder."
        )
    answers = Answers.of_classes(result.probabilities, inputs.by_case, params.classes)
    study = BudgetStudy(_slides(inputs, extractor), bags.labels, fold, params.model, result)
    budgets = {"lines": study.table(decision_of(params, inputs, answers)), "near": NEAR, "own": params.tiles.budget}
    sampled = f", at most {params.tiles.budget:,} tiles of each slide" if params.tiles.budget else ""
    return Fitted(
        f"{_description(result)}, on {kind}{sampled}",
        write_files,
        replace(answers, values=answers.values.join(tile_counts(inputs, extractor))),
        preprocessing={"algorithm_version": version, "bags": kind.model_dump()} | fold_facts(inputs.cases),
        history=_history(result, bags.labels, fold) | {"budgets": budgets},
        curves=result.curves,
    )


def cross_site(workspace: Workspace[Params], inputs: Inputs[Floats], extractor: BagExtractor) -> CrossSite:
    """Return how the cross-site study trains one run of the model."""
    train = partial(fit_predict, _bags(workspace, inputs, extractor)[0], workspace.params.model, workspace.seed)
    return CrossSite(inputs.cases, train, trains_networks=True)


def _description(result: CrossValidation) -> str:
    titles, count = [find_aggregator(name).title for name in result.members], len(next(iter(result.members.values())))
    if len(titles) == 1:
        return f"A calibrated ensemble of {count} {titles[0]} models"
    parts = ", ".join(f"{title} ({share:.0%})" for title, share in zip(titles, result.shares, strict=True))
    return f"A calibrated blend of {parts}, each an ensemble of {count}"


def _history(result: CrossValidation, labels: Ints, fold: Ints) -> dict[str, Any]:
    def areas(probabilities: Floats) -> list[float | None]:
        parts = [fold >= 0, *(fold == number for number in np.unique(fold))]
        return [macro_auroc(labels[own], probabilities[own]) for own in parts]

    models = [
        {"title": find_aggregator(name).title, "share": share, "aurocs": areas(probabilities)}
        for (name, probabilities), share in zip(result.alone.items(), result.shares, strict=True)
    ]
    blend = [{"title": "blend", "share": 1, "aurocs": areas(result.probabilities)}] if len(models) > 1 else []
    folds = [{"fold": int(number), "cases": int((fold == number).sum())} for number in np.unique(fold)]
    return {"kind": "attention", "folds": folds, "models": [*models, *blend]}
