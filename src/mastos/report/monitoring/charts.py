"""The charts of the monitoring page, drawn from the aggregates in monitor.json."""

import math
import textwrap
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from mastos.core.arrays import Floats
from mastos.report.figures import COLOURS, GREY, svg
from mastos.report.monitoring.words import Record
from mastos.report.pages import short

_COLUMNS, _PANEL = 4, (2.7, 1.95)
_BLUE, _ALARM = COLOURS[:2]
_KINDS = {
    "performance": ("Performance", COLOURS[6]),
    "calibration": ("Calibration", COLOURS[3]),
    "input": ("Input", COLOURS[0]),
    "mix": ("Mix of answers", COLOURS[2]),
    "unanswered": ("Failed, withheld, flagged", COLOURS[4]),
}
_MOST_EVIDENCE = 2


def _values(figures: list[Record], name: str) -> Floats:
    return np.array([figure[name] for figure in figures], dtype=float)


def _panels(count: int, folders: int) -> tuple[Figure, list[Any]]:
    rows = math.ceil(count / _COLUMNS)
    figure = Figure(figsize=(_COLUMNS * _PANEL[0], rows * _PANEL[1]))
    panels = [figure.add_subplot(rows, _COLUMNS, number + 1) for number in range(count)]
    for axes in panels:
        _by_folder(axes, folders)
    for axes in panels[-_COLUMNS:]:
        axes.set_xlabel("Folder")
    return figure, panels


def _by_folder(axes: Any, folders: int) -> None:
    axes.set_xlim(0.5, folders + 0.5)
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))


def _name(axes: Any, title: str, has_alarm: bool) -> None:
    style = {"color": _ALARM, "fontweight": "bold"} if has_alarm else {}
    axes.set_title(textwrap.fill(short(title, 64), 32), loc="left", fontsize=9, **style)


def _draw_validation(axes: Any, figure: Record | None) -> None:
    if figure and figure["estimate"] is not None:
        axes.axhline(figure["estimate"], color=GREY, linewidth=1)
        if figure["low"] is not None and figure["high"] is not None:
            axes.axhspan(figure["low"], figure["high"], color=GREY, alpha=0.18, linewidth=0)


def _draw_points(axes: Any, folders: Any, figures: list[Record]) -> None:
    axes.vlines(folders, _values(figures, "low"), _values(figures, "high"), color=_BLUE, linewidth=0.9, alpha=0.45)
    axes.plot(folders, _values(figures, "estimate"), "o-", color=_BLUE, markersize=3, linewidth=0.9)


@svg
def evidence(streams: list[Record]) -> Figure:
    """Draw how near each kind of test has come to its limit after each folder, in one group of sites."""
    figure = Figure(figsize=(_COLUMNS * _PANEL[0], 1.9))
    axes, folders = figure.subplots(), np.arange(len(streams[0]["evidence"])) + 1
    for kind, (label, colour) in _KINDS.items():
        if own := [stream["evidence"] for stream in streams if stream["kind"] == kind]:
            most = np.minimum(np.fmax.reduce(np.array(own, dtype=float)), _MOST_EVIDENCE)
            if (tested := np.isfinite(most)).any():
                axes.plot(folders[tested], most[tested], "o-", color=colour, markersize=3, linewidth=1.1, label=label)
    axes.axhline(1, color=_ALARM, linestyle="--", linewidth=1.2, label="The limit")
    _by_folder(axes, len(folders))
    axes.set(ylim=(-0.08, _MOST_EVIDENCE + 0.08), xlabel="Folder")
    axes.set_yticks([0, 1, _MOST_EVIDENCE], ["0", "1", f"≥{_MOST_EVIDENCE}"])
    _name(axes, "Evidence of a change", has_alarm=False)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


@svg
def by_folder(streams: list[Record]) -> Figure:
    """Draw each stream's figure in each folder, over that of the validation, in one group of sites."""
    folders = len(streams[0]["by_folder"])
    figure, panels = _panels(len(streams), folders)
    for axes, stream in zip(panels, streams, strict=True):
        _draw_validation(axes, stream["validation"])
        _draw_points(axes, np.arange(folders) + 1, stream["by_folder"])
        if stream["unit"] == "share":
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        if stream["unit"] == "distance":
            # On a tighter axis, chance would look like a shift.
            axes.set_ylim(-0.05, max(axes.get_ylim()[1], 2))
        if np.isnan(_values(stream["by_folder"], "estimate")).all():
            axes.text(0.5, 0.5, "Too few patients in each folder", transform=axes.transAxes, ha="center", color=GREY)
        if stream["alarm"]:
            axes.axvline(stream["alarm"], color=_ALARM, linestyle="--", linewidth=1.2)
        _name(axes, stream["title"], bool(stream["alarm"]))
    return figure


@svg
def checks(results: list[Record], folders: int) -> Figure:
    """Draw each of the policy's checks on all results up to a folder, with its bar and its figure in validation."""
    figure, panels = _panels(len(results), folders)
    for axes, check in zip(panels, results, strict=True):
        _draw_validation(axes, check["validation"])
        _draw_points(axes, _values(check["over_time"], "folder"), check["over_time"])
        for bar in (check["at_least"], check["at_most"]):
            if bar is not None:
                axes.axhline(bar, color=_ALARM, linewidth=1.4)
        _name(axes, check["name"], check["alarm"])
    return figure
