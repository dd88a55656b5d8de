"""The flow of cases from the case table to the analysis, as a table and as a diagram."""

import re
from dataclasses import asdict, dataclass

import pandas as pd
from matplotlib.figure import Figure

from mastos.report.figures import GREY, picture
from mastos.report.pages import short
from mastos.report.paper.exhibits import Plot, Table
from mastos.report.paper.facts import FEWEST_TO_NAME, Facts
from mastos.report.wording import counted
from mastos.validation.predictions import Predictions

OTHER_REASONS = "other reasons"
_TABLE, _LEFT_OUT, _INCLUDED, _ANALYSED = "in the case table", "left out", "included", "analysed"
_MOST_REASONS_DRAWN = 8
_LINE_INCHES = 0.17


@dataclass(frozen=True)
class Step:
    """One box or line of the flow. What the study does not count at this step is None."""

    split: str
    step: str
    detail: str = ""
    rows: int | None = None
    cases: int | None = None
    patients: int | None = None


def exclusions(facts: Facts) -> dict[str, int]:
    """Return the rows that were left out for each reason, the most first.

    A reason is free text, so it is named only if Mastos gave it, or if enough cases share it.
    """
    excluded, ids = facts.excluded, facts.excluded["case_id"].unique()
    given_by_mastos = re.compile(rf"no ({re.escape(facts.card.question.label)}|label|subtype)|grade [123]")
    counts = {}
    for reason, rows in excluded.groupby("exclude_reason"):
        is_common = rows["case_id"].nunique() >= FEWEST_TO_NAME and set(ids).isdisjoint(re.split(r"[\s,;:()]", reason))
        if is_common or given_by_mastos.fullmatch(reason):
            counts[reason] = len(rows)
    counts = dict(sorted(counts.items(), key=lambda entry: -entry[1]))
    if rest := len(excluded) - sum(counts.values()):
        counts[OTHER_REASONS] = counts.get(OTHER_REASONS, 0) + rest
    return counts


def _steps_of(split: str, rows: Predictions) -> list[Step]:
    def step(name: str, own: Predictions, detail: str = "") -> Step:
        return Step(split, name, detail, cases=len(own), patients=own.patients)

    analysed = rows.scored.rated
    lost = {"answer withheld": rows.withheld, "input could not be used": rows.failed & ~rows.withheld}
    steps = [step(_INCLUDED, rows), *(step(_LEFT_OUT, rows.take(own), why) for why, own in lost.items())]
    if not rows.classifies:
        unrated = ~rows.scored.frame.index.isin(analysed.frame.index)
        return [*steps, step(_LEFT_OUT, rows.scored.take(unrated), "no reader's score"), step(_ANALYSED, analysed)]
    by_class = [
        step(_ANALYSED, analysed.take(own), name) for name, own in zip(rows.names, analysed.truth.T, strict=True)
    ]
    return [*steps, step(_ANALYSED, analysed), *by_class]


def _steps(facts: Facts) -> list[Step]:
    steps = [Step("", _TABLE, rows=facts.rows)]
    steps += [Step("", _LEFT_OUT, reason, rows=count) for reason, count in exclusions(facts).items()]
    return steps + [step for split, rows in facts.cohorts.items() for step in _steps_of(split, rows)]


def table(facts: Facts) -> Table:
    """Return the flow for a CSV file. The document shows it as the diagram."""
    values = pd.DataFrame(map(asdict, _steps(facts))).astype(dict.fromkeys(("rows", "cases", "patients"), "Int64"))
    return Table("flow", "The flow of cases.", values, (), ())


def diagram(facts: Facts) -> Plot:
    """Return the flow as a diagram."""
    caption = "The flow of cases. A case may have several rows, such as its slides or views."
    if OTHER_REASONS in exclusions(facts):
        caption += f" A reason that under {FEWEST_TO_NAME} cases share is not named, as it may point to a person."
    return Plot("flow", caption, _draw(_steps(facts)))


@picture
def _draw(steps: list[Step]) -> Figure:
    def among(split: str, name: str) -> list[Step]:
        return [step for step in steps if (step.split, step.step) == (split, name)]

    def cases(step: Step) -> str:
        return f"{counted(step.cases or 0, 'case')} of {counted(step.patients or 0, 'patient')}"

    excluded = among("", _LEFT_OUT)
    reasons = [f"{step.rows:,}: {short(step.detail, 44)}" for step in excluded[:_MOST_REASONS_DRAWN]]
    if rest := excluded[_MOST_REASONS_DRAWN:]:
        reasons.append(f"{sum(step.rows or 0 for step in rest):,}: further reasons, in flow.csv")
    left_out = [f"{counted(sum(step.rows or 0 for step in excluded), 'row')} left out", *reasons]
    splits = list(dict.fromkeys(step.split for step in steps if step.split))
    # Heights are counted in lines of text, from the top.
    fork = 4.5 + len(left_out)
    last = fork + 7.5 + len(among(splits[0], _LEFT_OUT))
    height = last + len(among(splits[0], _ANALYSED)) + 1.5
    figure = Figure(figsize=(7.6, _LINE_INCHES * height))
    axes = figure.subplots()
    axes.set(xlim=(0, 1), ylim=(height, -0.8))
    axes.set_axis_off()

    def box(x: float, y: float, lines: list[str], beside: bool = False) -> None:
        frame = {"boxstyle": "square,pad=0.5", "facecolor": "white", "edgecolor": GREY, "linewidth": 0.8}
        align = "left" if beside else "center"
        axes.text(x, y, "\n".join(lines), ha=align, va="top", bbox=frame, fontsize=8.5, in_layout=False)

    def line(xs: list[float], ys: list[float]) -> None:
        axes.plot(xs, ys, color=GREY, linewidth=0.8)

    line([0.4, 0.4], [0, fork])
    box(0.4, 0, [f"{counted(steps[0].rows or 0, 'row')} in the case table"])
    line([0.4, 0.45], [3.2, 3.2])
    box(0.45, 2.8, left_out, beside=True)
    for x, split in zip((0.15, 0.65), splits, strict=True):
        line([0.4, x, x], [fork, fork, last])
        box(x, fork + 1.3, [split.capitalize(), cases(among(split, _INCLUDED)[0])])
        line([x, x + 0.04], [fork + 5.2, fork + 5.2])
        lost = [f"{step.cases:,}: {step.detail}" for step in among(split, _LEFT_OUT)]
        box(x + 0.04, fork + 4.8, ["Cases left out", *lost], beside=True)
        total, *classes = among(split, _ANALYSED)
        box(x, last, ["Analysed", cases(total), *(f"{short(step.detail)}: {step.cases:,}" for step in classes)])
    return figure
