"""Reviewing Ki67 counts in `mastos view`: cells are added, flipped and removed, and regions drawn."""

import math
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from flask import Blueprint, request
from shapely.geometry.base import BaseGeometry

from mastos.cohort.tables import read_stored
from mastos.core.errors import bad_input
from mastos.pathology.ki67.counted import CELLS, Counted, read_counted
from mastos.pathology.ki67.deconvolution import Deconvolution
from mastos.pathology.ki67.inputs import core_of
from mastos.pathology.ki67.nuclei import statistics as ki67
from mastos.pathology.ki67.nuclei.annotations import LARGEST_FIELD_MM2, read_annotations
from mastos.pathology.ki67.nuclei.cells import Cells
from mastos.pathology.ki67.nuclei.pictures import draw_cells
from mastos.pathology.ki67.pages import COUNTED
from mastos.pathology.ki67.review.counts import Corrected
from mastos.pathology.ki67.review.qupath import taken_out, write_checked
from mastos.pathology.ki67.scores import score_slides
from mastos.pathology.ki67.settings import DeconvolutionSettings, ScoreSettings
from mastos.pathology.slides.pictures import Canvas, backdrop
from mastos.pathology.slides.region import read_region
from mastos.pathology.slides.rows import image_title
from mastos.pathology.slides.tiles import downsample_to
from mastos.pathology.slides.viewer import OpenSlide
from mastos.stats.detection import near
from mastos.study.store import WITHHELD
from mastos.view.edits import AddCell, Area, ChangeCell, Request, Sign
from mastos.view.images import Layer, mask_layer, shape
from mastos.view.journal import Event, Reviewer
from mastos.view.sources import Case, Picture, Source, paired
from mastos.view.viewer import Facts, Layers, Viewer

_CUT_OFFS = (5, 14, 20, 30)
_LARGEST_ADDED_MM, _SAME_NUCLEUS_UM = 2.0, 5.0
_USUAL_GLASS = np.full(3, 240.0)


