"""The report's comparison of the image alone, the covariates alone and both."""

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mastos.core.covariates import CovariateModel
from mastos.report import wording
from mastos.report.figures import COLOURS, GREY, svg
from mastos.report.pages import render_page, short
from mastos.stats.intervals import Estimate
from mastos.validation.parts import Parts


def covariate_section(model: CovariateModel, classes: tuple[str, ...], compared: list[Parts]) -> str:
    """Return the report's section on a model's covariates, as HTML."""
    deciding = _deciding(compared)
    return render_page(
        "covariates.html",
        model=model,
        classes=classes,
        compared=compared,
        title_of=_title,
        findings=[_image_finding(deciding), _covariate_finding(deciding)] if deciding else [],
        image_helps=bool(deciding and deciding.image_adds.low > 0),
        picture=_gains(compared),
        effects=_effects(model),
        say=wording,
    )


def covariate_cautions(compared: list[Parts]) -> list[str]:
    """Return what belongs beside the verdict: that the image is not shown to help, or that the covariates do harm."""
    if not (parts := _deciding(compared)):
        return []
    cautions = [] if parts.image_adds.low > 0 else [_image_finding(parts)]
    return [*cautions, _covariate_finding(parts)] if parts.covariates_add.high < 0 else cautions


def _deciding(compared: list[Parts]) -> Parts | None:
    """Return the figures of all held-out cases or, if they have none, the out-of-fold ones."""
    return next((parts for parts in compared if parts.site is None and not math.isnan(parts.both.value)), None)


def _image_finding(parts: Parts) -> str:
    gain, finding = parts.image_adds, "The image is not shown to add anything to the covariates"
    if gain.low > 0:
        finding = "The image adds to the covariates"
    elif gain.high < 0:
        finding = "The image adds nothing: the covariates do better alone"
    return f"{finding}. {_figures(parts, 'it', parts.covariates, gain)}"


def _covariate_finding(parts: Parts) -> str:
    gain, finding = parts.covariates_add, "The covariates are not shown to add anything to the image"
    if gain.low > 0:
        finding = "The covariates add to the image"
    elif gain.high < 0:
        finding = "The covariates add nothing: the image does better alone"
    return f"{finding}. {_figures(parts, 'them', parts.image, gain)}"


def _figures(parts: Parts, part: str, without: Estimate, gain: Estimate) -> str:
    where = "On the held-out cases" if parts.held_out else "Out-of-fold"
    areas = f"{wording.number(parts.both.value)} with {part} and {wording.number(without.value)} without"
    spanned = f"95% interval {wording.interval(gain)}" if wording.interval(gain) else "too few patients for an interval"
    return f"{where}, the AUROC is {areas}: a difference of {gain.value:+z.3f} ({spanned})."


def _title(parts: Parts) -> str:
    return parts.site or ("Held out, all" if parts.held_out else "Development, out-of-fold")


def _effects(model: CovariateModel) -> list[dict[str, Any]]:
    """Return the joined model's odds ratios of each class against the first, for each measurement and category."""
    rows = iter(np.array(model.joined.effects))
    effects = []
    for covariate in model.covariates:
        if known := covariate.measurement:
            steps = {f"for each {known.sd:g} {known.unit} more (one SD)": next(rows)}
        else:
            own = {category: next(rows) for category in covariate.categories}
            usual = max(own, key=covariate.categories.__getitem__)
            steps = {f"{name}, against {usual}": logits - own[usual] for name, logits in own.items() if name != usual}
        effects += [{"name": covariate.name, "step": s, "odds": np.exp(x[1:] - x[0])} for s, x in steps.items()]
    return effects


@svg
def _gains(compared: list[Parts]) -> Figure:
    """Draw what either part adds to the other, with a line for each set of cases."""
    figure = Figure(figsize=(9, 1.0 + 0.26 * len(compared)))
    panels: dict[str, list[Estimate]] = {
        "What the image adds to the covariates": [parts.image_adds for parts in compared],
        "What the covariates add to the image": [parts.covariates_add for parts in compared],
    }
    for axes, (title, gains) in zip(figure.subplots(1, 2, sharex=True, sharey=True), panels.items(), strict=True):
        axes.axvline(0, color="#bbbbbb", linewidth=1)
        for y, (parts, gain) in enumerate(zip(compared, gains, strict=True)):
            colour = COLOURS[0] if parts.held_out else GREY
            axes.plot([gain.low, gain.high], [y, y], color=colour, linewidth=1.6)
            axes.plot(gain.value, y, "o" if parts.site else "D", color=colour, markersize=4.5 if parts.site else 6)
        axes.set(title=title, xlabel="Difference in AUROC, with its 95% interval", ylim=(len(compared) - 0.5, -0.5))
        axes.set_yticks(range(len(compared)), [f"{short(_title(own))}  (n = {own.patients})" for own in compared])
        axes.tick_params(axis="y", length=0)
    return figure
