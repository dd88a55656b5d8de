"""The report's plots, and the points behind them, which also go to `dvc plots`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mastos.report.figures import COLOURS, GREY, picture, short, svg
from mastos.report.wording import interval, number
from mastos.stats.auroc import roc_curve
from mastos.stats.proportions import proportion
from mastos.validation.agreement import readers_mean
from mastos.validation.predictions import Predictions

_MOST_POINTS = 400


def _plotted_classes(rows: Predictions) -> list[int]:
    classes = range(len(rows.names)) if len(rows.names) > 2 else [1]
    return [index for index in classes if 0 < rows.truth[:, index].sum() < len(rows)]


def roc_points(rows: Predictions) -> pd.DataFrame:
    """Return the points of each class's ROC curve."""
    points = []
    for index in _plotted_classes(rows):
        _, false, true = roc_curve(rows.truth[:, index], rows.predicted[:, index])
        kept = np.unique(np.linspace(0, len(false) - 1, _MOST_POINTS).round().astype(int))
        points += [(rows.names[index], x, y) for x, y in [(0.0, 0.0), *zip(false[kept], true[kept], strict=True)]]
    return pd.DataFrame(points, columns=["class", "false_positive_rate", "sensitivity"])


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
    kind: Literal["site", "total", "prediction"] = "site"
    """A total is drawn as a diamond. A prediction interval is a band, whose estimate is not shown."""

    @classmethod
    def of(
        cls,
        figure: Mapping[str, Any],
        label: str,
        kind: Literal["site", "total", "prediction"] = "site",
        bar: float | None = None,
    ) -> "Line":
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
    y = 0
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
            _draw_line(axes, line, y, colour)
        y += 1
    drawn = [value for own in sections for line in own.lines for value in (line.low, line.estimate, line.bar)]
    lowest = min([0.5, *(value for value in drawn if value is not None)])
    axes.set(ylim=(rows - 0.4, -1.5), xlim=(lowest - 0.03, 1), xlabel=measure, yticks=[])
    axes.spines["left"].set_visible(False)
    axes.patch.set_visible(False)
    for margin in (names, values):
        margin.set_axis_off()
    if handles := axes.get_legend_handles_labels()[0]:
        values.legend(
            handles[:1], ["The policy's bar"], loc="upper left", bbox_to_anchor=(0, 0), borderpad=0, handlelength=0.4
        ).set_in_layout(False)
    return figure


def _draw_line(axes: Axes, line: Line, y: int, colour: str) -> None:
    axes.axhline(y, color="#eceef1", linewidth=0.6, zorder=0)
    if line.low is not None and line.high is not None:
        if line.kind == "prediction":
            axes.barh(y, line.high - line.low, 0.4, left=line.low, color=colour, alpha=0.35, linewidth=0)
        else:
            axes.hlines(y, line.low, line.high, color=colour, linewidth=1.6)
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


@picture
def roc(points: pd.DataFrame) -> Figure:
    """Draw each class's ROC curve."""
    figure, axes = _unit_square("ROC, each class against the rest", "1 − specificity", "Sensitivity")
    curves = dict(iter(points.groupby("class", sort=False)))
    handles = [
        axes.plot(curve["false_positive_rate"], curve["sensitivity"], linewidth=1.4)[0] for curve in curves.values()
    ]
    axes.legend(handles, map(short, curves), loc="lower right")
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
def calibration(points: pd.DataFrame) -> Figure:
    """Draw the observed share against the predicted probability."""
    figure, axes = _unit_square("Calibration", "Predicted probability", "Observed share, with 95% interval")
    curves = dict(iter(points.groupby("class", sort=False)))
    handles = []
    for curve in curves.values():
        handles += axes.plot(curve["predicted"], curve["observed"], "o-", markersize=3.5, linewidth=1.2)
        axes.vlines(curve["predicted"], curve["low"], curve["high"], color=handles[-1].get_color(), alpha=0.35)
    axes.legend(handles, map(short, curves), loc="lower right", fontsize=8)
    return figure


@picture
def confusion(rows: Predictions) -> Figure:
    """Draw the confusion matrix of the calls."""
    counts = rows.truth.T.astype(int) @ np.eye(len(rows.names), dtype=int)[rows.called]
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    figure = Figure(figsize=_SQUARE)
    axes = figure.subplots()
    axes.pcolormesh(*[np.arange(len(counts) + 1) - 0.5] * 2, shares, cmap="Blues", vmin=0, vmax=1)
    for (y, x), count in np.ndenumerate(counts):
        axes.text(x, y, str(count), ha="center", va="center", color="white" if shares[y, x] > 0.55 else "black")
    names = [short(name, 14) for name in rows.names]
    axes.set_xticks(range(len(names)), names, rotation=30, ha="right")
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
