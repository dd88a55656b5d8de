"""The separate pieces of tissue on a slide, and whether one of them looks like a control."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from mastos.core.arrays import Bools, Floats, Ints
from mastos.pathology.ki67.nuclei.cells import Cells
from mastos.pathology.slides.artefacts import BLUR, FOLD
from mastos.pathology.slides.morphology import across
from mastos.pathology.slides.quality import QualityMap

_FEWEST_CELLS = 50
_THINNEST_UM, _APART_UM = 40, 1000
# Cores of one tumour differ too. It takes more to suspect a piece that lies among the others than one apart.
_LEAST_POINTS, _ODDS_APART, _ODDS_AMONG = 15, 4, 12


@dataclass(frozen=True)
class Piece:
    """A piece of tissue, with the mean place of its cells in level-0 pixels."""

    x: float
    y: float
    cells: int
    positive: int

    @property
    def score(self) -> float:
        """Its own Ki67 index."""
        return 100 * self.positive / self.cells


def find_pieces(cells: Cells, quality: QualityMap, mpp: float) -> tuple[list[Piece], bool]:
    """Return the pieces that have enough cells for a score, the largest first, and whether one may be a control.

    A control is a tonsil or a cell line that the laboratory puts beside each section. It gives itself away by an index
    unlike that of the rest.
    """
    section = sections(quality, mpp)
    if len(pieces := _counted(cells, cells.on(numbered(section), quality.downsample))) < 2:
        return pieces, False
    groups = ndimage.maximum_filter(section, across(_APART_UM, mpp * quality.downsample))
    apart = _counted(cells, cells.on(numbered(groups), quality.downsample))
    return pieces, bool((_log_odds_ratios(pieces) > np.log(_ODDS_AMONG)).any()) or bool(
        (np.abs(_log_odds_ratios(apart)) > np.log(_ODDS_APART)).any()
    )


def sections(quality: QualityMap, mpp: float) -> Bools:
    """Return the mask whose separate parts are the pieces of a slide at this scale."""
    section = quality.tissue.copy()
    for name in (FOLD, BLUR):
        section |= quality.left_out.get(name, False)
    # A streak of mounting medium joins nothing.
    return ndimage.grey_opening(section, across(_THINNEST_UM, mpp * quality.downsample))


def numbered(mask: Bools) -> Ints:
    """Return the number of the mask's piece that each pixel lies on or next to, and 0 for one far from any."""
    labels = ndimage.label(mask, np.ones((3, 3)))[0]
    return np.where(labels, labels, ndimage.maximum_filter(labels, 5))


def _counted(cells: Cells, piece: Ints) -> list[Piece]:
    count, positive, x, y = (np.bincount(piece, own) for own in (None, cells.positive, *cells.xy.T))
    numbers = [number for number in np.argsort(-count, kind="stable") if number and count[number] >= _FEWEST_CELLS]
    return [Piece(float(x[n] / count[n]), float(y[n] / count[n]), int(count[n]), int(positive[n])) for n in numbers]


def _log_odds_ratios(pieces: list[Piece]) -> Floats:
    """Return for each piece whose index clearly differs from the others' together how much more positive it is."""
    if len(pieces) < 2:
        return np.zeros(0)
    cells, positive = np.transpose([(piece.cells, piece.positive) for piece in pieces])
    own, others = (positive + 1) / (cells + 2), (positive.sum() - positive + 1) / (cells.sum() - cells + 2)
    chance = np.sqrt(own * (1 - own) / cells + others * (1 - others) / (cells.sum() - cells))
    differs = np.abs(own - others) > np.maximum(_LEAST_POINTS / 100, 4 * chance)
    return (special.logit(own) - special.logit(others))[differs]
