"""Reviewing H&E slides in `mastos view`: where the model looked, and the blinded review of its top tiles."""

import shlex
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from flask import Blueprint, Response, abort, send_file
from PIL import Image, ImageDraw

from mastos.cohort.files import tissue_hash
from mastos.cohort.tables import read_stored, write_table
from mastos.core.errors import bad_input
from mastos.core.files import read_json
from mastos.core.unversioned import keep_file_out_of_git
from mastos.pathology.slides.pictures import heat_colours
from mastos.pathology.slides.quality import QUALITY, QualityMap
from mastos.pathology.slides.rows import image_title
from mastos.pathology.slides.tissue import find_tissue
from mastos.pathology.slides.viewer import OpenSlide, quality_overlay
from mastos.pathology.subtype.attention import EVIDENCE_COLOURS, shades_of
from mastos.pathology.subtype.bags.files import is_bag
from mastos.pathology.subtype.extraction import BagExtractor
from mastos.pathology.subtype.patch_review.results import ELSEWHERE, FEATURES, IN_TUMOUR, TUMOUR
from mastos.pathology.subtype.patch_review.sheet import FOR_REVIEWER, KEY, current_round, rounds_in
from mastos.report.pages import file_name
from mastos.view.edits import Request
from mastos.view.images import Layer, Overlay, css_colour, mask_shapes, picture_layer, shape
from mastos.view.journal import Reviewer
from mastos.view.sources import Case, Picture, Source
from mastos.view.viewer import Facts, Viewer

_HEAT_PX, _TOP_TILES_PRINTED = 2048, 4


