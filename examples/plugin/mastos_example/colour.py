"""A task that classifies photographs by their mean colour."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import mastos

Colour = list[float]


class ColourParams(mastos.ClassifiedCohortSettings):
    cost: float = 1.0


class MeanColour(mastos.Extractor[Colour]):
    def extract(self, row: dict[str, Any], stem: Path) -> dict[str, Any]:
        try:
            with Image.open(row["file"]) as image:
                mean = np.asarray(image.convert("RGB")).mean(axis=(0, 1)) / 32
        except Image.UnidentifiedImageError:
            raise mastos.bad_input("a photograph", "none that can be read", "Save it as PNG.", row["file"]) from None
        return {"features": dict(zip(("red", "green", "blue"), mean.tolist(), strict=True))}

    def read(self, entry: mastos.Entry) -> Colour:
        return list(entry.facts["features"].values())


def colours(inputs: mastos.Inputs[Colour]) -> np.ndarray:
    """Return a row for each usable case: the mean over its photographs."""
    return np.reshape([np.mean(inputs.results(case), axis=0) for case in inputs.by_case], (-1, 3))


class ColourModel(mastos.Model[Colour]):
    extractor = MeanColour()

    def __init__(self, bundle: mastos.Bundle) -> None:
        self.classes, self.stored = bundle.card.classes, json.loads((bundle.folder / "weights.json").read_text())

    def predict(self, inputs: mastos.Inputs[Colour]) -> mastos.Answers:
        from scipy.special import softmax

        logits = colours(inputs) @ np.transpose(self.stored["weights"]) + self.stored["intercepts"]
        # For two classes, scikit-learn keeps the second one's weights alone.
        logits = np.pad(logits, ((0, 0), (len(self.classes) - logits.shape[1], 0)))
        return mastos.Answers.of_classes(softmax(logits, axis=1), inputs.by_case, self.classes)

    def contents(self) -> list[mastos.Holding]:
        return [mastos.Holding("The coefficients of a regression on three colours.", of_single_patients=False)]


class ColourTask(mastos.Task[ColourParams, Colour]):
    params_type = ColourParams
    source = "photographs"

    def extractor(self, workspace: mastos.Workspace[ColourParams], cohort: str) -> MeanColour:
        return MeanColour()

    def fit(self, workspace: mastos.Workspace[ColourParams], inputs: mastos.Inputs[Colour]) -> mastos.Fitted:
        from sklearn.linear_model import LogisticRegression
        from sklearn.model_selection import PredefinedSplit, cross_val_predict

        classes, model = workspace.params.classes, LogisticRegression(C=workspace.params.cost)
        features, labels = colours(inputs), inputs.cases["label"].map(classes.index)
        folds = PredefinedSplit(inputs.cases["fold"].astype(int))
        out_of_fold = cross_val_predict(model, features, labels, cv=folds, method="predict_proba")
        model.fit(features, labels)

        def write_files(folder: Path) -> None:
            stored = {"weights": model.coef_.tolist(), "intercepts": model.intercept_.tolist()}
            (folder / "weights.json").write_text(json.dumps(stored))

        answers = mastos.Answers.of_classes(out_of_fold, inputs.by_case, classes)
        return mastos.Fitted("Logistic regression on the mean colour", write_files, answers)

    def load(self, bundle: mastos.Bundle) -> ColourModel:
        return ColourModel(bundle)
