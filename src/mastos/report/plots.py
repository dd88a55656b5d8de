"""The report's plots, and the points behind them, which also go to `dvc plots`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mastos.report.figures import COLOURS, GREY, picture, svg
from mastos.report.pages import short
from mastos.report.wording import interval, number
from mastos.stats.auroc import auroc_value, roc_curve
from mastos.stats.calibration import net_benefit
from mastos.stats.proportions import proportion
from mastos.validation.agreement import readers_mean
from mastos.validation.predictions import Predictions

Kind = Literal["site", "total", "prediction"]
_MOST_POINTS = 400
_RISK_THRESHOLDS = np.arange(1, 100) / 100


def _present_classes(rows: Predictions) -> list[int]:
    """Return the classes that some cases have, and some do not."""
    return [index for index in range(len(rows.names)) if 0 < rows.truth[:, index].sum() < len(rows)]


def _plotted_classes(rows: Predictions) -> list[int]:
    """Return the classes of a ROC or calibration plot, in which the first of two would only mirror the second."""
    return [index for index in _present_classes(rows) if index or len(rows.names) > 2]


def roc_points(rows: Predictions) -> pd.DataFrame:
    """Return the points of each class's ROC curve."""
    points = []
    for index in _plotted_classes(rows):
        _, false, true = roc_curve(rows.truth[:, index], rows.predicted[:, index])
        kept = np.unique(np.linspace(0, len(false) - 1, _MOST_POINTS).round().astype(int))
        points += [(rows.names[index], x, y) for x, y in [(0.0, 0.0), *zip(false[kept], true[kept], strict=True)]]
    return pd.DataFrame(points, columns=["class", "false_positive_rate", "sensitivity"])


def precision_recall_points(rows: Predictions) -> pd.DataFrame:
    """Return each class's precision and recall at every threshold from high to low, beside its share of the cases."""
    points = []
    for index in _present_classes(rows):
        share = rows.truth[:, index].mean()
        _, false, true = roc_curve(rows.truth[:, index], rows.predicted[:, index])
        precision = true * share / (true * share + false * (1 - share))
        points += [(rows.names[index], x, y, share) for x, y in zip(true, precision, strict=True)]
    return pd.DataFrame(points, columns=["class", "recall", "precision", "share"])


def average_precision(curve: pd.DataFrame) -> float:
    """Return the area under the steps of one class's `precision_recall_points`."""
    return float(np.diff(curve["recall"], prepend=0) @ curve["precision"])


def decision_points(rows: Predictions) -> pd.DataFrame:
    """Return for each class and risk threshold the net benefit of acting on the model's risk, and on every case."""
    points = []
    for index in _present_classes(rows):
        for threshold in _RISK_THRESHOLDS:
            acted_on = rows.predicted[:, index] >= threshold
            model, over_all = net_benefit(rows.truth[:, index], acted_on, threshold, rows.patient)
            points.append((rows.names[index], threshold, model.value, model.value - over_all.value))
    return pd.DataFrame(points, columns=["class", "threshold", "model", "all"])