class Ki67Viewer(Viewer[OpenSlide]):
    """Shows the counted cells, and exports corrected ones as annotations and unaided scores as readers' columns."""

    kind = "ki67"
    corrections = ("add", "positive", "negative", "remove", "exclude", "include", "check", "replace", "undo")
    report_template = "mastos.pathology.ki67:case_report.html"

    def __init__(self, source: Source, reviewer: Reviewer) -> None:
        super().__init__(source, reviewer)
        self.settings = ScoreSettings(**source.settings["score"] or {})
        self.scored_by, self.pinned = self.settings.readers_scored, (CELLS, ".json") if reviewer.aided else ()
        self._state = lru_cache(16)(self._uncorrected)

    def pictures(self, cohort: str, rows: pd.DataFrame) -> list[Picture]:
        store = self.source.output("slides", cohort)
        return [
            Picture(row, image_title(row), store / slide["key"] if slide["status"] == "ok" else None)
            for row, slide in paired(rows, read_stored(store / "slides.csv"), store)
        ]

    def open_image(self, picture: Picture) -> OpenSlide:
        return OpenSlide(self.source.file_of(picture), picture.row)

    def _uncorrected(self, picture: Picture, stored: Path | None) -> Corrected:
        if self.reviewer.aided and stored:
            return Corrected(read_counted(stored.parent, stored.stem))
        facts = {"mpp": self.opened(picture).mpp, "counted": "tumour nuclei", "damaged": 0, "stain": {}}
        return Corrected(Counted(Cells.of(), None, facts))

    @contextmanager
    def _corrected(self, picture: Picture) -> Iterator[Corrected]:
        """Yield a slide's cells, up to date with every tab and with any other server on the same folder."""
        with self.lock:
            state = self._state(picture, self.model_file(picture, ".json"))
            state.follow(self.events(picture.key))
            yield state

    def _countable(self, case: Case) -> list[Picture]:
        return [picture for picture in case.pictures if self.model_file(picture, ".json")]

    def _counted(self, picture: Picture) -> Counted:
        with self._corrected(picture) as state:
            return Counted(state.cells(), state.model.tumour, state.model.facts)

    def _model(self, picture: Picture) -> Counted:
        return self._state(picture, self.model_file(picture, ".json")).model

    def add_routes(self, routes: Blueprint) -> None:
        @routes.get("/cases/<case>/<picture>/cells")
        def cells(case: Case, picture: Picture) -> Facts:
            box = [request.args.get(side, 0.0, type=float) for side in ("left", "top", "right", "bottom")]
            with self._corrected(picture) as state:
                return state.in_view(*box)

    def layers(self) -> Layers:
        return {"regions": self._regions, "tumour": self._tumour, "hot_spot": self._hot_spot}

    def _regions(self, _: Case, picture: Picture) -> Layer:
        with self._corrected(picture) as state:
            return {"shapes": [shape(event.area, style=event.kind) for event in state.areas]}

    def _tumour(self, _: Case, picture: Picture) -> Layer:
        model = self._model(picture)
        return mask_layer(model.tumour, model.facts.get("downsample", 1))

    def _hot_spot(self, case: Case, picture: Picture) -> Layer:
        """Return this slide's circle, and the case's score."""
        size, slides = self.settings.hot_spot_cells, [self._counted(own) for own in self._countable(case)]
        cells, mpp = (shown := self._counted(picture)).cells, shown.facts["mpp"]
        spot = ki67.hot_spot(cells.xy.astype(float) * mpp, cells.positive, size)
        if spot and len(slides) == 1:
            score = max(spot.score, 100 * cells.positive.mean())
        else:
            each = [(own.cells.xy.astype(float) * own.facts["mpp"], own.cells.positive) for own in slides]
            score = ki67.hottest(each, size) if each else np.nan
        circles = [shape(shapely.Point(spot.x / mpp, spot.y / mpp).buffer(spot.radius / mpp))] if spot else []
        return {"shapes": circles, "score": None if np.isnan(score) else float(score)}

    def draw(self, picture: Picture, path: Path, synthetic: bool) -> None:
        if self.model_file(picture, ".json"):
            slide = self.opened(picture).slide
            canvas = Canvas(slide.bounds, slide.mpp, backdrop(slide))
            draw_cells(canvas, self._counted(picture).cells, None, 1)
            canvas.save(path, synthetic)

    def opinion(self, answer: dict[str, str]) -> Facts:
        score = float(answer["score"])
        margin, cut_off = min((abs(score - cut_off), cut_off) for cut_off in _CUT_OFFS)
        said = {"prediction": f"{score:.1f}%", "value": score, "near": f"{margin:.1f} points from {cut_off}%"}
        return said | {"counted": COUNTED.get(answer["counted"]), "margin": margin, "doubt": 1 / (1 + margin)}

    def details(self, case: Case) -> Facts:
        """Add a tally of the cells, which is quick enough for every click, and whether an earlier model found them."""
        tally = dict.fromkeys(("positive", "cells", "model_positive", "model_cells"), 0)
        for picture in self._countable(case):
            with self._corrected(picture) as state:
                tally["positive"] += int((state.counts & state.positive).sum())
                tally["cells"] += int(state.counts.sum())
                tally["model_positive"] += int(state.model.cells.positive.sum())
                tally["model_cells"] += len(state.model.cells)
        positive, negative = (int(float(case.answer[f"{kind}_cells"] or 0)) for kind in ("positive", "negative"))
        differs = (positive, positive + negative) != (tally["model_positive"], tally["model_cells"])
        differs &= case.answer["status"] != WITHHELD
        return super().details(case) | {"tally": tally, "earlier_model": self.reviewer.aided and differs}

    def correct(self, picture: Picture, request: Request) -> tuple[Facts, str]:
        if not self.model_file(picture, ".json"):
            raise bad_input("a slide that was counted", "one that failed", "Mend it, and predict again.")
        edit, size = request.edit, self.opened(picture).size
        if isinstance(edit, AddCell):
            if not (0 <= edit.x < size[0] and 0 <= edit.y < size[1]):
                raise bad_input("a cell on the slide", "one beside it", "Click on the nucleus.")
            return {"cells": [[edit.x, edit.y, edit.positive]]}, ""
        if isinstance(edit, ChangeCell):
            with self._corrected(picture) as state:
                x, y = state.x, state.y
            if edit.cell >= len(x) or math.dist((x[edit.cell], y[edit.cell]), (edit.x, edit.y)) > 0.2:
                raise bad_input("the cell that was on the screen", "another model's", "Load the page again.")
            return {"cell": edit.cell}, ""
        if isinstance(edit, Area):
            facts = {"area": shapely.to_wkt(area := edit.within(size), 2), "size": size}
            if edit.kind == "include" and self.reviewer.aided:
                cells = self._proposed(picture, area)
                return facts | {"cells": cells}, f"Colour deconvolution proposed {len(cells)} more nuclei. Check them."
            return facts, ""
        return super().correct(picture, request)

    def _proposed(self, picture: Picture, area: BaseGeometry) -> list[list[float]]:
        """Return the nuclei in an added region that the model passed over, because it took them for no tumour."""
        slide, detector = self.opened(picture).slide, Deconvolution(DeconvolutionSettings())
        scale = downsample_to(slide, detector.mpp)
        left, top, right, bottom = (value / scale for value in area.bounds)
        if (side := max(right - left, bottom - top) * detector.mpp / 1000) > _LARGEST_ADDED_MM:
            expected = f"a region of at most {_LARGEST_ADDED_MM:g} mm across"
            raise bad_input(expected, f"{side:.1f} mm", "Add it in parts.")
        (x, y), (width, height) = (max(0, int(left) - 32), max(0, int(top) - 32)), slide.size_at(scale)
        size = (min(math.ceil(right) + 32, width) - x, min(math.ceil(bottom) + 32, height) - y)
        with self._corrected(picture) as state:
            glass = np.array(state.model.facts.get("glass", _USUAL_GLASS))
            found = detector(slide.salvage((x, y), size, scale)[0], glass).cells.moved(scale, (x, y))
            # Cells that were removed are known too, and do not come back.
            known = state.cells(state.within(area.buffer(_SAME_NUCLEUS_UM / slide.mpp)))
            kept = shapely.intersects_xy(area, found.xy) & ~near(found.xy, known.xy, _SAME_NUCLEUS_UM / slide.mpp)
            if state.model.tumour is not None:
                kept &= ~found.on(state.model.tumour, state.model.facts["downsample"])
        return _listed(found[kept])

    def sign_off(self, case: Case, sign: Sign) -> Facts:
        facts, pictures = super().sign_off(case, sign), self._countable(case)
        before, after = [self._model(own) for own in pictures], [self._counted(own) for own in pictures]
        if not self.reviewer.aided:
            if sign.score is None:
                raise bad_input("your score, from 0 to 100", "none", "Enter it.")
            return facts | {"after": {"score": sign.score}}
        if unseen := self._unopened(case):
            raise bad_input("every image looked at", f"{unseen[0].name} not opened", "Open it.")
        before_scores = {} if case.answer["status"] == WITHHELD else self._scores(before)
        facts |= {"before": before_scores, "after": self._scores(after)}
        facts["counted"] = {picture.key: self._counted_area(picture) for picture in pictures}
        return facts | {"model_seconds": sum(slide.facts.get("seconds", 0) for slide in before) or None}

    def _scores(self, slides: list[Counted]) -> Facts:
        """Return the defined scores that the predictions table would hold, as plain numbers."""
        scores = score_slides(slides, self.settings) if slides else {}
        return {name: np.asarray(value).item() for name, value in scores.items() if pd.notna(value)}

    def _unopened(self, case: Case) -> list[Picture]:
        """Return the counted images, of a case with several, that no aided reviewer has had on the screen."""
        seen = {event.facts["picture"] for event in self.events(case.key) if event.kind == "opened"}
        return [own for own in self._countable(case) if own.key not in seen] if len(case.pictures) > 1 else []

    def _counted_area(self, picture: Picture) -> Facts:
        opened, region = self.opened(picture), picture.row.get("region")
        image = shapely.box(0, 0, *opened.size)
        area = read_region(Path(region), opened.slide) if region else image
        is_field = image.area * opened.mpp**2 <= LARGEST_FIELD_MM2 * 1e6
        return {"area": shapely.to_wkt(area, 2), "is_field": is_field, "corner": opened.slide.corner}

    def export_image(self, sign: Event, key: str, events: list[Event], out: Path, name: str) -> dict[str, str] | str:
        if not sign.by.aided:
            return {f"reader_{sign.by.handle}": f"{sign.facts['after']['score']:g}"}
        if key not in sign.facts["counted"]:
            return {}
        (state := Corrected(read_counted(self.copies, key))).follow(events)
        if not write_checked(out / f"{name}.geojson", state, sign, key):
            return "a whole slide, without an area marked as checked"
        return {"annotations": f"{name}.geojson"}

    def import_file(self, path: Path, case_id: str | None) -> str:
        """Replace the cells in the areas that a GeoJSON marks fully, and sign the case off with its last image."""
        case, picture = self._named_by(path, case_id)
        slide, tab = self.opened(picture).slide, uuid.uuid4().hex
        marks = read_annotations(slide, path, within=core_of(slide, picture.row), corrects_a_count=True)
        if not (cells := _listed(marks.cells[marks.cells.judged])):
            remedy = "Export all objects, the detections too."
            raise bad_input("cells of class Positive or Negative", "none", remedy, path)
        excluded = taken_out(path, slide, self._model(picture), marks.tumour)
        self.pin(case)
        self.note("", "saw")
        self.note(case.key, "opened", picture=picture.key)
        self.note(picture.key, "replace", tab, area=shapely.to_wkt(marks.counted, 2), cells=cells)
        if not excluded.is_empty:
            self.note(picture.key, "exclude", tab, area=shapely.to_wkt(excluded, 2), imported=True)
        if waiting := self._unopened(case):
            return f"case {case.answer['case_id']!r} waits for {len(waiting)} more of its images"
        facts = self.sign_off(case, Sign(kind="sign", revision=self.revision(case), comment="Corrected in QuPath."))
        self.note(case.key, "sign", tab, **facts | {"seconds": 0})
        before, after = (facts[when].get("score", "no score") for when in ("before", "after"))
        return f"case {facts['case_id']!r} goes from {before} to {after}, and is signed off"

    def _named_by(self, path: Path, case_id: str | None) -> tuple[Case, Picture]:
        """Return a file's slide. It is named after that, as QuPath names it, or after the model's own GeoJSON."""
        cases = [case for case in self.cases.values() if case_id in (None, case.answer["case_id"])]
        found = [(case, picture) for case in cases for picture in self._countable(case)]
        if not (case_id and len(found) == 1):
            found = [(case, picture) for case, picture in found if path.stem in _names(picture)]
        if len(found) != 1:
            remedy = "Name the file after its slide, and give the case with --case if slides share a name."
            raise bad_input("the name of one counted slide", f"that of {len(found)}", remedy, path)
        return found[0]


def _names(picture: Picture) -> set[str]:
    return {Path(picture.row["file"]).name, Path(picture.row["file"]).stem, picture.stem.name if picture.stem else ""}


def _listed(cells: Cells) -> list[list[float]]:
    return np.column_stack([cells.xy, cells.positive]).astype(float).round(1).tolist()
