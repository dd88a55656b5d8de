"""A bundle of bag networks, ready to predict."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from mastos.cohort.tables import Table
from mastos.core.arrays import Floats
from mastos.core.bundle import Bundle, reading, require_answer
from mastos.core.errors import Problem
from mastos.core.settings import validate
from mastos.core.weights import read_weights
from mastos.pathology.slides.opening import lacks_scale
from mastos.pathology.slides.rows import example_row, image_title, slide_guide, stated_mpp
from mastos.pathology.subtype.attention import Explainer, explain_slides
from mastos.pathology.subtype.bags.card import ALGORITHM_VERSION
from mastos.pathology.subtype.bags.files import is_bag, read_header
from mastos.pathology.subtype.bags.kind import BagKind
from mastos.pathology.subtype.bags.sampling import joined_features
from mastos.pathology.subtype.extraction import BagExtractor, bag_of, kind_of, tile_counts
from mastos.pathology.subtype.inputs import read_inputs
from mastos.pathology.subtype.mil.bags import Batch
from mastos.pathology.subtype.mil.ensemble import BagEnsemble
from mastos.pathology.subtype.mil.settings import MilSettings
from mastos.pathology.subtype.settings import ExplainSettings, TileSettings
from mastos.study.fold_means import fold_contents
from mastos.study.store import Entry, Inputs
from mastos.study.task import Answers, Columns, Holding, Model, require_known_version

NETWORKS_FILE = "networks.safetensors"


class BagModel(Model[Floats]):
    """The calibrated ensemble, with the encoder that made its bags if that was Mastos."""

    extractor: BagExtractor

    def __init__(self, bundle: Bundle) -> None:
        self.bundle, card = bundle, bundle.card
        with reading(bundle.folder):
            version = require_known_version(bundle, card.preprocessing["algorithm_version"], ALGORITHM_VERSION)
            self.kind = BagKind.stored(card.preprocessing["bags"])
            self.extractor = BagExtractor.of(bundle.folder, TileSettings(**card.params["tiles"]), version)
            settings = validate(MilSettings, card.params["model"], bundle.folder, "model")
            self.ensemble = BagEnsemble.from_weights(read_weights(bundle.folder / NETWORKS_FILE), settings)
            blank = np.zeros((2, self.kind.features or 0), np.float32)
            require_answer(self.ensemble(Batch.of([blank])), len(card.classes))
            self._of_folds = fold_contents(card)

    def predict(self, inputs: Inputs[Floats]) -> Answers:
        def draw(folder: Path, predictions: pd.DataFrame) -> list[str]:
            explainer = Explainer(self.bundle, self.ensemble, self.extractor, ExplainSettings(), folder)
            return explainer.write([inputs], predictions)

        # Each bag is a batch by itself, so that its answer is the same to the last digit in any company.
        probabilities = [self.ensemble(Batch.of([self._bag(entries)]))[0] for entries in inputs.by_case.values()]
        answers = Answers.of_classes(probabilities, inputs.by_case, self.bundle.card.classes)
        return replace(answers, values=answers.values.join(tile_counts(inputs, self.extractor)), draw=draw)

    def read_inputs(self, table: Table, problems: list[Problem]) -> pd.DataFrame:
        return read_inputs(table, problems)

    def input_example(self) -> pd.DataFrame:
        return example_row("synthetic.svs" if self.extractor.recipe else "synthetic.h5")

    def input_guide(self) -> Columns:
        if self.extractor.recipe:
            return slide_guide("H&E")
        return {
            ("file",): f"The slide's tile features, as .h5, .pt or .npy. The model takes only {self.kind}.",
            ("encoder",): "The name of the encoder that made them, if the file does not record it.",
            ("mpp",): "The slide's µm per pixel, if the file does not record it.",
        }

    def lacks_scale(self, file: str) -> bool:
        return not is_bag(file) and lacks_scale(Path(file))

    def objection_to(self, entry: Entry) -> str:
        if difference := self.kind.conflict(kind := kind_of(entry)):
            remedy = f"They differ in {difference}. Encode the slide alike."
            return str(Problem(f"{self.kind}, as the model was trained on", str(kind), remedy, image_title(entry.row)))
        return str(self.extractor.shortfall(entry) or "")

    def objection_to_cohort(self, rows: pd.DataFrame) -> tuple[str, str] | None:
        can_read = self.extractor.recipe or all(map(is_bag, rows["file"]))
        return None if can_read else (f"a cohort of {self.kind}", "slides")

    def inspectors(self) -> dict[str, Callable[[Inputs[Floats]], pd.DataFrame]]:
        return {"embeddings": self._embeddings, "attention": self._attention}

    def contents(self) -> list[Holding]:
        learnt = (
            "The weights of classifiers that were trained on the slides' features, with those features' means and "
            "spreads, and the directions in which the training hospitals differ. They hold no image or tile."
        )
        held = [Holding(learnt, False), *self._of_folds]
        if self.extractor.recipe:
            held.append(Holding("A pretrained image encoder, which this study did not train.", False))
        for title in sorted({own.title for own in self.ensemble.networks if own.may_keep_cases}):
            what = f"The aggregator {title} does not say what its weights hold, so they may hold patients' features."
            held.append(Holding(what, True))
        return held

    def _embeddings(self, inputs: Inputs[Floats]) -> pd.DataFrame:
        vectors = [self.ensemble.embed(self._bag(entries)).ravel() for entries in inputs.by_case.values()]
        return pd.DataFrame(vectors, pd.Index(list(inputs.by_case), name="case_id"))

    def _attention(self, inputs: Inputs[Floats]) -> pd.DataFrame:
        slides, columns = (
            [],
            [f"{kind}_{name}" for kind in ("attention", "evidence") for name in self.bundle.card.classes],
        )
        for case, entries in inputs.by_case.items():
            for entry, explained in zip(entries, explain_slides(self.ensemble, self.extractor, entries), strict=True):
                weights = np.vstack([explained.attention, explained.evidence])
                mpp = stated_mpp(entry.row) or read_header(bag_of(entry)).attributes.get("slide_mpp")
                tiles = (sample := self.extractor.sample(entry)).tiles(mpp)
                x, y, side = (*tiles.corners.T, tiles.side) if tiles else (None, None, None)
                about = {"case_id": case, "image": image_title(entry.row), "tile": sample.numbers()}
                places = pd.DataFrame(about | {"x": x, "y": y, "side": side})
                places = places.astype(dict.fromkeys(("x", "y", "side"), "Int64"))
                slides.append(places.join(pd.DataFrame(weights.T, columns=columns)))
        return pd.concat(slides, ignore_index=True)

    def _bag(self, entries: list[Entry]) -> Floats:
        return joined_features(list(map(self.extractor.sample, entries)))
