"""A verdict in words, shared by the page, the terminal and Markdown."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mastos.validation.checks import POOLED
from mastos.validation.predictions import EMPTY
from mastos.validation.results import Result
from mastos.validation.safeguards import COUNTS
from mastos.validation.subgroups import MOST_COVARIATES, Gap, Subgroup
from mastos.validation.verdict import Verdict

HEADLINES = {
    "pass": "The evidence supports this model.",
    "fail": "The evidence speaks against this model.",
    "insufficient": "The evidence is not enough to decide.",
}
_PASS_WITH_GAPS = "The evidence supports this model overall, but it {} worse in some groups of patients."
ALL_CLEAR = "Every judged figure clears its bar with its whole 95% interval."
_JUDGED_CALLS = {
    "predicted column": 'The calls that are judged are those in the table\'s column "predicted".',
    "most probable class": 'The table has no calls under "predicted", so the most probable class is judged.',
}
_NO_CHECK_OF_CALLS = "The policy has no check of the model's calls, so the verdict says nothing about them."
_UNJUDGED_CALLS = {
    "predicted column": f'{_NO_CHECK_OF_CALLS} The report shows those in the table\'s column "predicted".',
    "most probable class": f"{_NO_CHECK_OF_CALLS} The report takes the most probable class for the call.",
}
SYNTHETIC = "Synthetic data: this shows that the machinery works, and says nothing about accuracy."
SYNTHETIC_STAMP = "Synthetic data"
LOCAL = "Local evidence: the held-out patients come from a site that the model was trained on."
_SHARES = ("coverage", "class_coverage")
# Where one of these holds the verdict back, it is the cause of the other reasons, or makes them beside the point.
_FIRST_TO_KNOW = ("leakage", "independent_readers", "evidence", "coverage", "class_coverage")
_NO_FIGURE = ("evidence", "unjudged", "independent_readers")
_MOST_NAMED = 12
_FEWEST_TO_CAUTION = 15
_POINTS = ("bias", "limits_of_agreement")
FEWEST_A_SIDE = 5
RARER_SIDE = (
    "The rarer side counts the patients with a class or those without it, whichever are fewer. "
    f"A figure in grey rests on under {FEWEST_A_SIDE} of them, and says little."
)
MEANINGS = {
    "auroc": "The chance that a case of the class is ranked above another case. Guessing gives 0.5.",
    "auroc_drop": "The out-of-fold AUROC less the held-out one.",
    "balanced_accuracy": "The mean of the classes' sensitivities.",
    "sensitivity": "The share of a class's cases that the model calls so.",
    "net_benefit": "True positives less false ones, weighed by the odds of the risk, as a share of all cases.",
    "calibration_in_the_large": "The mean predicted probability less the observed share. 0 is ideal.",
    "overconfidence": "The probability of the likeliest class, less how often it is true. 0 is ideal.",
    "calibration_slope": "1 is ideal. Under 1, the probabilities are too extreme.",
    "brier": "The mean squared error of the probabilities. 0 is ideal.",
    "set_coverage": "The share of cases whose prediction set holds their true class.",
    "icc": "Absolute agreement of the model's scores with the reference. 1 is ideal.",
    "bias": "The model's score less the reference, in points.",
    "limits_of_agreement": "The limits hold 95% of the differences from the reference, in points.",
    "kappa": "Agreement beyond chance on the categories between the cut-offs.",
    "agreement": "The share of cases that are on the reference's side of the cut-off.",
    "coverage": "The share of cases that got an answer.",
}
"""What the less obvious figures mean, by their check."""


def number(value: float | None, check: str = "") -> str:
    """Return a figure with the digits that suit its check, or a dash for none."""
    if value is None or math.isnan(value):
        return "–"
    if check in _SHARES:
        return f"{value:.1%}"
    return f"{value:z.{0 if check in COUNTS else 1 if check in _POINTS else 3}f}"


def p_value(value: float | None) -> str:
    """Return a p value with three decimals, or a dash for none."""
    return "–" if value is None else "<0.001" if value < 0.001 else f"{value:.3f}"


def interval(figure: Any, check: str = "") -> str:
    """Return the interval of a `Result`, an `Estimate` or a dictionary with their keys, or nothing if it has none."""
    low, high = (figure["low"], figure["high"]) if isinstance(figure, dict) else (figure.low, figure.high)
    if low is None or high is None or math.isnan(low + high):
        return ""
    return f"{number(low, check)} to {number(high, check)}"


def with_interval(figure: Mapping[str, Any]) -> str:
    """Return a figure's estimate, with its interval in brackets if it has one."""
    estimate, spanned = number(figure["estimate"], figure["check"]), interval(dict(figure), figure["check"])
    return f"{estimate} ({spanned})" if spanned else estimate


