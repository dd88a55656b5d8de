"""The flags of a case whose answer stands: those of its images, and what sets it apart from the training cases."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from mastos.core.arrays import Floats, Ints
from mastos.core.bundle import Bundle
from mastos.core.files import read_json

CROPPED, FLAGS, WHOLE_BREASTS = "cropped", "flags", "whole_breasts"
ODD_FEATURES = "features unlike the training cases'"
ODD_IMAGE = "no air around the breast, as the training images had: cropped, or no mammogram"
_RANGES = "usual.json"
_MOST_OUTSIDE, _MOST_CROPPED, _LEAST_BACKGROUND = 0.15, 0.05, 0.05


def _is_cropped(views: pd.DataFrame) -> pd.Series:
    return views.reindex(columns=[CROPPED])[CROPPED].eq(True)


def are_whole_breasts(views: pd.DataFrame) -> bool:
    """Return whether these are images, and hardly any of them is cropped."""
    return bool(CROPPED in views and _is_cropped(views).mean() <= _MOST_CROPPED)


def image_flags(views: pd.DataFrame, whole_breasts: bool) -> pd.Series:
    """Return for each case what its images raised, and whether one is cropped though the model knows whole breasts."""
    each = views.reindex(columns=[FLAGS], fill_value="")[FLAGS].fillna("").astype(str)
    each = each.mask(_is_cropped(views) & whole_breasts, each + f"; {ODD_IMAGE}").str.split("; ")
    return each.groupby(views["case_id"]).agg(lambda own: "; ".join(sorted({*own.explode()} - {""}))).astype(str)


@dataclass(frozen=True)
class Ranges:
    """The features' ranges in a bundle of release 0.1.0. Later bundles have the engine's summary in their place."""

    low: Floats
    high: Floats
    whole_breasts: bool
    """Whether it was trained on whole breasts, which shows in their share of dark background."""

    @classmethod
    def read(cls, bundle: Bundle, features: int) -> Self | None:
        """Return the ranges of a bundle with this many features, if it has any."""
        if _RANGES not in bundle.card.files:
            return None
        usual = read_json(bundle.folder / _RANGES)
        low, high = (np.array(usual[end], float).reshape(features) for end in ("low", "high"))
        return cls(low, high, bool(usual["background"] >= _LEAST_BACKGROUND))

    def flags(self, features: pd.DataFrame, used: Ints) -> dict[str, str]:
        """Return the flag of each case that lies outside them. The model reads the columns `used`."""
        outside = (features < self.low) | (features > self.high)
        share = np.fmax(outside.mean(axis=1), outside.iloc[:, used].mean(axis=1))
        return dict.fromkeys(features.index[share > _MOST_OUTSIDE], ODD_FEATURES)
