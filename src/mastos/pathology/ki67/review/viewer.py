"""Reviewing Ki67 counts in `mastos view`: cells are added, flipped and removed, and regions drawn."""

from collections.abc import Callable
from dataclasses import asdict
from functools import lru_cache, partial
from pathlib import Path
from typing import ClassVar

import pandas as pd
from flask import Blueprint, request
from PIL import Image

from mastos.cohort.tables import read_stored
from mastos.core.errors import bad_input
from mastos.pathology.ki67.counted import CELLS, Counted
from mastos.pathology.ki67.nuclei.cells import Cells
from mastos.pathology.ki67.review import editing, overlays, qupath
from mastos.pathology.ki67.review.accounts import Scores, assisted_account, is_settled, scores_of, unaided_account
from mastos.pathology.ki67.review.answers import answer_of_cells
from mastos.pathology.ki67.review.counts import Corrected
from mastos.pathology.ki67.review.importing import import_file
from mastos.pathology.ki67.review.pictures import figures_of
from mastos.pathology.ki67.review.slides import ReviewedSlide, Version
from mastos.pathology.ki67.review.weighted import CELLS_A_FIELD, Field, WeightedCount
from mastos.pathology.ki67.settings import ScoreSettings
from mastos.pathology.slides.quality import QUALITY
from mastos.pathology.slides.rows import image_title
from mastos.pathology.slides.viewer import OpenSlide, quality_overlay
from mastos.report.scores import percent, score_in
from mastos.report.wording import counted, joined
from mastos.study.store import WITHHELD
from mastos.validation.policy import CLINICAL_CUTOFFS
from mastos.view.accounts import Account
from mastos.view.edits import Correction, Sign
from mastos.view.exporting import Exported
from mastos.view.images import Layer, Overlay
from mastos.view.journal import Event, Reviewer, standing
from mastos.view.sources import Case, Picture, Source, paired
from mastos.view.viewer import Facts, Viewer

_ONLY_AIDED, _ONLY_UNAIDED = ("control", "overrule", "check"), ("shares",)
_EARLIER_MODEL = "These are an earlier model's cells, which this review was begun on."
_EARLIER_SAMPLE = "This review was begun on an earlier sample. To review today's count, predict into another folder."


