"""Why the joined network answered as it did: Grad-CAM for each view, and the parts of each case's log odds."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from scipy import special

from mastos.cohort.feature_table import PREFIX
from mastos.cohort.tables import as_floats, write_table
from mastos.core.arrays import Floats
from mastos.core.covariates import IMAGE_ALONE
from mastos.core.files import atomic
from mastos.mammography.extraction import crops_of
from mastos.mammography.fusion.member import Evidence
from mastos.mammography.images.mammogram import BURNED_IN
from mastos.mammography.lesions.patch import Patch
from mastos.mammography.lesions.pictures import draw_heat
from mastos.mammography.lesions.surroundings import middle
from mastos.mammography.pages import EXPLANATIONS, grad_cam_name
from mastos.mammography.settings import CropSettings
from mastos.mammography.unusual import FLAGS
from mastos.report.pages import write_page
from mastos.study.store import WITHHELD

_PAGE = "mastos.mammography:explanations.html"
_MAIN_FEATURES = 5
# In log odds. Weaker maps stay faint, and are not stretched into a finding.
_FULL_HEAT = 2.0


@dataclass(frozen=True)
class Explainer:
    """It draws the explanations of one network's answers."""

    classes: tuple[str, ...]
    names: list[str]
    crop: CropSettings

    def write(
        self, views: pd.DataFrame, evidence: Evidence | None, folder: Path, predictions: pd.DataFrame
    ) -> list[str]:
        """Explain each answer, list the cases that are withheld, and return the files. No views have no evidence."""
        calls = predictions.set_index("case_id")["predicted"].dropna()
        cases = self._explain(views, evidence, folder, calls) if evidence else []
        synthetic = bool((predictions["synthetic"] == "true").any())
        about = ("case_id", "predicted", "against")
        parts = [{name: case[name] for name in about} | part for case in cases for part in case["parts"]]
        table = pd.DataFrame(parts, columns=[*about, "part", "value", "log_odds"])
        write_table(folder / "contributions.csv", table.assign(synthetic=str(synthetic).lower()))
        facts = {"synthetic": synthetic, "has_covariates": predictions.columns.str.startswith(IMAGE_ALONE).any()}
        withheld = predictions[predictions["status"] == WITHHELD].to_dict("records")
        write_page(folder / EXPLANATIONS, _PAGE, cases=cases, withheld=withheld, **facts)
        return [EXPLANATIONS, "contributions.csv", *(name for case in cases for name in case["pictures"])]

    def _explain(self, views: pd.DataFrame, evidence: Evidence, folder: Path, calls: pd.Series) -> list[dict[str, Any]]:
        """Draw each case as the class that it is called, against the next most probable, and return its parts."""
        crops, logits = crops_of(views), evidence.logits
        cases: list[dict[str, Any]] = []
        values = as_floats(views.reindex(columns=[PREFIX + name for name in self.names])).reset_index(drop=True)
        for case_id, rows in views.groupby("case_id").indices.items():
            if case_id not in calls:
                continue
            probabilities = special.softmax(logits[rows].mean(axis=0))
            first = self.classes.index(calls[case_id])
            second = next(other for other in np.argsort(-probabilities, kind="stable") if other != first)
            baseline, image, features, heat = (own[rows, first] - own[rows, second] for own in vars(evidence).values())
            pictures = [grad_cam_name(case_id, key, ".jpg") for key in views["key"].iloc[rows]]
            for row, own, name in zip(rows, heat, pictures, strict=True):
                grey, share = middle(crops[row].astype(np.float32), self.crop.side_px)
                patch = Patch(grey, share >= 0.5, self.crop.pixel_mm)
                shown = patch.blanked() if BURNED_IN in views[FLAGS].iloc[row] else patch
                self._draw(folder / name, shown, own / max(own.max(), _FULL_HEAT))
            cases.append(
                {"case_id": case_id, "predicted": self.classes[first], "against": self.classes[second]}
                | {"probability": probabilities[first], "pictures": pictures}
                | {"parts": self._parts(baseline.mean(), image.mean(), features.mean(axis=0), values.iloc[rows].mean())}
            )
        return cases

    def _draw(self, path: Path, patch: Patch, heat: Floats) -> None:
        """Write the picture, and beside it the bare map, which `mastos view` lays over the mammogram."""
        with atomic(path) as temporary:
            draw_heat(patch, heat).save(temporary, quality=90)
        (notes := PngInfo()).add_text("side_mm", str(self.crop.side_px * self.crop.pixel_mm))
        with atomic(path.with_suffix(".png")) as temporary:
            Image.fromarray((255 * heat.clip(0, 1)).astype(np.uint8)).save(temporary, pnginfo=notes)

    def _parts(self, baseline: float, image: float, features: Any, values: pd.Series) -> list[dict[str, Any]]:
        main = [index for index in np.argsort(-np.abs(features), kind="stable")[:_MAIN_FEATURES] if features[index]]
        parts = [
            ("the image (CNN)", np.nan, image),
            *((self.names[index], values.iloc[index], features[index]) for index in main),
            ("the other features", np.nan, np.delete(features, main).sum()),
            ("baseline", np.nan, baseline),
        ]
        return [{"part": part, "value": value, "log_odds": round(float(odds), 5)} for part, value, odds in parts]
