"""The flags of a case whose answer stands: those of its images, and what sets it apart from the training cases."""

from pathlib import Path

import numpy as np
import pandas as pd

from mastos.core.arrays import Ints
from mastos.core.bundle import Bundle
from mastos.core.files import read_json
from mastos.study.task import Holding

CROPPED, FLAGS, WHOLE_BREASTS = "cropped", "flags", "whole_breasts"
ODD_FEATURES = "features unlike the training cases'"
ODD_IMAGE = "no air around the breast, as the training images had: cropped, or no mammogram"
# Release 8b801ef kept the features' ranges in this file. Later bundles have the engine's summary in its place.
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


def knows_whole_breasts(bundle: Bundle) -> bool:
    """Return whether a bundle was trained on whole breasts. Release 8b801ef noted their share of dark background."""
    if (path := bundle.folder / _RANGES).exists():
        return bool(read_json(path)["background"] >= _LEAST_BACKGROUND)
    return bool(bundle.card.preprocessing.get(WHOLE_BREASTS))


def feature_flags(folder: Path, features: pd.DataFrame, used: Ints) -> dict[str, str]:
    """Return the flag of each case that lies outside a bundle's ranges, if it has any. Its model reads `used`."""
    if not (folder / _RANGES).exists():
        return {}
    usual = read_json(folder / _RANGES)
    outside = (features < np.array(usual["low"])) | (features > np.array(usual["high"]))
    share = np.fmax(outside.mean(axis=1), outside.iloc[:, used].mean(axis=1))
    return dict.fromkeys(features.index[share > _MOST_OUTSIDE], ODD_FEATURES)


def range_contents(bundle: Bundle) -> list[Holding]:
    """Return what a bundle's ranges hold of the training data, if it has any."""
    what = "Each feature's 1st and 99th percentile in training, which can be the values of single patients."
    return [Holding(what, True)] if _RANGES in bundle.card.files else []
