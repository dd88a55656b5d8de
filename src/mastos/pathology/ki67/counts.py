"""Counted cells. Each slide is counted once by a model, under a key of its content and that model."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from shapely.geometry.base import BaseGeometry

from mastos.cohort.feature_table import PREFIX
from mastos.core import job
from mastos.core.bundle import reading
from mastos.core.errors import InputError, UnloadableModelError
from mastos.core.files import atomic, read_json
from mastos.core.hashing import hash_file, hash_value
from mastos.core.weights import write_weights
from mastos.pathology.ki67.counted import CELLS, PINK, Counted, read_counted
from mastos.pathology.ki67.deconvolution import Deconvolution
from mastos.pathology.ki67.doubts import could_move_the_score, reasons_to_withhold
from mastos.pathology.ki67.inputs import MARKS
from mastos.pathology.ki67.nuclei.cells import Detector
from mastos.pathology.ki67.nuclei.counting import ALGORITHM_VERSION, Count, count_slide
from mastos.pathology.ki67.nuclei.journal import Journal
from mastos.pathology.ki67.nuclei.pieces import find_pieces
from mastos.pathology.ki67.nuclei.settings import WindowSettings
from mastos.pathology.ki67.pictures import write_evidence
from mastos.pathology.ki67.settings import NETWORK_FILES, Params
from mastos.pathology.slides.quality import QUALITY, QualityMap
from mastos.pathology.slides.region import read_region, region_mask
from mastos.pathology.slides.rows import READERS, READING_VERSION, SlideExtractor, slide_identity, slide_input
from mastos.pathology.slides.slide import Slide
from mastos.pathology.slides.stain import H_DAB, eosin_share, optical_density
from mastos.stats.intervals import defined
from mastos.study.store import Entry, Row

_MARGIN, _IN_FULL = "sampling_margin", "must be counted in full"


@dataclass(frozen=True)
class Counter(SlideExtractor[Counted]):
    """It counts a slide's cells with one detector."""

    identity: Any
    """All of the detector that decides what it finds."""
    load: Callable[[], Detector]
    windows: WindowSettings
    hot_spot_cells: int | None
    """None where no pictures or GeoJSON are wanted."""
    synthetic: bool = False
    version: int = ALGORITHM_VERSION

    libraries = (*READERS, "onnxruntime", "scipy", "shapely", "torch")
    listing = "slides.csv"

    def key(self, row: Row) -> str:
        """Return a name that a slide's sample shares with its full count, which goes on from it."""
        recipe = {"algorithm_version": self.version, "detector": self.identity}
        recipe |= {"windows": self.windows.model_dump(exclude={_MARGIN}), "hot_spot_cells": self.hot_spot_cells}
        return hash_value([READING_VERSION, recipe, slide_identity(row)])[:24]

    def among_others(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Mark what is never sampled: slides that are pooled with others cell by cell, and those with annotations."""
        if not self.windows.sampling_margin:
            return rows
        in_full = rows["case_id"].duplicated(keep=False) | (rows.filter(MARKS).fillna("") != "").any(axis=1)
        # Rows with one key have one result, even if they are of different cases.
        keys = pd.Series(map(self.key, rows.to_dict("records")), rows.index, str)
        return rows.assign(**{_IN_FULL: keys.isin(keys[in_full])})

    def _margin(self, row: Row) -> float | None:
        return None if row.get(_IN_FULL) else self.windows.sampling_margin

    def is_stored(self, row: Row, stem: Path) -> bool:
        if not super().is_stored(row, stem):
            return False
        facts = read_json(Entry(row, stem).file(".json"))
        # A study's results follow from its settings alone. Among those of `predict`, a full count is never given up.
        stands_for_any = self._margin(row) is None or stem.name == self.name(row)
        return facts.get(_MARGIN) == self._margin(row) or (stands_for_any and not facts.get("sampled"))

    def extract(self, row: Row, stem: Path) -> dict[str, Any]:
        try:
            detector = job.loaded(self.identity, self.load)
        except InputError as error:
            # A model that does not load is no fault of the slide.
            raise UnloadableModelError(error) from None
        given, start, entry = slide_input(row), time.perf_counter(), Entry(row, stem)
        with given.open() as slide:
            region, journal = read_region(given.region, slide) if given.region else None, Journal(stem)
            # Each slide has a random start of its own, so that the errors of a cohort's samples do not lean one way.
            seed = int(hash_value(row["file_sha256"]), 16)
            for margin in (self._margin(row), None):
                windows = self.windows.model_copy(update={_MARGIN: margin})
                count = count_slide(slide, detector, windows, region, version=self.version, journal=journal, seed=seed)
                quality = QualityMap.of(count.tissue)
                pieces, has_control = find_pieces(count.cells, quality, slide.mpp) if self.version > 1 else ([], False)
                has_control &= not _singles_out_tumour(region, slide)
                # A sample has too few windows of each piece to give its score.
                pieces = [] if count.sample else pieces
                facts = _facts(count, slide, detector, region)
                facts |= {_MARGIN: self._margin(row), "sampled": bool(count.sample)} if self._margin(row) else {}
                if self.version > 1:
                    facts |= {"pieces": list(map(asdict, pieces)), "has_control": has_control} | _quality(count, region)
                counted = [Counted(count.cells, None, facts)]
                # No score is withheld for what a sample cannot be sure of.
                if not count.sample or not (has_control or could_move_the_score(counted)):
                    break
            slide.note_reader()
            # The files of a smaller count are about to be replaced, and these two mark them as whole.
            for suffix in (".json", CELLS):
                entry.file(suffix).unlink(missing_ok=True)
            if self.hot_spot_cells:
                # The pictures of a score that is withheld must not give one.
                is_withheld = bool(reasons_to_withhold(counted))
                shown = pieces if has_control or not is_withheld else []
                hot_spot_cells = None if is_withheld or count.sample else self.hot_spot_cells
                write_evidence(count, shown, region, hot_spot_cells, stem, given.synthetic or self.synthetic)
                if self.version > 1:
                    quality.write(entry.file(QUALITY))
        arrays = count.cells.arrays | ({} if count.tumour is None else {"tumour": count.tumour})
        with atomic(entry.file(CELLS)) as temporary:
            write_weights(temporary, arrays | (count.sample.arrays if count.sample else {}))
        if count.sample:
            journal.keep()
        else:
            journal.discard()
        return facts | {"seconds": round(time.perf_counter() - start, 2)}

    def read(self, entry: Entry) -> Counted:
        return read_counted(entry.stem.parent, entry.key)

    def describe(self, entry: Entry) -> list[dict[str, Any]]:
        return [{PREFIX + name: value for name, value in entry.facts.get("stain", {}).items()}]


def baseline_counter(params: Params) -> Counter:
    """Return the counter that needs no training, and draws nothing."""
    settings = params.deconvolution
    return Counter(settings.model_dump(), partial(Deconvolution, settings), params.windows, None)


def model_counter(params: Params, folder: Path, synthetic: bool) -> Counter:
    """Return the counter of the chosen model, whose files are in a bundle's folder or in that of a fold."""
    if params.model == "deconvolution":
        return replace(baseline_counter(params), hot_spot_cells=params.score.hot_spot_cells)
    identity = [hash_file(folder / name) for name in NETWORK_FILES[params.model] if (folder / name).exists()]
    load = partial(_read_detector, params.model, folder)
    return Counter(identity, load, params.windows, params.score.hot_spot_cells, synthetic)


def _read_detector(model: str, folder: Path) -> Detector:
    detector: Detector
    with reading(folder):
        if model == "cascade":
            from mastos.pathology.ki67.cascade.files import read_cascade

            detector = read_cascade(folder)
        else:
            from mastos.pathology.ki67.single_pass.files import read_detector

            detector = read_detector(folder)
        # A network that cannot run shows here, and not in the middle of a slide.
        detector(np.full((64, 64, 3), 128, np.uint8))
    return detector


def _singles_out_tumour(region: BaseGeometry | None, slide: Slide) -> bool:
    """Return whether someone has said which tissue is the tumour. A region that only cuts a little out has not."""
    return region is not None and (bool(slide.core) or region.area < 0.9 * slide.bounds.width * slide.bounds.height)


def _facts(count: Count, slide: Slide, detector: Detector, region: BaseGeometry | None) -> dict[str, Any]:
    """Return what a count by any version of the algorithm records."""
    return {
        "mpp": slide.mpp,
        "downsample": count.tissue.overview.downsample,
        "counted": detector.finds if region is None else f"{detector.finds} in the region",
        "glass": count.tissue.lamp.tolist(),
        "damaged": count.damaged,
        "stain": _stain(count),
    }


def _quality(count: Count, region: BaseGeometry | None) -> dict[str, Any]:
    """Return what the checks of a slide measured."""
    tissue = count.tissue
    inside = np.ones_like(tissue.mask) if region is None else region_mask(region, tissue.overview)
    return {
        "staining": {name: defined(round(value, 3)) for name, value in asdict(count.staining).items()},
        "area_mm2": float(((tissue.mask | tissue.marks) & inside).sum() * (tissue.overview.mpp / 1000) ** 2),
        "left_out": count.shares,
        "corner_light": round(tissue.corner_light, 3),
        "cells_left_out": count.left_out,
    }


def _stain(count: Count) -> dict[str, float]:
    """Return what tells one laboratory's slides from another's."""
    tissue = count.tissue
    if not tissue.mask.any():
        return {}
    density = optical_density(tissue.overview.pixels[tissue.mask], tissue.glass)
    amounts = density.mean(axis=0) @ np.linalg.inv(H_DAB).T
    figures = dict(zip(("haematoxylin", "DAB", "colour of neither stain"), amounts.tolist(), strict=True))
    cells = len(count.cells) / (count.sample.share if count.sample else 1)
    figures |= {"glass brightness": float(tissue.lamp.mean()), "nuclei a mm²": cells / tissue.area_mm2}
    figures[PINK] = eosin_share(density)
    figures |= {"counterstain": count.staining.counterstain, "size of nuclei": count.staining.nucleus_um}
    return {name: round(value, 4) for name, value in figures.items() if not np.isnan(value)}
