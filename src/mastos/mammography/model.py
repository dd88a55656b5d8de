"""A classifier of lesions by either method: fitting it, and its bundle ready to predict."""

import importlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from mastos.cohort.feature_table import PREFIX, features_for, parse_features
from mastos.cohort.names import key
from mastos.cohort.tables import Table
from mastos.core.authorship import remove_if_written
from mastos.core.bundle import Bundle, reading
from mastos.core.errors import Problem, raise_all
from mastos.core.formats import has_no_scale
from mastos.mammography.extraction import (
    Features,
    LesionExtractor,
    TableExtractor,
    case_features,
    forget_burned_in_text,
    measured,
    readable,
)
from mastos.mammography.inputs import LESION_GUIDE, NUMBERS, read_lesions
from mastos.mammography.lesions.measurement import ALGORITHM_VERSION
from mastos.mammography.pages import EXPLANATIONS
from mastos.mammography.settings import CropSettings, LesionSettings, Params
from mastos.mammography.unusual import WHOLE_BREASTS, Ranges, are_whole_breasts, image_flags
from mastos.mammography.usable import Usable
from mastos.study.store import Inputs
from mastos.study.task import Answers, Columns, Fitted, Holding, Model, require_known_version
from mastos.study.workspace import Workspace

_MOST_MISSING = 0.5


def method_named(name: str) -> Any:
    """Return the module of a method, which has `fit`, `cross_site` and `Classifier`."""
    return importlib.import_module(f"mastos.mammography.{name}_method")


def fit(workspace: Workspace[Params], inputs: Inputs[Features], recipe: dict[str, Any]) -> Fitted:
    """Fit the chosen method on the usable views, and note in its recipe whether they show whole breasts."""
    usable = Usable.of(inputs, workspace.params)
    fitted: Fitted = method_named(workspace.params.method).fit(workspace, usable)
    whole_breasts = are_whole_breasts(views := readable(usable.measured))
    return replace(
        fitted,
        out_of_fold=fitted.out_of_fold.flagged(image_flags(views, whole_breasts).to_dict()),
        preprocessing=recipe | fitted.preprocessing | {"features": usable.names, WHOLE_BREASTS: whole_breasts},
    )


class LesionModel(Model[Features]):
    """A classifier of mammograms, or of a table of their features."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle, recipe, params = bundle, bundle.card.preprocessing, bundle.card.params
        with reading(bundle.folder):
            self.names = TypeAdapter(list[str]).validate_python(recipe["features"])
            self.reads_images = recipe["input"] == "images"
            self.extractor = TableExtractor()
            if self.reads_images:
                version = require_known_version(bundle, recipe["algorithm_version"], ALGORITHM_VERSION)
                crop = CropSettings(**recipe["crop"]) if "crop" in recipe else None
                self.extractor = LesionExtractor(LesionSettings(**recipe["lesion"]), crop, version)
            else:
                # A bundle may name a file beside the user's table, and none elsewhere on the machine.
                named = Path(params["feature_table"])
                self._feature_table = Path(named.name) if named.anchor or ".." in named.parts else named
            self._ranges = Ranges.read(bundle, len(self.names))
            method = method_named("fusion" if params.get("method") == "fusion" else "radiomics")
            self.classifier = method.Classifier(bundle)

    def predict(self, inputs: Inputs[Features]) -> Answers:
        lines, features, used = measured(inputs), self._features(inputs), self.classifier.ensemble.columns
        # Filled in with training medians, a case with few features would get a confident answer about nobody.
        sparse = features.index[features.iloc[:, used].isna().mean(axis=1) > _MOST_MISSING]
        views = readable(lines[~lines["case_id"].isin(sparse)])
        answers = self.classifier.answer(views)

        def draw(folder: Path, predictions: pd.DataFrame) -> list[str]:
            # Those of an earlier model would pass for this one's.
            for earlier in [*folder.glob("*.grad-cam.*"), folder / EXPLANATIONS]:
                remove_if_written(earlier)
            drawn = list(answers.draw(folder, predictions)) if answers.draw else []
            forget_burned_in_text(inputs)
            return drawn

        ranges = self._ranges
        whole_breasts = ranges.whole_breasts if ranges else bool(self.bundle.card.preprocessing.get(WHOLE_BREASTS))
        flagged = answers.flagged(ranges.flags(features, used) if ranges else {})
        flagged = flagged.flagged(image_flags(views, whole_breasts).to_dict())
        refusals = dict.fromkeys(sparse, "over half of the model's features are empty")
        return Answers(flagged.values, refusals, draw)

    def _features(self, inputs: Inputs[Features]) -> pd.DataFrame:
        return case_features(measured(inputs), [PREFIX + name for name in self.names])

    def read_inputs(self, table: Table, problems: list[Problem]) -> pd.DataFrame:
        if self.reads_images:
            raise_all(table.missing_columns(["file"], "This model reads mammograms: name each row's there."))
            inputs = read_lesions(table, problems)
            problems += table.problems(inputs["file"][inputs["file"] == ""], "file", "a path", "Fill it in.")
            return inputs
        # The features are in the table itself or, for a study's case table, in the feature table beside it.
        columns = [key(name) for name in self.names]
        beside = table.path.parent / self._feature_table
        if not set(columns) & set(table.frame) and table.path.is_file() and beside.is_file():
            features = features_for(table, beside, problems, columns)
        else:
            remedy = "This model was trained on a feature table, and needs the same features."
            raise_all(table.missing_columns(columns, remedy)[:5])
            # A row's hash takes its features in the order of their names, so they are spelt as in training.
            spelt = replace(table, headers=dict(zip(columns, self.names, strict=True)))
            features = parse_features(spelt, problems, columns)
        return features.set_axis([*(PREFIX + name for name in self.names), "file_sha256"], axis=1)

    def input_example(self) -> pd.DataFrame:
        if not self.reads_images:
            return pd.DataFrame([{"case_id": "synthetic"} | dict.fromkeys(self.names, 0.5)])
        row = {"case_id": "synthetic", "file": "synthetic.dcm", "mask": "synthetic-mask.png", "lesion_type": "mass"}
        return pd.DataFrame([row | dict.fromkeys(NUMBERS, np.nan)])

    def input_guide(self) -> Columns:
        if self.reads_images:
            return LESION_GUIDE
        return {tuple(self.names): "The lesion's features, measured just as the model's makers measured theirs."}

    def lacks_scale(self, file: str) -> bool:
        return has_no_scale(file)

    def objection_to_cohort(self, rows: pd.DataFrame) -> tuple[str, str] | None:
        if self.reads_images == ("file" in rows):
            return None
        return (
            ("a cohort of images", "a feature table")
            if self.reads_images
            else ("a cohort of a feature table", "images")
        )

    def contents(self) -> list[Holding]:
        ranges = "Each feature's 1st and 99th percentile in training, which can be the values of single patients."
        return [*self.classifier.contents(), *([Holding(ranges, True)] if self._ranges else [])]

    def inspectors(self) -> dict[str, Callable[[Inputs[Features]], pd.DataFrame]]:
        return {"embeddings": lambda inputs: self._features(inputs).set_axis(self.names, axis=1)}