class SubtypeViewer(Viewer[OpenSlide]):
    """Shows tissue, heat maps and top tiles, and exports each reviewer's ratings of the tiles as a sheet."""

    kind = "he"

    def __init__(self, source: Source, reviewer: Reviewer) -> None:
        self._bags: dict[str, Path] = {}
        """The stem of each picture's files in the store of bags."""
        super().__init__(source, reviewer)
        self._tiles = lru_cache(2)(lambda path: read_json(path)["features"])
        self._round = lru_cache(1)(partial(current_round, source.output("attention"), source.reviews))

    def pictures(self, cohort: str, rows: pd.DataFrame) -> list[Picture]:
        store, pictures = self.source.output("attention"), []
        names = read_stored(store / "slides.csv").set_index(["case_id", "file_sha256"])["name"].to_dict()
        bags = self.source.task_output("bags", cohort) if self.source.study else store / "bags"
        listed = read_stored(path).to_dict("records") if (path := bags / BagExtractor.listing).exists() else []
        for row in rows.to_dict("records"):
            name = names.get((row["case_id"], tissue_hash(row)))
            column = "slide_file" if row.get("slide_file") else "file"
            pictures.append(Picture(row, image_title(row, column), store / name if name else None, column))
        if [bag["case_id"] for bag in listed] == rows["case_id"].tolist():
            self._bags |= {picture.key: bags / bag["key"] for picture, bag in zip(pictures, listed, strict=True)}
        return pictures

    def open_image(self, picture: Picture) -> OpenSlide:
        if is_bag(picture.row[picture.column]):
            raise bad_input("a slide", "only its bag", "Name the slide in the `slide_file` column.")
        return OpenSlide(self.source.file_of(picture), picture.row)

    def _of_its_bag(self, picture: Picture, suffix: str) -> Path | None:
        """Return a file that was written when the slide was encoded here. A bag from elsewhere has none."""
        stem = self._bags.get(picture.key)
        return path if stem and (path := Path(f"{stem}{suffix}")).exists() else None

    def _quality(self, picture: Picture) -> QualityMap | None:
        return QualityMap.read(path) if (path := self._of_its_bag(picture, QUALITY)) else None

    @property
    def _classes(self) -> list[str]:
        answer = next((case.answer for case in self.cases.values()), {})
        return [column.removeprefix("p_") for column in answer if column.startswith("p_")]

    def overlays(self) -> dict[str, Overlay]:
        own = {"tissue": Overlay("Tissue", ("#009e73",), self._tissue)}
        of_the_model = {
            "attention": Overlay("Tiles' weight, low to high", _scale("viridis"), partial(self._heat, None)),
            "top_tiles": Overlay("Top tiles", ("#000",), self._top_tiles),
            "quality": quality_overlay(self._quality),
        }
        for number, name in enumerate(self._classes):
            title, heat = f"Against or for {name}", partial(self._heat, name)
            of_the_model[f"class{number}"] = Overlay(title, _scale(EVIDENCE_COLOURS), heat, on=False, greys=True)
        return own | of_the_model if self.reviewer.aided else own

    def _tissue(self, _: Case, picture: Picture) -> Layer:
        quality = self._quality(picture) or QualityMap.of(find_tissue(self.opened(picture).slide))
        return {"shapes": mask_shapes(quality.tissue, quality.downsample)}

    def _heat(self, class_: str | None, _: Case, picture: Picture) -> Layer:
        """Return the tiles in the colours of their evidence for a class, or else of their weight."""
        if not (path := picture.output(".geojson")):
            return {}
        tiles, size, corner = self._tiles(path), self.opened(picture).size, self.opened(picture).slide.corner
        colours = [tile["properties"]["color"] for tile in tiles]
        if class_:
            measured = pd.DataFrame([tile["properties"]["measurements"] for tile in tiles])
            evidence = measured.reindex(columns=[f"Evidence for {name}" for name in self._classes]).to_numpy().T
            if np.isnan(evidence).any():
                raise bad_input("each class's evidence", "results of an earlier Mastos", "Predict again.")
            colours = heat_colours(shades_of(evidence)[self._classes.index(class_)], EVIDENCE_COLOURS).tolist()
        zoom = min(1, _HEAT_PX / max(size))
        image = Image.new("RGBA", (int(np.ceil(size[0] * zoom)), int(np.ceil(size[1] * zoom))))
        rings = ((np.array([tile["geometry"]["coordinates"][0] for tile in tiles]) - corner) * zoom).round()
        starts, pen = rings.min(axis=1), ImageDraw.Draw(image)
        for box, colour in zip(np.hstack([starts, np.maximum(starts, rings.max(axis=1) - 1)]), colours, strict=True):
            pen.rectangle(box.tolist(), (*colour, 140))
        return picture_layer(image, (0, 0, image.width / zoom, image.height / zoom), smooth=False)

    def _top_tiles(self, _: Case, picture: Picture) -> Layer:
        (left, top, *_size), path, shapes = self.opened(picture).slide.bounds, picture.output(".json"), []
        for tile in read_json(path)["top"] if path else []:
            x, y = tile["x"] - left, tile["y"] - top
            shapes.append(shape(shapely.box(x, y, x + tile["side"], y + tile["side"]), label=str(tile["rank"])))
        return {"shapes": shapes}

    def figures(self, case: Case, picture: Picture) -> dict[str, Image.Image]:
        files = {}
        if self.reviewer.aided and (call := case.answer["predicted"]) and picture.stem:
            files = {"The tiles' weight.": picture.output(".jpg")}
            files[f"The evidence against or for {call}."] = picture.output(f".class{self._classes.index(call)}.jpg")
            files |= {f"Top tile {n}.": picture.output(f".top{n}.jpg") for n in range(1, _TOP_TILES_PRINTED + 1)}
        if self.reviewer.aided and (not files or ((quality := self._quality(picture)) and quality.left_out)):
            files["The tissue, its tiles, and what was left out."] = self._of_its_bag(picture, ".qc.jpg")
        figures: dict[str, Image.Image] = {caption: Image.open(path) for caption, path in files.items() if path}
        if figures or self.why_unreadable(picture):
            return figures
        return {"The whole slide.": self.opened(picture).canvas().finished(case.synthetic)}

    def add_routes(self, routes: Blueprint) -> None:
        """Serve the blinded review. The browser gets codes and pictures, and the key stays here."""

        @routes.get("/patches")
        def patches() -> Facts:
            given = self._ratings().get(self.reviewer, {})
            tiles = [{"code": code, "answers": given.get(code)} for code in _codes(self._folder)]
            synthetic = any(case.synthetic for case in self.cases.values())
            return {"tiles": tiles, "synthetic": synthetic, "in_tumour": IN_TUMOUR, "elsewhere": ELSEWHERE}

        @routes.get("/patches/<code>")
        def patch(code: str) -> Response:
            tiles = self._folder / FOR_REVIEWER / "tiles"
            return send_file(tiles / f"{code}.jpg") if code in _codes(self._folder) else abort(404)

    @property
    def _folder(self) -> Path:
        with self.lock:
            return self._round()

    def _ratings(self) -> dict[Reviewer, dict[str, dict[str, bool]]]:
        """Return each reviewer's last answers, by tile. The tiles are blinded, so aided and unaided are alike."""
        given: dict[Reviewer, dict[str, dict[str, bool]]] = {}
        for event in self.journal.find("kind", ["rate"]):
            given.setdefault(Reviewer(event.by.name, self.reviewer.aided), {})[event.subject] = event.facts["answers"]
        return given

    def rate(self, request: Request, answers: dict[str, bool]) -> None:
        asked = {TUMOUR, *(IN_TUMOUR if answers.get(TUMOUR) else ELSEWHERE)}
        # A rating that waited in the browser may be of an earlier run's tile.
        is_known = any(request.subject in _codes(folder) for folder in rounds_in(self.source.reviews))
        if not is_known or set(answers) != asked:
            expected = "a tile of this review, with each of its questions answered"
            raise bad_input(expected, "another", "Load the page again.")
        self.journal.add(request.id, self.reviewer, request.tab, request.subject, "rate", {"answers": answers})

    def export(self, out: Path | None) -> list[str]:
        """Write each reviewer's ratings of each run's tiles as a sheet that `mastos review read` takes."""
        lines, ratings = [], self._ratings()
        for run, review in enumerate(rounds_in(self.source.reviews), 1):
            codes = set(_codes(review))
            for number, (by, given) in enumerate(ratings.items(), 1):
                if tiles := {code: answers for code, answers in given.items() if code in codes}:
                    name = f"{number}-{file_name(by.name)}{f'-run-{run}' if run > 1 else ''}.csv"
                    keep_file_out_of_git(sheet := (out or review) / name)
                    rated = pd.DataFrame(list(tiles.values()), list(tiles), FEATURES)
                    write_table(sheet, rated.map({True: "yes", False: "no"}.get).reset_index(names="tile"))
                    command = shlex.join(["mastos", "review", "read", str(review), "--sheet", str(sheet)])
                    lines.append(f"{by.name} rated {len(tiles)} tiles. Next: {command}")
        return lines or ["No tile has been rated yet."]


def _codes(review: Path) -> list[str]:
    return read_stored(review / KEY)["tile"].tolist()


def _scale(name: str) -> tuple[str, ...]:
    return tuple(map(css_colour, heat_colours(np.linspace(0, 1, 5), name)))
