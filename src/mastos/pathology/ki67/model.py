"""A bundle of a Ki67 detector, ready to score."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from mastos.cohort.tables import Table
from mastos.core.bundle import Bundle, Card, Provenance, Question, reading, write_bundle
from mastos.core.errors import Problem
from mastos.core.settings import validate
from mastos.pathology.ki67.counted import Counted
from mastos.pathology.ki67.counts import Counter, model_counter
from mastos.pathology.ki67.nuclei.counting import ALGORITHM_VERSION
from mastos.pathology.ki67.scores import score_cases
from mastos.pathology.ki67.settings import Params
from mastos.pathology.slides.opening import lacks_scale
from mastos.pathology.slides.rows import example_row, image_title, read_slides, slide_guide
from mastos.study.store import Inputs
from mastos.study.task import Answers, Columns, Holding, Model, require_known_version


class Scorer(Model[Counted]):
    """A detector of cells, with the way in which its counts become a score."""

    extractor: Counter

    def __init__(self, bundle: Bundle) -> None:
        card = bundle.card
        with reading(bundle.folder):
            version = require_known_version(bundle, card.preprocessing["algorithm_version"], ALGORITHM_VERSION)
            self.params = Params(**{name: value for name, value in card.params.items() if name != "seed"})
            if card.classes or card.covariate_model:
                raise ValueError("a scorer has no classes and no covariates")
        self.extractor = replace(model_counter(self.params, bundle.folder, card.provenance.synthetic), version=version)

    def predict(self, inputs: Inputs[Counted]) -> Answers:
        return score_cases(inputs, self.params.score)

    def with_options(self, options: Mapping[str, Any]) -> Self:
        """Return the scorer with another sampling margin, of which 0 asks for a full count."""
        stated, other = self.params.model_dump(), copy.copy(self)
        stated["windows"]["sampling_margin"] = options["sampling_margin"] or None
        other.extractor = replace(self.extractor, windows=validate(Params, stated, "--sampling-margin").windows)
        return other

    def read_inputs(self, table: Table, problems: list[Problem]) -> pd.DataFrame:
        return read_slides(table, problems)

    def input_example(self) -> pd.DataFrame:
        return example_row("synthetic.svs")

    def input_guide(self) -> Columns:
        return slide_guide("Ki67")

    def lacks_scale(self, file: str) -> bool:
        return lacks_scale(Path(file))

    def inspectors(self) -> dict[str, Callable[[Inputs[Counted]], pd.DataFrame]]:
        return {"cells": _cells}

    def contents(self) -> list[Holding]:
        if self.params.model == "deconvolution":
            return [Holding("Fixed thresholds of colour and size. Nothing in them was learnt from patients.", False)]
        learnt = (
            "The weights of neural networks that were trained on annotated areas of slides, with the ranges of their "
            "inner values, two thresholds and the usual size of a nucleus. They hold no image, annotation or score."
        )
        return [Holding(learnt, False)]


def _cells(inputs: Inputs[Counted]) -> pd.DataFrame:
    slides = []
    for case, entries in inputs.by_case.items():
        for entry in entries:
            cells, mpp = inputs.extractor.read(entry).cells, entry.facts["mpp"]
            x, y = np.asarray(cells.xy, float).T
            places = {
                "case_id": case,
                "image": image_title(entry.row),
                "x": x,
                "y": y,
                "x_um": x * mpp,
                "y_um": y * mpp,
            }
            slides.append(pd.DataFrame(places | {"positive": cells.positive, "confidence": cells.confidence}))
    return pd.concat(slides, ignore_index=True)


def describe(params: Params) -> str:
    """Return the chosen model in words."""
    if params.model == "deconvolution":
        return "Colour deconvolution, watershed and a DAB threshold. It counts all nuclei, unless given a region"
    if params.model == "cascade":
        region, nuclei = (Path(part.backbone).name for part in (params.cascade.knet, params.cascade.scnet))
        return f"A cascade of K-Net on {region}, SCNet on {nuclei} and PS-ViT, from the {params.cascade.preset} preset"
    return f"A single-pass network on {Path(params.single_pass.backbone).name}, at {params.single_pass.mpp:g} µm/px"


def write_baseline(folder: Path, params: Params, question: Question) -> None:
    """Write the bundle of colour deconvolution, which was trained on nobody."""
    hashes = dict.fromkeys(("code_sha256", "params_sha256", "development_sha256", "development_md5"), "")
    nobody = {"development_patients": 0, "development_cases": 0, "development_sites": (), "label_rules": ()}
    card = Card(
        task="ki67",
        classes=(),
        question=question,
        description=describe(params),
        preprocessing={"algorithm_version": ALGORITHM_VERSION},
        params=params.model_dump(mode="json"),
        provenance=Provenance.model_validate(hashes | nobody | {"synthetic": False, "versions": {}}),
    )
    write_bundle(folder, card, lambda _: None)
