"""How well found cells and regions match the marked ones."""

from collections import Counter
from typing import Any

import numpy as np
import shapely

from mastos.pathology.ki67.counted import Counted
from mastos.pathology.ki67.nuclei.annotations import Annotations
from mastos.pathology.ki67.nuclei.cells import UNCERTAIN_UM, Kind
from mastos.pathology.slides.region import rasterise
from mastos.stats.detection import matched, near, overlap_score
from mastos.stats.intervals import defined

_CLASSES = {"positive": Kind.POSITIVE, "negative": Kind.NEGATIVE}

Tally = Counter[str]


def tally(found: Counted, marks: Annotations, match_um: float) -> Tally:
    """Count the right, found and marked cells and tumour. A find on an uncertain cell is neither right nor wrong."""
    counts, mpp = Tally(), found.facts["mpp"]
    if marks.cells.judged.any() or not len(marks.cells.unjudged):
        cells = found.cells[shapely.intersects_xy(marks.counted, found.cells.xy)]
        doubtful = near(cells.xy, marks.cells.unjudged.xy, UNCERTAIN_UM / mpp)
        for name, kind in _CLASSES.items():
            of_kind, truth = cells.kind == kind, marks.cells.xy[marks.cells.kind == kind]
            right = matched(cells.xy[of_kind], truth, match_um / mpp)
            counts[f"{name} right"] = right.sum()
            counts[f"{name} found"] = (right | ~doubtful[of_kind]).sum()
            counts[f"{name} marked"] = len(truth)
    if found.tumour is not None and not marks.outlined.is_empty:
        downsample = found.facts["downsample"]
        known, tumour = (rasterise(area, found.tumour.shape, downsample) for area in (marks.outlined, marks.tumour))
        for name, mask in {"right": found.tumour & tumour, "found": found.tumour, "marked": tumour}.items():
            counts[f"tumour {name}"] = (mask & known).sum() * (downsample * mpp) ** 2
    return +counts  # Without the counts that are 0.


def summary(tallies: list[Tally]) -> dict[str, Any]:
    """Return F1 and Dice pooled over the images, and the score's mean error over those with marked tumour cells."""
    total = sum(tallies, Tally())

    def score(counts: Tally, which: str) -> float:
        cells = counts[f"positive {which}"] + counts[f"negative {which}"]
        return 100 * counts[f"positive {which}"] / cells if cells else np.nan

    errors = np.array([score(counts, "found") - score(counts, "marked") for counts in tallies])
    errors = errors[np.isfinite(errors)]
    overlaps = {
        title: defined(overlap_score(*(total[f"{name} {part}"] for part in ("right", "found", "marked"))))
        for title, name in (("f1_positive", "positive"), ("f1_negative", "negative"), ("tumour_dice", "tumour"))
    }
    return overlaps | {
        "images": len(tallies),
        "marked_cells": int(total["positive marked"] + total["negative marked"]),
        "scored_images": len(errors),
        "score_error": defined(np.abs(errors).mean()) if len(errors) else None,
        "score_bias": defined(errors.mean()) if len(errors) else None,
    }
