"""A case's result in words. The screen, the signed report and the patient's page all show this one account."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from mastos.cohort.settings import IN_A_SET
from mastos.core.covariates import IMAGE_ALONE
from mastos.core.hashing import hash_value
from mastos.report.scores import SCORED_BY, number_in, sample_in, score_in
from mastos.report.wording import LOCAL, joined
from mastos.study.store import FAILED, PARTIAL, WITHHELD

Row = Mapping[str, Any]
_BY_STATUS = {
    WITHHELD: "The model withheld its answer",
    FAILED: "The model gave no answer",
    PARTIAL: "The model could not use every image",
}
_TRAINED_ON = {"file": "The model was trained on this very image.", "site": "The model was trained on this site."}


@dataclass(frozen=True)
class Account:
    """A result, or an empty `headline` if there is none, with the facts behind it by title and what calls for care."""

    headline: str
    qualifier: str = ""
    facts: list[tuple[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def adding(self, facts: Mapping[str, str] | None = None, *warnings: str) -> Self:
        """Return it with those of these facts and warnings that are not empty."""
        more = [(title, text) for title, text in (facts or {}).items() if text]
        return replace(self, facts=[*self.facts, *more], warnings=[*self.warnings, *filter(None, warnings)])


def _sentence(text: str) -> str:
    """Return a flag as a sentence."""
    return text and text[0].upper() + text[1:] + ("" if text.endswith(".") else ".")


def probability(value: float) -> str:
    """Return a probability with two decimals, and never as a certainty."""
    return "over 0.99" if value > 0.99 else "under 0.01" if value < 0.01 else f"{value:.2f}"


def probabilities_in(answer: Row) -> dict[str, float]:
    """Return each class's probability, which a row without an answer lacks."""
    cells = {name.removeprefix("p_"): number_in(answer, name) for name in answer if name.startswith("p_")}
    return {name: value for name, value in cells.items() if value is not None}


def account_of(answer: Row, scores: Row | None = None) -> Account:
    """Return the account of a predictions row. For a scorer, `scores` from a review take the place of the model's."""
    account = _of_a_call(answer) if "predicted" in answer else of_scores(answer if scores is None else scores)
    if not account.headline:
        account = replace(account, qualifier="Withheld" if answer.get("status") == WITHHELD else "No answer")
    flags = [*answer.get("flags", "").split("; "), *(scores or {}).get("flags", "").split("; ")]
    about = {"Left out of the slide": "left_out", "Question": "question", "Model": "model"}
    return account.adding(
        {title: answer.get(column, "") for title, column in about.items()},
        f"{_BY_STATUS[answer['status']]}: {answer['reason'].removesuffix('.')}." if answer.get("reason") else "",
        *map(_sentence, dict.fromkeys(flags)),
        _TRAINED_ON.get(answer.get("trained_on", ""), ""),
        LOCAL if answer.get("model_evidence") == "local" else "",
    )


def _of_a_call(answer: Row) -> Account:
    if not (call := answer["predicted"]):
        return Account("")
    chances = probabilities_in(answer)
    ranked = ", ".join(f"{name} {probability(chances[name])}" for name in sorted(chances, key=lambda n: -chances[n]))
    facts = {"Probabilities": ranked, "Prediction set": answer.get("prediction_set", "").replace(IN_A_SET, " or ")}
    if any(column.startswith(IMAGE_ALONE) for column in answer):
        facts["Covariates"] = "The prediction also rests on clinical covariates, which no picture shows."
    if chances and chances[call] < max(chances.values()):
        facts["The call"] = "It follows the model's validated thresholds, and is not the most probable class."
    return Account(call, f"probability {probability(chances[call])}" if chances else "").adding(facts)


def of_scores(scores: Row) -> Account:
    """Return the account of a score, from as many of a scorer's columns as are known."""
    if not (headline := score_in(scores)):
        return Account("")
    way, facts = scores.get("scored_by", ""), {}
    if (positive := number_in(scores, "positive_cells")) is not None:
        cells = positive + (number_in(scores, "negative_cells") or 0)
        facts["Counted"] = f"{positive:,.0f} positive of {cells:,.0f} cells ({scores['counted']})"
    facts["95% interval"] = _range(scores, "score_low", "score_high")
    for other in ("global", "hot_spot"):
        facts[SCORED_BY[other].capitalize()] = "" if other == way else score_in(scores, f"{other}_score")
    facts["Validated error"] = _range(scores, "error_low", "error_high")
    spanned = scores.get("spans_cutoffs") and joined(scores["spans_cutoffs"].split(IN_A_SET))
    qualifier = ", ".join(filter(None, [scores.get("category"), SCORED_BY.get(way), sample_in(scores) and "sampled"]))
    warning = f"The model's validated error spans the cut-off at {spanned}%." if spanned else ""
    return Account(headline, qualifier).adding(facts, sample_in(scores), warning)


def _range(row: Row, low: str, high: str) -> str:
    start, end = number_in(row, low), number_in(row, high)
    return "" if start is None or end is None else f"{start:.1f} to {end:.1f}%"


def answer_key(answer: Row) -> str:
    """Return a hash of what a screen shows of an answer, so that no other is signed."""
    return hash_value(asdict(account_of(answer)))[:16]


def with_masks(account: Account, decisions: Iterable[str]) -> Account:
    """Return the account of a prediction from masks, given what a review decided about each."""
    decided = set(decisions)
    if account.headline and "rejected" in decided:
        said = f"The model's call, {account.headline}, is from a mask that was rejected, and does not stand."
        return replace(account, headline="", qualifier="Mask rejected").adding({}, said)
    is_outdated = account.headline and "redrawn" in decided
    return account.adding(
        {}, "The prediction is from the masks as they were before this review." if is_outdated else ""
    )


def signed_account(facts: Row, today: Row) -> Account:
    """Return the account that was signed. `today` is the case's answer now.

    Release 0.1.0 stored only the model's ID, and its call or the scores. The same model's answer adds to a call.
    """
    if "account" in facts:
        return Account(**facts["account"])
    if "predicted" not in facts and "before" not in facts:
        return of_scores(facts.get("after", {}))
    stored = {name: facts[name] for name in ("model", "predicted") if name in facts}
    if "after" in facts:
        return account_of(stored, facts["after"]).adding({"Before review": score_in(facts["before"])})
    is_the_same = all(today.get(name) == value for name, value in stored.items())
    return with_masks(account_of(today if is_the_same else stored), facts.get("masks", {}).values())
