"""A Ki67 case's result in words, with the model in view or without."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mastos.pathology.ki67 import doubts
from mastos.pathology.ki67.nuclei.statistics import category
from mastos.pathology.ki67.pages import COUNTED
from mastos.pathology.ki67.review.slides import Version
from mastos.pathology.ki67.review.weighted import WeightedCount
from mastos.pathology.ki67.scores import score_slides
from mastos.pathology.ki67.settings import ScoreSettings
from mastos.report.scores import percent, rounded, score_in
from mastos.study.predictions import ERROR_RANGE, SPANS
from mastos.study.store import WITHHELD
from mastos.view.accounts import Account, account_of, of_scores

Scores = dict[str, Any]


def scores_of(slides: list[Version], settings: ScoreSettings) -> Scores:
    """Return the defined scores that the predictions table would hold, as plain numbers."""
    scores = score_slides([own.counted for own in slides], settings, [own.spot for own in slides]) if slides else {}
    return {name: np.asarray(value).item() for name, value in scores.items() if pd.notna(value)}


def is_settled(answer: dict[str, str], before: list[Version], after: list[Version]) -> bool:
    """Return whether the model's score was not withheld, or the corrections have removed every reason why it was."""
    if answer["status"] != WITHHELD:
        return True
    of_the_count = doubts.reasons_to_withhold([own.counted for own in before])
    if not of_the_count or not answer["reason"].endswith(of_the_count[-1]):
        # It was withheld as unfamiliar too, which no correction mends.
        return False
    return not doubts.reasons_to_withhold([own.with_pieces for own in after])


def assisted_account(answer: dict[str, str], before: Scores, after: Scores, is_overruled: bool) -> Account:
    """Return the account of a count under review, whose `after` is empty for as long as it is withheld."""
    counts = [[own.get(f"{kind}_cells") for kind in ("positive", "negative")] for own in (before, after)]
    is_corrected = counts[0] != counts[1] or before.get("score") != after.get("score")
    # The validated error is that of the model's own score.
    error = {} if is_corrected else {column: answer.get(column, "") for column in (*ERROR_RANGE, SPANS)}
    # The flags of the count itself are made anew.
    flags = [flag for flag in answer.get("flags", "").split("; ") if flag not in before.get("flags", "").split("; ")]
    account = account_of(answer | {"flags": "; ".join(flags)}, after | error)
    if answer["status"] == WITHHELD and after:
        settled = "The reviewer overruled that." if is_overruled else "The reviewer's corrections have settled that."
        account = replace(account, warnings=[f"{account.warnings[0]} {settled}", *account.warnings[1:]])
    earlier = {"Before review": score_in(before)} if is_corrected else {}
    return account.adding(earlier, COUNTED.get(after.get("counted", ""), ""))


def unaided_account(count: WeightedCount | None, typed: float | None, way: str) -> tuple[Scores, Account]:
    """Return a reviewer's own score, and its account. A weighted count takes the place of a typed score."""
    if (exact := count.score if count else typed) is None:
        return {}, Account("", "No score yet").adding(count.in_words() if count else {})
    score = rounded(exact)
    scores = {"score": score, "category": category(score), "scored_by": "weighted" if count else way}
    if not count:
        return scores, replace(of_scores(scores), headline=f"{score:g}%")
    return scores, replace(of_scores(scores), headline=percent(exact)).adding(count.in_words(), count.warning)
