"""Where a model's answer comes from: each slide's heat maps, the same for QuPath, and its top tiles."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from mastos.cohort.files import tissue_hash
from mastos.cohort.tables import write_table
from mastos.core.arrays import Floats
from mastos.core.bundle import Bundle
from mastos.core.errors import InputError, bad_input
from mastos.core.files import atomic, read_json, write_json
from mastos.core.hashing import hash_value
from mastos.core.progress import progress
from mastos.pathology.slides.outlines import qupath
from mastos.pathology.slides.pictures import BLACK, Canvas, backdrop, heat_colours
from mastos.pathology.slides.rows import READING_VERSION, image_title, slide_input, stated_mpp
from mastos.pathology.slides.slide import Slide
from mastos.pathology.slides.source import Box
from mastos.pathology.slides.tiles import Tiles
from mastos.pathology.subtype.bags.files import is_bag, read_header, read_tiles
from mastos.pathology.subtype.bags.sampling import joined_features
from mastos.pathology.subtype.extraction import BagExtractor, bag_of
from mastos.pathology.subtype.mil.ensemble import BagEnsemble, Explained
from mastos.pathology.subtype.pages import TOP_TILES_FILE, write_attention_page
from mastos.pathology.subtype.settings import ExplainSettings
from mastos.report.pages import file_name, short
from mastos.study.store import WITHHELD, Entry, Inputs, reason_of, require_unchanged

_ABOUT = ("patient_id", "site", "cohort", "label", "predicted", "synthetic")
_TOP_COLUMNS = ["case_id", *_ABOUT, "image", "rank", "attention", "x", "y", "side", "picture"]
_DRAWING_VERSION = 2
"""Raise it when a slide gets other files, so that those of an earlier release are drawn again."""
_TILE_PICTURE_PX = 512
EVIDENCE_COLOURS = "RdBu_r"
_UNPLACED = {"name": "", "top": [], "note": ""}


@dataclass(frozen=True)
class Explainer:
    """It draws into `folder` whatever is not yet drawn there for this bundle."""

    bundle: Bundle
    model: BagEnsemble
    extractor: BagExtractor
    settings: ExplainSettings
    folder: Path
    memo: Path | None = None

    def write(self, cohorts: Iterable[Inputs[Floats]], predictions: pd.DataFrame) -> list[str]:
        """Draw and list every slide that has an answer, and return the names in use."""
        self.folder.mkdir(parents=True, exist_ok=True)
        answers = predictions.set_index("case_id").to_dict("index")
        cases = [case for inputs in cohorts for case in inputs.by_case.items()]
        cases = [(case, entries) for case, entries in cases if answers[case]["status"] != WITHHELD]
        drawn = (self._case(case, entries, answers[case]) for case, entries in progress(cases, "heat maps", len(cases)))
        slides = [slide for own in drawn for slide in own]
        top = [slide | tile for slide in slides for tile in slide["top"]]
        write_table(self.folder / TOP_TILES_FILE, pd.DataFrame(top, columns=_TOP_COLUMNS))
        write_attention_page(self.folder / "index.html", slides, self.bundle.card.classes, self.model.attends)
        placed = [slide for slide in slides if slide["name"]]
        write_table(self.folder / "slides.csv", pd.DataFrame(placed, columns=["case_id", "file_sha256", "name"]))
        return [TOP_TILES_FILE, "index.html", "slides.csv", *(slide["name"] for slide in placed)]

    def _case(self, case: str, entries: list[Entry], answer: dict[str, Any]) -> Iterator[dict[str, Any]]:
        about = {column: answer.get(column, "") for column in _ABOUT}
        about |= {"case_id": case, "probability": float(answer[f"p_{answer['predicted']}"])}
        # A development case is shown by the network that never saw it.
        fold = int(answer["fold"]) if about["cohort"] == "internal" else None
        keys = [entry.key for entry in entries]
        versions = [READING_VERSION, _DRAWING_VERSION, self.bundle.id]
        shared = [*versions, self.settings.model_dump(), about["predicted"], fold, keys]
        names = [
            f"{file_name(case)}-{hash_value([shared, entry.key, entry.row.get('slide_file_sha256') or ''])[:8]}"
            for entry in entries
        ]
        facts = [read_json(path) if (path := self.folder / f"{name}.json").exists() else None for name in names]
        wanted = [n for n, entry in enumerate(entries) if facts[n] is None and _may_be_placed(entry)]
        explained = explain_slides(self.model, self.extractor, entries, fold) if wanted else []
        for n in wanted:
            facts[n] = self._slide(names[n], entries[n], explained[n], about)
        for name, entry, own in zip(names, entries, facts, strict=True):
            image = {"image": image_title(entry.row), "file_sha256": tissue_hash(entry.row)}
            yield about | image | (own | {"name": name} if own else _UNPLACED)

    def _slide(self, name: str, entry: Entry, explained: Explained, about: dict[str, Any]) -> dict[str, Any] | None:
        """Write the slide's files, and return what its JSON file holds. Nothing is written if tiles have no place."""
        row, bag, classes = entry.row, bag_of(entry), self.bundle.card.classes
        weights, synthetic = explained.attention[classes.index(about["predicted"])], about["synthetic"] == "true"
        column = "slide_file" if is_bag(row["file"]) else "file"
        recorded, note = read_header(bag).attributes, ""
        mpp = stated_mpp(row) or recorded.get("slide_mpp")
        with ExitStack() as stack:
            slide = shown = None
            if row.get(column):
                require_unchanged(row, [column], self.memo)
                # The scale was held against the header when the bag was made or taken in.
                given = replace(slide_input(row), file=Path(row[column]), mpp=mpp, header_is_wrong=True)
                try:
                    slide = stack.enter_context(given.open())
                    is_its_own = recorded.get("slide_sha256") in (None, row.get(f"{column}_sha256"))
                    _require_fit(slide, read_tiles(bag, mpp := slide.mpp), is_its_own)
                    shown = backdrop(slide)
                except InputError as error:
                    slide, note = None, reason_of(error, Path(row[column]))
            if (tiles := self.extractor.sample(entry).tiles(mpp)) is None:
                return None
            extent = recorded.get("bounds", (0, 0, *(tiles.corners.max(axis=0) + tiles.side)))
            canvas = partial(Canvas, slide.bounds, mpp, shown) if slide else partial(Canvas, Box(*extent), mpp)
            shown_by_qupath = slide.qupath_image if slide else Box(*recorded.get("qupath_image", extent))
            evidence = dict(zip(classes, explained.evidence, strict=True))
            _write_tiles(self.folder / f"{name}.geojson", tiles, weights, evidence, shown_by_qupath)
            for number, (class_, shades) in enumerate(zip(classes, shades_of(explained.evidence), strict=True)):
                (own := canvas().without_colour()).heat(
                    tiles, shades, f"against or for {short(class_)}", EVIDENCE_COLOURS
                )
                own.save(self.folder / f"{name}.class{number}.jpg", synthetic)
            top = self._draw(name, canvas(), slide, tiles, weights, synthetic)
        write_json(self.folder / f"{name}.json", facts := {"top": top, "note": note})
        return facts

    def _draw(
        self, name: str, canvas: Canvas, slide: Slide | None, tiles: Tiles, weights: Floats, synthetic: bool
    ) -> list[dict[str, Any]]:
        canvas.heat(tiles, _ranks(weights), f"{'attention' if self.model.attends else 'evidence'}, lowest to highest")
        top = []
        for rank, index in enumerate(np.argsort(-weights, kind="stable")[: self.settings.top_tiles].tolist(), 1):
            box, picture = tiles.box(index), ""
            canvas.draw.rectangle(canvas.corners(box), outline=BLACK, width=2)
            if slide and (pixels := slide.read(box, (min(tiles.side, _TILE_PICTURE_PX),) * 2)) is not None:
                with atomic(self.folder / (picture := f"{name}.top{rank}.jpg")) as temporary:
                    Image.fromarray(pixels).save(temporary, quality=95, subsampling=0)
            top.append({"rank": rank, "attention": weights[index], "picture": picture})
            top[-1] |= {"x": box.x, "y": box.y, "side": tiles.side}
        canvas.explain("top tiles", BLACK)
        canvas.save(self.folder / f"{name}.jpg", synthetic)
        return top


