"""A classifier's clinical covariates: checking them, fitting the model that joins them to the image, and running it.

A task knows nothing of this. It is fitted and run on its images alone, and the engine joins its answers.
"""

from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from typing import Any

import pandas as pd

from mastos.cohort.covariate_faults import UNNAME, covariate_faults
from mastos.cohort.covariates import Values, describe, read_values
from mastos.cohort.feature_table import PREFIX, feature_columns
from mastos.cohort.giveaways import giveaway_by_name, giveaways
from mastos.cohort.grades import grade_classes
from mastos.cohort.names import key
from mastos.cohort.tables import Table
from mastos.core.arrays import Floats
from mastos.core.bundle import Card
from mastos.core.covariates import COVARIATES_ALONE, IMAGE_ALONE, Coefficients, Covariate, CovariateModel
from mastos.core.errors import Problem
from mastos.study.predictions import covariate_column
from mastos.study.store import Inputs
from mastos.study.study import Endpoint
from mastos.study.task import Answers, Result, Task


def column_of(name: str, task: Task[Any, Any]) -> str:
    """Return the column of the manifests and predictions that holds the covariate of this name."""
    return covariate_column("other_label" if key(name) == "label" else key(name), task)


def named_columns(endpoint: Endpoint) -> dict[str, str]:
    """Return the column of each covariate that the endpoint names."""
    names = endpoint.params.covariates if endpoint.task.classifies else ()
    return {name: column_of(name, endpoint.task) for name in names}


def covariates_of(endpoint: Endpoint, development: pd.DataFrame) -> tuple[Covariate, ...]:
    """Return how each of the endpoint's covariates is read, as these development rows decide it."""
    return tuple(describe(name, column, development) for name, column in named_columns(endpoint).items())


def covariate_problems(endpoint: Endpoint, table: Table, development: pd.DataFrame) -> Iterator[Problem]:
    """Yield each reason why a covariate cannot be used. Only the development rows decide that."""
    task, params, sound = endpoint.task, endpoint.params, []
    features = {key(column.removeprefix(PREFIX)) for column in feature_columns(development)}
    is_grade = bool(grade_classes(params.classes, task.graded))
    for name, column in named_columns(endpoint).items():
        found = giveaway_by_name(key(name), params.label_column, is_grade, development)
        if column in (*task.path_columns, *task.input_columns):
            found = "a column by which the task reads its images (to use it all the same, copy it under another name)"
        elif column in features:
            found = "a feature of the feature table, which the model has already"
        if found:
            yield Problem("a clinical covariate", f"that `{name}` is {found}", UNNAME, endpoint.root / "params.yaml")
        elif column not in table.frame:
            remedy = "Add it, or correct `covariates` in params.yaml."
            yield from (replace(p, expected=f"a column `{name}`") for p in table.missing_columns([column], remedy))
        elif faults := list(covariate_faults(covariate := describe(name, column, development), table, development)):
            yield from faults
        else:
            sound.append(covariate)
    if sound:
        yield from giveaways(sound, table, development)


def fit_covariates(endpoint: Endpoint, inputs: Inputs[Any], image: Answers) -> tuple[CovariateModel | None, Answers]:
    """Return the model that joins the covariates to the `image`'s out-of-fold answers, and its own out-of-fold ones.

    Without covariates there is no such model, and the answers are the image's.
    """
    if not (covariates := covariates_of(endpoint, inputs.rows)):
        return None, image
    from mastos.stats.joining import Sample, fit_joiner, out_of_fold

    classes, seed, cases = endpoint.params.classes, endpoint.seed, inputs.cases.loc[image.values.index]
    values, fold = read_values(covariates, inputs.rows), cases["fold"].to_numpy(int)
    labels = cases["label"].map(classes.index).to_numpy(int)
    alone = Sample(values.predictors.loc[cases.index].to_numpy(), labels, cases["group"].to_numpy(str), len(classes))
    both = replace(alone, probabilities=_probabilities(image, classes))
    joined, without = (Coefficients(**asdict(fit_joiner(sample, seed))) for sample in (both, alone))
    answers = _with_parts(image, classes, out_of_fold(both, fold, seed), out_of_fold(alone, fold, seed), values)
    return CovariateModel(covariates=covariates, joined=joined, alone=without), answers


def answerable(card: Card, inputs: Inputs[Result]) -> Inputs[Result]:
    """Return the inputs with each case failed whose covariates the model cannot use, so that nothing is drawn of it."""
    return _without(inputs, read_values(card.covariates, inputs.rows)) if card.covariates else inputs


def _without(inputs: Inputs[Result], values: Values) -> Inputs[Result]:
    reasons = values.refusals
    entries = [replace(own, reason=own.reason or reasons.get(own.row["case_id"], "")) for own in inputs.entries]
    return replace(inputs, entries=entries)


def with_covariates(card: Card, predict: Callable[[Inputs[Result]], Answers], inputs: Inputs[Result]) -> Answers:
    """Return a bundle's answers: those that its task's model `predict`s, joined with the covariates if it has any."""
    if (model := card.covariate_model) is None:
        return predict(inputs)
    from mastos.stats.joining import Joiner

    values = read_values(model.covariates, inputs.rows)
    image = predict(_without(inputs, values))
    predictors = values.predictors.loc[image.values.index].to_numpy()
    joined = Joiner(**model.joined.model_dump())(predictors, _probabilities(image, card.classes))
    return _with_parts(image, card.classes, joined, Joiner(**model.alone.model_dump())(predictors), values)


def _probabilities(answers: Answers, classes: tuple[str, ...]) -> Floats:
    return answers.values[[f"p_{name}" for name in classes]].to_numpy(float)


def _with_parts(image: Answers, classes: tuple[str, ...], joined: Floats, alone: Floats, values: Values) -> Answers:
    """Return the joined answers, with the probabilities of the image alone and of the covariates alone beside them."""
    parts = {"p_": joined, IMAGE_ALONE: _probabilities(image, classes), COVARIATES_ALONE: alone}
    columns = {prefix + name: own[:, k] for prefix, own in parts.items() for k, name in enumerate(classes)}
    refusals = {**image.refusals, **values.refusals}
    return replace(image, values=image.values.assign(**columns), refusals=refusals).flagged(values.flags)


def input_example(card: Card) -> dict[str, float | str]:
    """Return a value of each covariate that is no patient's: its mean, or its commonest category."""
    return {
        own.name: own.measurement.mean if own.measurement else max(own.categories, key=own.categories.__getitem__)
        for own in card.covariates
    }