def bar(result: Result) -> str:
    """Return what a result had to reach."""
    low, high = (None if limit is None else f"{limit:.4g}" for limit in (result.at_least, result.at_most))
    if result.check in _SHARES:
        low = f"{100 * (result.at_least or 0):.4g}%"
    return (
        f"between {low} and {high}" if low and high else f"at least {low}" if low else f"at most {high}" if high else ""
    )


def name(result: Result) -> str:
    """Return a result's check, with its class or reader."""
    return f"{result.title} ({result.subject})" if result.subject else result.title


def title(figure: Mapping[str, Any]) -> str:
    """Return what a figure beside the verdict measures, with its class or reader."""
    return f"{figure['title']} ({figure['subject']})" if figure["subject"] else figure["title"]


def where(result: Result) -> str:
    """Return a result's group."""
    if result.group == POOLED:
        return "the small sites together" if result.by == "site" else f"the small groups by {result.by} together"
    return f"{result.by} {result.group}" if result.by else result.group


def group_name(group: str) -> str:
    """Return the name of a subgroup, in words if its cells are empty."""
    return "not recorded" if group == EMPTY else group


def listed(names: Iterable[str]) -> str:
    """Return the first few names, and how many more there are."""
    names = list(names)
    rest = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + rest


def joined(names: Sequence[str]) -> str:
    """Return one name or several, as "a, b and c"."""
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]


def counted(count: int, noun: str) -> str:
    """Return a number with its noun, in the plural if need be."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def conclusion(verdict: Verdict) -> str:
    """Return the verdict in one sentence."""
    if verdict.verdict == "pass" and (gaps := verdict.subgroups.gaps):
        return _PASS_WITH_GAPS.format("does" if any(gap.beyond_chance for gap in gaps) else "may do")
    return HEADLINES[verdict.verdict]


def basis(verdict: Verdict) -> list[str]:
    """Return the verdict's first lines: whom it rests on, what was asked, and which calls were judged."""
    question = [f"The question: {verdict.basis.question}."] if verdict.basis.question else []
    return [rests_on(verdict), *question, *on_calls(verdict)]


def on_calls(verdict: Verdict) -> list[str]:
    """Return which calls of a classifier were judged, or that none were."""
    calls = _JUDGED_CALLS if verdict.policy.judges_calls else _UNJUDGED_CALLS
    return [calls[verdict.basis.calls]] if verdict.basis.calls else []


def rests_on(verdict: Verdict) -> str:
    """Return on how many patients the verdict rests, at which sites, and whom it leaves out."""
    on = verdict.basis
    sites = [f"{site} ({count:,})" for site, count in on.sites.items() if count]
    said = f"It rests on {counted(on.patients, 'held-out patient')}"
    said += f" at {counted(len(sites), 'site')}: {listed(sites)}." if sites else "."
    for count, lack in ((on.without_prediction, "a prediction"), (on.without_rating, "an independent rating")):
        if count:
            said += f" It leaves out {counted(count, 'patient')} without {lack}."
    if silent := [site for site, count in on.sites.items() if not count]:
        said += f" It says nothing about {listed(silent)}."
    return said


def shown(results: list[Result]) -> list[Result]:
    """Return the results for a summary, which spares its reader the further checks that found nothing in a group."""
    return [result for result in results if result.required or not result.by or result.status == "fail"]


def worst_first(results: Iterable[Result]) -> list[Result]:
    """Return the failed results, then those that are insufficient, and then the others, each in their own order."""
    return sorted(results, key=lambda result: (result.status != "fail", result.status != "insufficient"))


def headline(verdict: Verdict) -> str:
    """Return the policy's first figure, in words."""
    first = verdict.checks[0]
    said = f"{name(first)} {number(first.estimate, first.check)}" + (f" at {where(first)}" if first.by else "")
    return f"{said} ({interval(first, first.check) or 'no interval'}), {first.patients} patients"


def reason(result: Result) -> str:
    """Return one result as a sentence or two."""
    subject = name(result) + (f" at {where(result)}" if result.by else "")
    spanned = interval(result, result.check)
    if result.estimate is None:
        said = f"{subject}." if result.check in _NO_FIGURE else f"{subject} cannot be judged."
    else:
        said = f"{subject}: {number(result.estimate, result.check)}"
        said += f" (95% interval {spanned}), and the whole interval must be" if spanned else ", and must be"
        said += f" {bar(result)}."
    return " ".join(filter(None, [said, result.note, more_patients(result)]))