def _may_be_placed(entry: Entry) -> bool:
    """Return whether the bag has coordinates. Those in µm also need a scale, which only its slide may have."""
    return read_tiles(bag_of(entry), slide_mpp=1) is not None


def explain_slides(
    model: BagEnsemble, extractor: BagExtractor, entries: list[Entry], fold: int | None = None
) -> list[Explained]:
    """Return the evidence and the attention for each slide of one case."""
    whole = model.explain(joined_features(list(map(extractor.sample, entries))), fold)
    ends = np.cumsum([extractor.counts(entry)["tiles"] for entry in entries])[:-1]
    return [Explained(*own) for own in zip(*(np.split(part, ends, axis=1) for part in whole), strict=True)]


def shades_of(evidence: Floats) -> Floats:
    """Return values from 0 to 1, with 0.5 for no evidence. All classes share one scale, a square root."""
    return 0.5 + 0.5 * np.sign(evidence) * np.sqrt(np.abs(evidence) / (np.abs(evidence).max() or 1))


def _ranks(weights: Floats) -> Floats:
    """A few tiles hold most of the weight, so colours follow its rank."""
    ranks: Floats = (pd.Series(weights).rank().to_numpy() - 0.5) / len(weights)
    return ranks


def _write_tiles(path: Path, tiles: Tiles, weights: Floats, evidence: dict[str, Floats], image: Box) -> None:
    """`image` is what QuPath shows, and counts pixels from."""
    ranks = _ranks(weights)
    qupath.write_features(
        path,
        (
            qupath.feature(
                qupath.rectangle(x - image.x, y - image.y, tiles.side, tiles.side),
                "tile",
                color=colour,
                measurements={"Attention": float(f"{weight:.4g}"), "Attention percentile": round(100 * rank, 1)}
                | {f"Evidence for {name}": float(f"{own[tile]:.4g}") for name, own in evidence.items()},
            )
            for tile, ((x, y), colour, weight, rank) in enumerate(
                zip(tiles.corners, heat_colours(ranks).tolist(), weights, ranks, strict=True)
            )
        ),
    )


def _require_fit(slide: Slide, tiles: Tiles | None, is_its_own: bool) -> None:
    x, y, width, height = slide.bounds
    if not is_its_own or (tiles and (tiles.corners.max(axis=0) >= (x + width, y + height)).any()):
        raise bad_input("the slide of this bag", "another", "Correct `slide_file`.", slide.path)