def calibration_points(rows: Predictions) -> pd.DataFrame:
    """Return each class's observed share in bins of its predicted probability."""
    points = []
    for index in _plotted_classes(rows):
        predicted = rows.predicted[:, index]
        edges = np.quantile(predicted, np.linspace(0, 1, min(max(len(rows) // 30, 2), 8) + 1)[1:-1])
        bins = np.searchsorted(edges, predicted)
        for members in (bins == own for own in np.unique(bins)):
            share = proportion(rows.truth[members, index], rows.patient[members])
            points.append((rows.names[index], predicted[members].mean(), share.value, share.low, share.high))
    return pd.DataFrame(points, columns=["class", "predicted", "observed", "low", "high"])


def agreement_points(rows: Predictions) -> pd.DataFrame:
    """Return each rated case's score beside its readers' mean."""
    return pd.DataFrame({"readers": readers_mean(rows), "model": rows.predicted[:, 0]}).dropna()


_SQUARE = (3.6, 3.5)
_MOST_WITH_SHARES = 4
_LOWEST_INTERVAL_END = 0.4


@dataclass(frozen=True)
class Line:
    """One line of a forest plot. An undefined value is None."""

    label: str
    patients: int | None
    estimate: float | None
    low: float | None
    high: float | None
    bar: float | None = None
    """What the policy asked of this figure."""
    kind: Kind = "site"
    """A total is drawn as a diamond. A prediction interval is a band, whose estimate is not shown."""

    @classmethod
    def of(cls, figure: Mapping[str, Any], label: str, kind: Kind = "site", bar: float | None = None) -> "Line":
        """Return the line of a figure of `validation.context`."""
        patients = None if kind == "prediction" else figure["patients"]
        return cls(label, patients, figure["estimate"], figure["low"], figure["high"], bar, kind)

    @property
    def in_words(self) -> str:
        """The estimate with its interval."""
        spanned = interval(self)
        if self.kind == "prediction" and spanned:
            return spanned
        if self.estimate is None:
            return "cannot be computed"
        return f"{number(self.estimate)} ({spanned or 'no interval'})"


@dataclass(frozen=True)
class Section:
    """The lines of a forest plot that stand under one title."""

    title: str
    lines: Sequence[Line]
    muted: bool = False
    """Whether it is drawn in grey, as figures are that do not count as evidence."""


@picture
def forest(sections: Sequence[Section], measure: str) -> Figure:
    """Draw each section's lines under its title. `measure` names the figure, which is at most 1, such as "AUROC"."""
    sections = [section for section in sections if section.lines]
    rows = sum(len(section.lines) + 1 for section in sections)
    figure = Figure(figsize=(7.6, 0.85 + 0.21 * rows))
    names, axes, values = figure.subplots(1, 3, sharey=True, width_ratios=(3, 2.9, 1.7))
    names.text(0.98, -1, "Patients", ha="right", va="center", color=GREY)
    values.text(0, -1, "Estimate (95% interval)", va="center", color=GREY)
    y, left = 0, _left_end([line for section in sections for line in section.lines])
    for section in sections:
        colour = GREY if section.muted else COLOURS[0]
        # A long title runs on over the plot, whose row is empty.
        names.text(0, y, short(section.title, 90), va="center", fontweight="bold", in_layout=False)
        for line in section.lines:
            y += 1
            style = {"va": "center", "color": "#555c66" if section.muted else "black", "in_layout": False}
            names.text(0.04, y, short(line.label, 32), **style)
            names.text(0.98, y, "" if line.patients is None else f"{line.patients:,}", ha="right", **style)
            values.text(0, y, line.in_words, fontweight="normal" if line.kind == "site" else "bold", **style)
            _draw_line(axes, line, y, colour, left)
        y += 1
    axes.set(ylim=(rows - 0.4, -1.5), xlim=(left, 1), xlabel=measure, yticks=[])
    axes.spines["left"].set_visible(False)
    axes.patch.set_visible(False)
    for margin in (names, values):
        margin.set_axis_off()
    if handles := axes.get_legend_handles_labels()[0]:
        values.legend(
            handles[:1], ["The policy's bar"], loc="upper left", bbox_to_anchor=(0, 0), borderpad=0, handlelength=0.4
        ).set_in_layout(False)
    return figure


def _left_end(lines: list[Line]) -> float:
    """Return where the axis starts. One very wide interval must not squeeze the others, so it may run past that."""
    points = [value for line in lines for value in (line.estimate, line.bar) if value is not None]
    lows = [max(line.low, _LOWEST_INTERVAL_END) for line in lines if line.low is not None]
    return min([0.5, *points, *lows]) - 0.03


def _draw_line(axes: Axes, line: Line, y: int, colour: str, left: float) -> None:
    axes.axhline(y, color="#eceef1", linewidth=0.6, zorder=0)
    if line.low is not None and line.high is not None:
        if line.kind == "prediction":
            axes.barh(y, line.high - line.low, 0.4, left=line.low, color=colour, alpha=0.35, linewidth=0)
        else:
            axes.hlines(y, line.low, line.high, color=colour, linewidth=1.6)
        if line.low < left:
            axes.plot(left, y, "<", color=colour, markersize=5, clip_on=False)
    if line.estimate is not None and line.kind != "prediction":
        marker, size = ("D", 6) if line.kind == "total" else ("o", 4.5)
        axes.plot(line.estimate, y, marker, color=colour, markersize=size, clip_on=False)
    if line.bar is not None:
        axes.plot(line.bar, y, "|", color=COLOURS[1], markersize=11, markeredgewidth=2, label="bar")


def _unit_square(title: str, x: str, y: str, top: float = 1) -> tuple[Figure, Any]:
    figure = Figure(figsize=_SQUARE)
    axes = figure.subplots()
    axes.plot([0, top], [0, top], color=GREY, linewidth=0.8, linestyle=":")
    axes.set(
        title=title, xlabel=x, ylabel=y, xlim=(-top / 50, top * 1.02), ylim=(-top / 50, top * 1.02), aspect="equal"
    )
    return figure, axes


def _by_class(points: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {str(name): curve for name, curve in points.groupby("class", sort=False)}


def _colour(name: str, classes: Sequence[str]) -> str:
    """Return a class's colour, which is the same in every plot. The second of two classes gets the first colour."""
    place = classes.index(name)
    return COLOURS[(1 - place if len(classes) == 2 else place) % len(COLOURS)]


@picture
def roc(rows: Predictions) -> Figure:
    """Draw each class's ROC curve."""
    title = "ROC, each class against the rest" if len(rows.names) > 2 else "ROC"
    figure, axes = _unit_square(title, "1 − specificity", "Sensitivity")
    handles, labels = [], []
    for name, curve in _by_class(roc_points(rows)).items():
        index, colour = rows.names.index(name), _colour(name, rows.names)
        handles += axes.plot(curve["false_positive_rate"], curve["sensitivity"], linewidth=1.4, color=colour)
        labels.append(f"{short(name, 18)}, AUROC {number(auroc_value(rows.truth[:, index], rows.predicted[:, index]))}")
    axes.legend(handles, labels, loc="lower right", fontsize=8, handlelength=1.2)
    return figure


@picture
def precision_recall(rows: Predictions) -> Figure:
    """Draw each class's precision against its recall, above the precision that guessing gives."""
    figure, axes = _unit_square("Precision-recall", "Recall (sensitivity)", "Precision (positive predictive value)")
    axes.lines[0].remove()
    handles, labels = [], []
    for name, curve in _by_class(precision_recall_points(rows)).items():
        recall, precision = np.r_[0, curve["recall"]], np.r_[curve["precision"].iloc[0], curve["precision"]]
        handles += axes.step(recall, precision, where="pre", linewidth=1.4, color=_colour(name, rows.names))
        axes.hlines(curve["share"].iloc[0], 0, 1, color=handles[-1].get_color(), linewidth=0.8, linestyle=":")
        labels.append(f"{short(name, 18)}, AP {number(average_precision(curve))}")
    # No corner of this plot is sure to be free.
    figure.set_figwidth(5.4)
    axes.legend(handles, labels, loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8, handlelength=1.2)
    return figure


@picture
def decision_curves(rows: Predictions) -> Figure:
    """Draw a panel for each class, with the net benefit of acting on the model's risk, on all cases and on none."""
    curves = _by_class(decision_points(rows))
    down = math.ceil(len(curves) / 2)
    figure = Figure(figsize=(2 * _SQUARE[0], 0.4 + 2.6 * down))
    for place, (name, curve) in enumerate(curves.items(), 1):
        axes, risk = figure.add_subplot(down, 2, place), curve["threshold"]
        axes.plot(risk, curve["model"], color=COLOURS[0], linewidth=1.4, label="Acting on the model's risk")
        axes.plot(risk, curve["all"], color=GREY, linewidth=1, linestyle="--", label="Acting on all")
        axes.axhline(0, color="black", linewidth=0.8, label="Acting on none")
        share = rows.truth[:, rows.names.index(name)].mean()
        axes.set(title=f"Acting on {short(name)}", xlabel="Risk threshold", ylabel="Net benefit")
        axes.set(xlim=(0, 1), ylim=(-0.25 * share, 1.1 * share))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


@svg
def even_curves(title: str, x: str, y: str, curves: dict[str, list[float]]) -> Figure:
    """Draw curves whose values lie evenly from 0 to 1 along x."""
    figure, axes = _unit_square(title, x, y)
    axes.lines[0].remove()
    for name, values in curves.items():
        axes.plot(np.linspace(0, 1, len(values)), values, linewidth=1.4, label=name)
    axes.legend(loc="lower center")
    return figure


@picture
def calibration(rows: Predictions) -> Figure:
    """Draw the observed share against the predicted probability."""
    figure, axes = _unit_square("Calibration", "Predicted probability", "Observed share, with 95% interval")
    curves = _by_class(calibration_points(rows))
    handles = []
    for name, curve in curves.items():
        colour = _colour(name, rows.names)
        handles += axes.plot(curve["predicted"], curve["observed"], "o-", markersize=3.5, linewidth=1.2, color=colour)
        axes.vlines(curve["predicted"], curve["low"], curve["high"], color=colour, alpha=0.35)
    axes.legend(handles, map(short, curves), loc="lower right", fontsize=8)
    return figure


@picture
def confusion(rows: Predictions) -> Figure:
    """Draw the confusion matrix of the calls, with each count's share of its true class."""
    counts = rows.truth.T.astype(int) @ np.eye(len(rows.names), dtype=int)[rows.called]
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    figure = Figure(figsize=_SQUARE)
    axes = figure.subplots()
    axes.pcolormesh(*[np.arange(len(counts) + 1) - 0.5] * 2, shares, cmap="Blues", vmin=0, vmax=1)
    for (y, x), count in np.ndenumerate(counts):
        said = f"{count}\n({shares[y, x]:.0%})" if count and len(counts) <= _MOST_WITH_SHARES else str(count)
        axes.text(x, y, said, ha="center", va="center", color="white" if shares[y, x] > 0.55 else "black")
    names = [short(name, 14) for name in rows.names]
    axes.set_xticks(range(len(names)), names)
    if len(names) > 2:
        axes.set_xticklabels(names, rotation=30, ha="right")
    axes.set_yticks(range(len(names)), names)
    title = "Cases, as the model calls them" if rows.states_calls else "Cases, by most probable class"
    axes.set(title=title, xlabel="Predicted", ylabel="True", aspect="equal")
    axes.invert_yaxis()
    return figure


@picture
def scatter(points: pd.DataFrame) -> Figure:
    """Draw the model's scores against the readers' mean."""
    figure, axes = _unit_square("Agreement", "Readers' mean (%)", "Model (%)", top=100)
    axes.scatter(points["readers"], points["model"], s=12, alpha=0.55, linewidths=0, rasterized=len(points) > 2000)
    return figure


@picture
def bland_altman(points: pd.DataFrame, levels: dict[str, float]) -> Figure:
    """Draw the differences from the readers, with a line at each of the `levels`."""
    figure = Figure(figsize=(5.4, _SQUARE[1]))
    axes = figure.subplots()
    axes.axhline(0, color=GREY, linewidth=0.8, linestyle=":")
    difference = points["model"] - points["readers"]
    axes.scatter(points.mean(axis=1), difference, s=12, alpha=0.55, linewidths=0, rasterized=len(points) > 2000)
    for name, level in levels.items():
        axes.axhline(level, color=COLOURS[1], linewidth=1, linestyle="-" if name == "Bias" else "--")
        axes.text(
            1.01,
            level,
            f"{name.removesuffix(' of agreement')} {level:z.1f}",
            transform=axes.get_yaxis_transform(),
            va="center",
        )
    axes.set(title="Bland-Altman", xlabel="Mean of model and readers (%)", ylabel="Model − readers (points)")
    return figure


@svg
def coefficients(name: str, weights: dict[str, float], most: int = 12) -> Figure:
    """Draw the largest of a class's LASSO coefficients."""
    largest = sorted(sorted(weights, key=lambda feature: -abs(weights[feature]))[:most], key=weights.__getitem__)
    figure = Figure(figsize=(5.4, 0.9 + 0.2 * max(len(largest), 1)))
    axes = figure.subplots()
    axes.barh(range(len(largest)), [weights[f] for f in largest], color=[COLOURS[weights[f] < 0] for f in largest])
    axes.set_yticks(range(len(largest)), [short(f.removeprefix("original_"), 42) for f in largest], fontsize=7.5)
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.locator_params(axis="x", nbins=4)
    figure.suptitle(
        f"{short(name)}: {len(weights)} selected" + (f", the {most} largest" if len(weights) > most else "")
    )
    return figure
