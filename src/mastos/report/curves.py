"""The points behind the plots, for the page and for `dvc plots`."""

import numpy as np
import pandas as pd

from mastos.stats.auroc import roc_curve
from mastos.stats.proportions import proportion
from mastos.validation.agreement import readers_mean
from mastos.validation.predictions import Predictions

_MOST_POINTS = 400


def _plotted_classes(rows: Predictions) -> list[int]:
    classes = range(len(rows.names)) if len(rows.names) > 2 else [1]
    return [index for index in classes if 0 < rows.truth[:, index].sum() < len(rows)]


def roc_points(rows: Predictions) -> pd.DataFrame:
    points = []
    for index in _plotted_classes(rows):
        _, false, true = roc_curve(rows.truth[:, index], rows.predicted[:, index])
        kept = np.unique(np.linspace(0, len(false) - 1, _MOST_POINTS).round().astype(int))
        points += [(rows.names[index], x, y) for x, y in [(0.0, 0.0), *zip(false[kept], true[kept], strict=True)]]
    return pd.DataFrame(points, columns=["class", "false_positive_rate", "sensitivity"])


def calibration_points(rows: Predictions) -> pd.DataFrame:
    points = []
    for index in _plotted_classes(rows):
        predicted = rows.predicted[:, index]
        edges = np.quantile(predicted, np.linspace(0, 1, min(max(len(rows) // 30, 2), 8) + 1)[1:-1])
        bins = np.searchsorted(edges, predicted)
        for members in (bins == number for number in np.unique(bins)):
            share = proportion(rows.truth[members, index], rows.patient[members])
            points.append((rows.names[index], predicted[members].mean(), share.value, share.low, share.high))
    return pd.DataFrame(points, columns=["class", "predicted", "observed", "low", "high"])


def agreement_points(rows: Predictions) -> pd.DataFrame:
    return pd.DataFrame({"readers": readers_mean(rows), "model": rows.predicted[:, 0]}).dropna()