def more_patients(result: Result) -> str:
    """Return roughly how many more patients would settle a result, if that is known."""
    if not result.more_patients:
        return ""
    rough = round(result.more_patients, 2 - len(str(result.more_patients)))
    return f"About {rough:,} more patient{'s' if rough > 1 else ''} would likely settle it."


def reasons(verdict: Verdict) -> list[str]:
    """Return what decided the verdict, the worst first."""
    if not verdict.basis.sites:
        return ["No case is held out, so there is nothing to judge. Internal rows never count."]
    if verdict.verdict == "pass":
        return [f"{ALL_CLEAR} The narrowest of each kind follow.", *map(reason, _narrowest_passes(verdict))]
    against = [result for result in verdict.checks if result.status in ("fail", "insufficient")]
    against.sort(key=lambda result: (result.status != "fail", result.check not in _FIRST_TO_KNOW))
    if not verdict.basis.patients:
        against = [result for result in against if result.check in _FIRST_TO_KNOW] or against
    return list(dict.fromkeys(map(reason, against)))


def _narrowest_passes(verdict: Verdict) -> list[Result]:
    """Return the policy's first overall figure, and for each check the one that came nearest to its bar."""
    cleared = [r for r in verdict.checks if r.status == "pass" and r.low is not None and not r.by]

    def margin(result: Result) -> float:
        ends = ((result.low, result.at_least), (result.at_most, result.high))
        return min((upper - lower for upper, lower in ends if upper is not None and lower is not None), default=0)

    narrowest = {result.check: result for result in sorted(cleared, key=margin)[::-1]}
    return [result for result in cleared if result is cleared[0] or result is narrowest[result.check]]


def _gap(gap: Gap) -> str:
    def figure(group: Subgroup) -> str:
        measure = group.measures[gap.check]
        spanned = interval(measure.estimate, gap.check)
        value = number(measure.estimate.value, gap.check)
        return f"{value} ({spanned}) where {group.covariate} is {group_name(group.name)} ({measure.patients} patients)"

    chance = "Chance is an unlikely cause." if gap.beyond_chance else "With groups of this size, it may be chance."
    title = gap.worse.measures[gap.check].title
    compared = f"{title} is {figure(gap.worse)}, and {figure(gap.better)}."
    return f"Caution: a wide gap by {gap.worse.covariate}. {compared} {chance}"


def cautions(verdict: Verdict) -> list[str]:
    """Return what may be wrong with the model, though it does not decide the verdict."""
    said = [_gap(gap) for gap in verdict.subgroups.gaps]
    small = [r for r in verdict.checks if r.status == "not_judged" and r.by and r.check in ("auroc", "icc")]
    poor = [
        f"{where(r)} ({r.title} {number(r.estimate)}, {r.patients} patients)"
        for r in small
        if r.patients >= _FEWEST_TO_CAUTION and r.estimate is not None and r.estimate < (r.at_least or -1)
    ]
    if poor and verdict.verdict == "pass":
        said.append(f"Caution: the estimate misses the bar where patients are too few to be sure: {listed(poor)}.")
    return said


def caveats(verdict: Verdict) -> list[str]:
    """Return what limits the meaning of the verdict."""
    said = [SYNTHETIC] if verdict.synthetic else []
    said += [LOCAL] if verdict.evidence == "local" else []
    unjudged = [result for result in verdict.checks if result.status == "not_judged" and result.required]
    said += [result.note for result in unjudged if result.check == "independent_readers"]
    said += [f"{name(r)}: {r.note}" for r in unjudged if r.check == "class_coverage"]
    measured = [result for result in unjudged if result.check not in ("independent_readers", *_SHARES)]
    if small := dict.fromkeys(where(r) if r.by else name(r) for r in measured if r.patients):
        said.append(f"Too few patients to be judged alone on some check: {listed(small)}.")
    empty = dict.fromkeys(r.title for r in measured if r.check == "agreement" and not r.by and not r.patients)
    if empty and verdict.basis.patients:
        said.append(f"No held-out case is there to judge: {listed(empty)}.")
    if verdict.subgroups.left_out:
        said.append(
            f"Subgroups are shown for {MOST_COVARIATES} columns, and not for {verdict.subgroups.left_out} more."
        )
    for result in verdict.checks:
        if result.check == "leakage" and result.note and result.status in ("pass", "not_checked"):
            said.append(f"Leakage was not {'fully ' if result.status == 'pass' else ''}checked. {result.note}")
    return said
