"""The report's section on training: the learning curves, and whether any ended too soon."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from mastos.core.curves import Curve
from mastos.report.figures import COLOURS, svg
from mastos.report.pages import short

_COLOUR_OF = {"training": COLOURS[0], "validation": COLOURS[1]}
_PANELS_A_ROW = 3


class Section(NamedTuple):
    """The picture of the curves, and a sentence for each model that was stopped while it still improved."""

    picture: str
    cautions: list[str]


def section(curves: Sequence[Curve]) -> Section | None:
    """Return what the report shows of these curves, or None if there are none."""
    models: dict[str, list[Curve]] = {}
    for curve in curves:
        if len(curve.steps) and curve.series:
            models.setdefault(curve.model, []).append(curve)
    cautions = [_caution(model, runs) for model, runs in models.items() if any(run.still_improving for run in runs)]
    return Section(_picture(models), cautions) if models else None


def _caution(model: str, runs: list[Curve]) -> str:
    cut = [run for run in runs if run.still_improving]
    where = f" in {len(cut)} of {len(runs)} runs" if len(runs) > 1 else ""
    loss = f"{'training' if cut[0].validation is None else 'validation'} {cut[0].measure}"
    remedy = "Longer training" if cut[0].counts_steps else "A wider range"
    return (
        f"{model}: training stopped while still improving{where}. The {loss} was still falling at the last "
        f"{cut[0].axis}. {remedy} may help, which the out-of-fold figure of an experiment would show."
    )


@svg
def _picture(models: dict[str, list[Curve]]) -> Figure:
    rows = math.ceil(len(models) / _PANELS_A_ROW)
    columns = math.ceil(len(models) / rows)
    figure = Figure(figsize=(max(3.3 * columns, 5), 0.3 + 2.6 * rows))
    for place, (model, runs) in enumerate(models.items(), 1):
        axes, first = figure.add_subplot(rows, columns, place), runs[0]
        for run in runs:
            for cases, losses in run.series.items():
                marker = "." if len(run.steps) == 1 else ""
                axes.plot(run.steps, losses, marker=marker, color=_COLOUR_OF[cases], linewidth=1, alpha=0.65)
            if run.kept is not None:
                nearest = min(range(len(run.steps)), key=[abs(step - run.kept) for step in run.steps].__getitem__)
                axes.plot(run.steps[nearest], [*run.series.values()][-1][nearest], "o", color="black", markersize=3.5)
        if all(run.counts_steps for run in runs):
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        elif all(min(run.steps) > 0 for run in runs):
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
        count = f", {len(runs)} runs" if len(runs) > 1 else ""
        axes.set(title=short(model, 34) + count, xlabel=short(first.axis, 40), ylabel=short(first.measure))
    every = [run for runs in models.values() for run in runs]
    drawn = [cases for cases in _COLOUR_OF if any(cases in run.series for run in every)]
    handles = [Line2D([], [], color=_COLOUR_OF[cases], label=f"On {cases} cases") for cases in drawn]
    if any(run.kept is not None for run in every):
        handles.append(Line2D([], [], color="black", marker="o", markersize=3.5, linestyle="", label="Kept"))
    figure.legend(handles=handles, loc="outside lower center", ncols=3)
    return figure
