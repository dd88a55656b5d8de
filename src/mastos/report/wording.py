"""A verdict in words, shared by the page, the terminal and Markdown."""

from typing import Any

from mastos.validation.results import Result
from mastos.validation.verdict import Verdict

HEADLINES = {
    "pass": "The evidence supports this model.",
    "fail": "The evidence speaks against this model. It cannot be promoted.",
    "insufficient": "The evidence is not enough to decide. The model cannot be promoted yet.",
}
SYNTHETIC = "Synthetic data: this shows that the machinery works, and says nothing about accuracy."
LOCAL = "Local evidence: the held-out patients come from a site that the model was trained on."
_COUNTS = ("min_patients", "class_patients", "rated_patients", "leakage")
_POINTS = ("bias", "limits_of_agreement")
COUNTED = {
    "all nuclei": "This model counts all nuclei, stromal cells and lymphocytes too, unless it is given a tumour region "
    "(--region, or the `region` column).",
    "all nuclei in the region": "This model counts all nuclei in the region, stromal cells and lymphocytes too.",
}


def number(value: float | None, check: str = "") -> str:
    if value is None:
        return "–"
    if check == "coverage":
        return f"{value:.1%}"
    return f"{value:.{0 if check in _COUNTS else 1 if check in _POINTS else 3}f}"


def p_value(value: float | None) -> str:
    return "–" if value is None else "<0.001" if value < 0.001 else f"{value:.3f}"


def interval(figure: Any, check: str = "") -> str:
    """For a `Result`, or a dictionary with its keys."""
    low, high = (figure["low"], figure["high"]) if isinstance(figure, dict) else (figure.low, figure.high)
    return "" if low is None or high is None else f"{number(low, check)} to {number(high, check)}"


def bar(result: Result) -> str:
    low, high = (None if limit is None else f"{limit:.4g}" for limit in (result.at_least, result.at_most))
    if result.check == "coverage":
        low = f"{100 * (result.at_least or 0):.4g}%"
    return (
        f"between {low} and {high}" if low and high else f"at least {low}" if low else f"at most {high}" if high else ""
    )


def name(result: Result) -> str:
    return f"{result.title} ({result.subject})" if result.subject else result.title


def where(result: Result) -> str:
    return f"{result.by} {result.group}" if result.by else result.group


def headline(verdict: Verdict) -> str:
    """The policy's first figure."""
    first = verdict.checks[0]
    said = f"{name(first)} {number(first.estimate, first.check)}" + f" at {where(first)}" * bool(first.by)
    return f"{said} ({interval(first, first.check) or 'no interval'}), {first.patients} patients"


def reason(result: Result) -> str:
    """One result as a sentence or two."""
    subject = name(result) + (f" at {where(result)}" if result.by else "")
    spanned = interval(result, result.check)
    if result.estimate is None:
        said = f"{subject}." if result.check == "evidence" else f"{subject} cannot be judged."
    else:
        said = f"{subject}: {number(result.estimate, result.check)}"
        said += f" (95% interval {spanned}), and the whole interval must be" if spanned else ", and must be"
        said += f" {bar(result)}."
    return " ".join(filter(None, [said, result.note, more_patients(result)]))


def more_patients(result: Result) -> str:
    if not result.more_patients:
        return ""
    rough = round(result.more_patients, 2 - len(str(result.more_patients)))
    return f"About {rough:,} more patient{'s' * (rough > 1)} would likely settle it."


def reasons(verdict: Verdict) -> list[str]:
    """What decided the verdict, the worst first."""
    if not any(result.patients for result in verdict.checks):
        return ["No case is held out, so there is nothing to judge. Internal rows never count."]
    if verdict.verdict != "pass":
        return [reason(r) for status in ("fail", "insufficient") for r in verdict.checks if r.status == status]
    cleared = [r for r in verdict.checks if r.status == "pass" and r.low is not None]
    overall = [reason(result) for result in cleared if not result.by]
    return ["Every judged figure clears its bar with its whole 95% interval.", *overall[:4]]


def caveats(verdict: Verdict) -> list[str]:
    said = [SYNTHETIC] * verdict.synthetic + [LOCAL] * (verdict.evidence == "local")
    if small := dict.fromkeys(where(r) if r.by else str(r.subject) for r in verdict.checks if r.status == "not_judged"):
        listed = ", ".join(list(small)[:8]) + (f" and {len(small) - 8} more" if len(small) > 8 else "")
        said.append(f"Too small to be judged alone on some check: {listed}.")
    for result in verdict.checks:
        if result.check == "leakage" and result.note and result.status in ("pass", "not_checked"):
            said.append(f"Leakage was not {'fully ' * (result.status == 'pass')}checked. {result.note}")
    return said
