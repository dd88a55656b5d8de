"""What makes a case's score untrustworthy, and what only deserves a flag, from the facts of its counted slides."""

import math
from collections.abc import Iterator
from typing import Any

from mastos.pathology.ki67.counted import PINK, Counted
from mastos.pathology.ki67.nuclei.pieces import Piece
from mastos.pathology.slides.artefacts import BLUR, FOLD
from mastos.pathology.slides.tissue import in_words
from mastos.report.scores import percent

MOST_PINK = 0.3
_CONTROL = "one may be a control"
_FAINTEST_COUNTERSTAIN, _DIMMEST_CORNERS = 0.16, 0.93
_POSSIBLE_UM, _USUAL_UM = (4.2, 19.0), (4.8, 16.0)
"""The nuclei of a lobular carcinoma may measure 5 µm, and those of a high-grade one 15."""
_MOST_POINTS, _MOST_LEFT_OUT, _FLAGGED_LEFT_OUT = 3, 0.6, 0.1
# Neighbouring cells are alike, so an area of them says about half as much as its number suggests.
_DESIGN_EFFECT = 2


def described(slides: list[Counted]) -> dict[str, str]:
    """Return a case's `left_out` and `piece_scores`."""
    pieces = [[Piece(**piece) for piece in slide.facts.get("pieces", [])] for slide in slides]
    scores = [f"{percent(piece.score)} of {piece.cells} cells" for own in pieces if len(own) > 1 for piece in own]
    # Beside a control, each piece's own score stands. Any other fault spoils those too.
    scores = scores if all(_CONTROL in reason for reason in reasons_to_withhold(slides)) else []
    return {"left_out": in_words(_shares(slides)), "piece_scores": "; ".join(scores)}


def reasons_to_withhold(slides: list[Counted]) -> list[str]:
    """Return why the score of these slides cannot be trusted. A model of release 0.1.0 checks nothing."""
    checked = [slide for slide in slides if "staining" in slide.facts]
    reasons = [reason for slide in checked if len(slide.cells) for reason in _of_a_slide(slide.facts)]
    if checked and could_move_the_score(slides):
        reasons.append(
            f"too much of the tissue had to be left out for the rest to stand for it ({in_words(_shares(slides))}). "
            "Scan it again, or count another field."
        )
    return list(dict.fromkeys(reasons))


def flags(slides: list[Counted]) -> Iterator[str]:
    """Yield what a reader should know of a score that stands."""
    if _hidden_share(slides) > _FLAGGED_LEFT_OUT:
        yield "over a tenth of the tissue was left out"
    sizes = [size for slide in slides if (size := slide.facts.get("staining", {}).get("nucleus_um"))]
    if any(not _USUAL_UM[0] <= size <= _USUAL_UM[1] for size in sizes):
        yield "nuclei of an unusual size, so the scale may be wrong"


def _of_a_slide(facts: dict[str, Any]) -> Iterator[str]:
    counterstain, size = facts["staining"]["counterstain"], facts["staining"]["nucleus_um"]
    if facts["stain"].get(PINK, 0) > MOST_PINK:
        yield "the stain looks like H&E. Give the Ki67 slide."
    elif counterstain is None:
        yield "it shows too little tissue between positive nuclei to judge the counterstain. Give a larger field."
    elif counterstain < _FAINTEST_COUNTERSTAIN:
        yield "the counterstain is too faint to show negative cells. Counterstain the section again."
    if size and not _POSSIBLE_UM[0] <= size <= _POSSIBLE_UM[1]:
        yield f"at {facts['mpp']:.3g} µm/px, its nuclei measure an implausible {size:.1f} µm. Check the scale."
    # A network bears it, but a threshold takes the shade for DAB.
    if facts["counted"].startswith("all nuclei") and facts.get("corner_light", 1) < _DIMMEST_CORNERS:
        yield "its corners are darker than its middle. Take the picture again with shading correction, or crop it."
    if facts["has_control"]:
        scores = ", ".join(percent(Piece(**piece).score) for piece in facts["pieces"])
        yield (
            f"its pieces of tissue score {scores}, so {_CONTROL}. "
            "Outline the tumour, and give it as the region (--region, or the `region` column)."
        )


def _shares(slides: list[Counted]) -> dict[str, float]:
    """Return each artefact's share of all the slides, which weigh by their area."""
    areas = [slide.facts.get("area_mm2", 0) for slide in slides]
    shares: dict[str, float] = {}
    for slide, area in zip(slides, areas, strict=True):
        for name, share in slide.facts.get("left_out", {}).items():
            shares[name] = shares.get(name, 0) + share * area / sum(areas)
    return shares


def _hidden_share(slides: list[Counted]) -> float:
    """Return the share of the cells that artefacts hide. In a fold or a blur, where few show, that of the area."""
    hidden = sum(slide.facts.get("cells_left_out", 0) for slide in slides)
    by_cells, shares = hidden / max(hidden + sum(len(slide.cells) for slide in slides), 1), _shares(slides)
    on_tissue = shares.get(FOLD, 0) + shares.get(BLUR, 0)
    return max(by_cells, on_tissue / max(1 - sum(shares.values()) + on_tissue, 1e-9))


def could_move_the_score(slides: list[Counted]) -> bool:
    """Return whether the hidden cells may well differ from the others by enough to move the score by three points."""
    hidden, cells = _hidden_share(slides), sum(len(slide.cells) for slide in slides)
    if not cells or hidden > _MOST_LEFT_OUT:
        return hidden > 0
    share = (sum(slide.cells.positive.sum() for slide in slides) + 2) / (cells + 4)
    return 200 * math.sqrt(_DESIGN_EFFECT * share * (1 - share) * hidden / cells) > _MOST_POINTS