class Ki67Viewer(Viewer[OpenSlide]):
    """Shows the counted cells, and exports corrected ones as annotations and unaided scores as readers' columns."""

    kind, measure = "ki67", "Ki67"
    corrections: ClassVar = {
        "add": "Cell added",
        "positive": "Cell made positive",
        "negative": "Cell made negative",
        "remove": "Cell removed",
        "exclude": "Region excluded",
        "include": "Region added",
        "control": "Piece excluded as a control",
        "check": "Area checked",
        "replace": "Area corrected in QuPath",
        "overrule": "Withholding overruled",
        "shares": "Shares of the area estimated",
    }

    def __init__(self, source: Source, reviewer: Reviewer) -> None:
        super().__init__(source, reviewer)
        self.settings = ScoreSettings(**source.settings["score"] or {})
        self.scored_by, self.pinned = self.settings.readers_scored, (QUALITY, CELLS, ".json") if reviewer.aided else ()
        self._state = lru_cache(16)(self._uncorrected)
        self._scores = lru_cache(8)(lambda *slides: scores_of(list(slides), self.settings))

    def pictures(self, cohort: str, rows: pd.DataFrame) -> list[Picture]:
        store = self.source.output("slides", cohort)
        return [
            Picture(row, image_title(row), store / slide["key"] if slide["status"] == "ok" else None)
            for row, slide in paired(rows, read_stored(store / "slides.csv"), store)
        ]

    def open_image(self, picture: Picture) -> OpenSlide:
        return OpenSlide(self.source.file_of(picture), picture.row)

    def _stored(self, picture: Picture) -> Path | None:
        """Return the file of the model's count, of which an unaided reviewer gets nothing."""
        return self.model_file(picture, ".json") if self.reviewer.aided else None

    def _uncorrected(self, picture: Picture, stored: Path | None) -> ReviewedSlide:
        size, opened = self.settings.hot_spot_cells, partial(self.opened, picture)
        if stored:
            return ReviewedSlide(Version.read(stored.parent, stored.stem, size), picture.row, opened)
        return ReviewedSlide(Version(Counted(Cells.of(), None, {"mpp": opened().mpp}), None, size), picture.row, opened)

    def _slide(self, picture: Picture) -> ReviewedSlide:
        """Return a slide, up to date with every tab and with any other server on the same folder. Hold the lock."""
        state = self._state(picture, self._stored(picture))
        state.follow(self.events(picture.key))
        return state

    def _slides(self, case: Case) -> dict[Picture, ReviewedSlide]:
        """Return the slides that the model counted, or that an unaided reviewer has worked on. Hold the lock."""
        wanted = [own for own in case.pictures if (self._stored(own) if self.reviewer.aided else self.events(own.key))]
        return {picture: self._slide(picture) for picture in wanted}

    def _standing(self, case: Case, *kinds: str) -> list[Event]:
        return [event for event in standing(self.events(*case.subjects[1:])) if event.kind in kinds]

    def _answer(self, case: Case) -> dict[str, str]:
        return answer_of_cells(case, list(filter(self._stored, case.pictures)), self.copies, self.signs(case))

    def _weighted_count(self, case: Case) -> WeightedCount | None:
        if not ((estimates := self._standing(case, "shares")) and (shares := estimates[-1].facts["shares"])):
            return None
        fields: dict[str, list[Cells]] = {}
        for slide in self._slides(case).values():
            for name, cells in slide.cells_by_field().items():
                fields.setdefault(name, []).append(cells)
        pooled = {name: Cells.joined(own) for name, own in fields.items()}
        return WeightedCount(shares, tuple(Field(n, int(own.positive.sum()), len(own)) for n, own in pooled.items()))

    def add_routes(self, routes: Blueprint) -> None:
        @routes.get("/cases/<case>/<picture>/cells")
        def cells(case: Case, picture: Picture) -> Facts:
            box = [request.args.get(side, 0.0, type=float) for side in ("left", "top", "right", "bottom")]
            with self.lock:
                return self._slide(picture).in_view(*box)

    def about(self, picture: Picture) -> Facts:
        return super().about(picture) | {"apart_um": editing.TWO_CLICKS_UM}

    def overlays(self) -> dict[str, Overlay]:
        def regions(_: Case, picture: Picture) -> Layer:
            with self.lock:
                return overlays.regions(self._slide(picture))

        def of_count(make: Callable[[Version], Layer], _: Case, picture: Picture) -> Layer:
            with self.lock:
                count = self._slide(picture).after
            # This may take seconds, in which edits must not wait.
            return make(count)

        own = {"regions": Overlay("Regions", (overlays.PURPLE,), regions, changes=True)}
        of_the_model = {
            "tumour": Overlay("The model's tumour", (overlays.GREEN,), partial(of_count, overlays.tumour)),
            "hot_spot": Overlay("Hot spot", ("#000",), partial(of_count, overlays.hot_spot), changes=True),
            "quality": quality_overlay(lambda picture: self._state(picture, self._stored(picture)).quality),
            "pieces": Overlay("Each piece's score", ("#fff",), partial(of_count, overlays.pieces), changes=True),
        }
        return own | of_the_model if self.reviewer.aided else own

    def figures(self, case: Case, picture: Picture) -> dict[str, Image.Image]:
        if self.why_unreadable(picture):
            return {}
        with self.lock:
            slide, has_score = self._slide(picture), self.reviewer.aided and "score" in self._assisted(case)[1]
            return figures_of(slide, slide.after.spot if has_score else None, case.synthetic)

    def opinion(self, answer: dict[str, str]) -> Facts:
        score = float(answer["score"])
        margin, cut_off = min((abs(score - cut_off), cut_off) for cut_off in CLINICAL_CUTOFFS)
        said = {"prediction": score_in(answer), "value": score, "near": f"{margin:.1f} points from {cut_off:g}%"}
        return said | {"margin": margin, "doubt": 1 / (1 + margin)}

    def details(self, case: Case) -> Facts:
        """Add a tally of the cells, unless their score is withheld, and any weighted count."""
        slides, count = self._slides(case).values(), self._weighted_count(case)
        positive = sum(int((slide.counts & slide.positive).sum()) for slide in slides)
        cells = sum(int(slide.counts.sum()) for slide in slides)
        tally = {"positive": positive, "cells": cells, "score": percent(100 * positive / cells) if cells else ""}
        is_withheld = self.reviewer.aided and self._answer(case)["status"] == WITHHELD
        weighted = count and {"shares": count.shares, "fields": list(map(asdict, count.fields)), "full": CELLS_A_FIELD}
        return super().details(case) | {"tally": None if is_withheld else tally, "weighted": weighted}

    def _assisted(self, case: Case) -> tuple[Scores, Scores, Account]:
        """Return the scores before and after the review, each empty if it is withheld, and their account."""
        with self.lock:
            answer, slides = self._answer(case), self._slides(case).values()
            before, after = [slide.before for slide in slides], [slide.after for slide in slides]
            is_overruled = bool(self._standing(case, "overrule"))
        earlier = {} if answer["status"] == WITHHELD else self._scores(*before)
        scores = self._scores(*after) if is_overruled or is_settled(answer, before, after) else {}
        account = assisted_account(answer, earlier, scores, is_overruled)
        outdated = _EARLIER_SAMPLE if answer["model"] == case.answer["model"] else _EARLIER_MODEL
        return earlier, scores, account.adding({}, "" if answer is case.answer else outdated)

    def account(self, case: Case) -> Account:
        if self.reviewer.aided:
            return self._assisted(case)[2]
        with self.lock:
            return unaided_account(self._weighted_count(case), None, self.scored_by)[1]

    def advice(self, case: Case) -> list[str]:
        with self.lock:
            slides = self._slides(case).values() if self.reviewer.aided and case.cohort != "external" else ()
            changed = [slide for slide in slides if slide.played]
            areas = [qupath.checked_area(slide, slide.described, slide.quality) for slide in changed]
            lost = sum(slide.corrections_outside(area) for slide, area in zip(changed, areas, strict=True))
        said = f"Outside the checked areas (C), and so not to be trained on: {counted(lost, 'correction')}."
        return [said] if lost else []

    def correct(self, case: Case, picture: Picture, edit: Correction) -> tuple[Facts, str]:
        if edit.kind in (_ONLY_UNAIDED if self.reviewer.aided else _ONLY_AIDED):
            raise bad_input("an edit of this kind of review", edit.kind, "Load the page again.")
        if self.reviewer.aided and not self._stored(picture):
            raise bad_input("a slide that was counted", "one that failed", "Mend it, and predict again.")
        if edit.kind == "overrule" and self._answer(case)["status"] != WITHHELD:
            raise bad_input("a score that is withheld", "one that is not", "There is nothing to overrule.")
        return editing.facts_of(edit, self._slide(picture), self._weighted_count(case), self.reviewer.aided)

    def sign_off(self, case: Case, sign: Sign) -> tuple[Facts, Account]:
        if not self.reviewer.aided:
            return self._sign_unaided(case, sign)
        if self._standing(case, "overrule") and not sign.comment.strip():
            raise bad_input("your reason for overruling the withholding", "no comment", "Write it in the comment.")
        (before, after, account), slides = self._assisted(case), self._slides(case)
        facts = {"before": before, "after": after, "model": self._answer(case)["model"]}
        facts["counted"] = {picture.key: slide.described for picture, slide in slides.items()}
        seconds = sum(slide.model.facts.get("seconds", 0) for slide in slides.values())
        return facts | {"model_seconds": seconds or None}, account

    def _sign_unaided(self, case: Case, sign: Sign) -> tuple[Facts, Account]:
        if all(map(self.why_unreadable, case.pictures)):
            raise bad_input("an image to score", "none that opens", "Mend it, and predict again.")
        if (count := self._weighted_count(case)) and count.missing:
            raise bad_input("a field for each level", f"none for {joined(count.missing)}", "Count it.")
        scores, account = unaided_account(count, sign.score, self.scored_by)
        if not scores:
            raise bad_input("your score, from 0 to 100", "none", "Enter it.")
        return {"after": scores}, account

    def export_image(self, sign: Event, key: str, events: list[Event], out: Path, name: str) -> Exported:
        if not sign.by.aided:
            return Exported({f"reader_{sign.by.handle}": f"{sign.facts['after']['score']:g}"})
        if not (described := sign.facts["counted"].get(key)):
            return Exported(left_out="an image that the model could not count")
        if not sign.facts["after"]:
            return Exported(left_out="signed off with its score still withheld")
        model = Version.read(self.copies, key, self.settings.hot_spot_cells)
        (state := Corrected(model.counted)).follow(events)
        if not (checked := qupath.checked_area(state, described, model.quality)).area:
            whole = "a whole slide, without an area marked as checked"
            return Exported(left_out="excluded altogether" if described["is_field"] else whole)
        corner = described.get("corner") or qupath.corner_of(sign.facts["rows"][key])
        qupath.write_checked(out / f"{name}.geojson", state, checked, corner)
        partly = "the corrections outside its checked areas" if state.corrections_outside(checked) else ""
        return Exported({"annotations": f"{name}.geojson"}, partly)

    def import_file(self, path: Path, case_id: str | None, overwrite: bool) -> str:
        return import_file(self, self._slide, path, case_id, overwrite)
