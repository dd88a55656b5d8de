"""From counted slides to each case's scores."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mastos.cohort.scores import SAMPLED, SAMPLING_ERROR
from mastos.pathology.ki67 import doubts
from mastos.pathology.ki67.counted import PINK, Counted
from mastos.pathology.ki67.nuclei import statistics as ki67
from mastos.pathology.ki67.pages import write_count_page
from mastos.pathology.ki67.settings import SCORE_COLUMNS, ScoreSettings
from mastos.report.scores import rounded
from mastos.stats.intervals import defined
from mastos.study.store import Inputs
from mastos.study.task import Answers

FEWEST_CELLS = 500

_TYPES = {"positive_cells": "Int64", "negative_cells": "Int64"} | dict.fromkeys(
    ("score", "score_low", "score_high", SAMPLED, SAMPLING_ERROR), float
)


def score_cases(inputs: Inputs[Counted], settings: ScoreSettings) -> Answers:
    """Return the scores of every case with a usable slide. One without any cell is refused, unless it is withheld."""
    scores, withheld, flags = {}, {}, {}
    for case in inputs.by_case:
        slides = inputs.results(case)
        scores[case] = score_slides(slides, settings) | doubts.described(slides)
        if reasons := doubts.reasons_to_withhold(slides):
            withheld[case], scores[case]["flags"] = " | ".join(reasons), ""
        else:
            flags[case] = "; ".join(doubts.flags(slides))
    values = pd.DataFrame(list(scores.values()), pd.Index(list(scores), dtype=str), list(SCORE_COLUMNS)).astype(_TYPES)
    empty = values.index[values["score"].isna()].difference(list(withheld))
    refusals = dict.fromkeys(empty, "no cell to count was found, so there is no score")
    return Answers(values, refusals, partial(write_count_page, inputs.table), withheld).flagged(flags)


def score_slides(
    slides: list[Counted], settings: ScoreSettings, spots: list[ki67.HotSpot | None] | None = None
) -> dict[str, Any]:
    """Return one case's cells of the predictions table, from its slides' pooled cells and any known hot `spots`."""
    places = [slide.cells.xy.astype(float) * slide.facts["mpp"] for slide in slides]
    classes = [slide.cells.positive for slide in slides]
    positive = np.concatenate(classes)
    answer: dict[str, Any] = {"positive_cells": positive.sum(), "negative_cells": (~positive).sum()}
    answer["counted"] = min((slide.facts["counted"] for slide in slides), key=len)
    if not len(positive):
        return answer
    pooled = (np.concatenate(places), positive, np.repeat(range(len(slides)), list(map(len, places))))
    whole = ki67.percent_positive(*pooled)
    assert len(slides) == 1 or not any(slide.sample for slide in slides), "A sample is never pooled with other slides."
    if sample := slides[0].sample:
        tallies, hottest, spread = sample.tallies(slides[0].cells), np.nan, np.nan
        error = defined(np.ceil(100 * sample.error(*tallies)) / 100)
        answer |= {SAMPLED: round(sample.share, 4), SAMPLING_ERROR: error}
    else:
        hottest = ki67.hottest(list(zip(places, classes, strict=True)), settings.hot_spot_cells, spots)
        squares = [ki67.local_scores(xy, own) for xy, own in zip(places, classes, strict=True)]
        spread = ki67.heterogeneity(*map(np.concatenate, zip(*((s.scores, s.cells) for s in squares), strict=True)))

    lacks_hot_spot = settings.readers_scored == "hot_spot" and np.isnan(hottest)
    scored_by = "global" if lacks_hot_spot else settings.readers_scored
    chosen = ki67.percent_positive(*pooled, by_area=True) if scored_by == "weighted" else whole
    # A maximum has no honest interval by resampling.
    score, low, high = (hottest, np.nan, np.nan) if scored_by == "hot_spot" else (chosen.value, chosen.low, chosen.high)
    flags = {
        f"fewer than {FEWEST_CELLS} cells": len(positive) < FEWEST_CELLS,
        "too few cells for a hot spot, so all were counted": lacks_hot_spot,
        # A review may take cells out of a sample, or move its score towards a cut-off.
        "the sample no longer suffices, so count the slide in full": sample and not sample.suffices(*tallies),
        "part of the slide is damaged": any(slide.facts["damaged"] for slide in slides),
        "the stain looks like H&E": any(slide.facts["stain"].get(PINK, 0) > doubts.MOST_PINK for slide in slides),
    }
    score = rounded(score)
    return answer | {
        "score": score,
        "score_low": round(low, 2),
        "score_high": round(high, 2),
        "scored_by": scored_by,
        "category": ki67.category(score),
        **{f"category_{cut}": "high" if score >= cut else "low" for cut in (14, 20)},
        "global_score": rounded(whole.value),
        "hot_spot_score": rounded(hottest),
        "heterogeneity": round(spread, 1),
        "flags": "; ".join(flag for flag, applies in flags.items() if applies),
    }
