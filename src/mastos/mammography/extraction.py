"""From rows to lesions' features: measured on their mammograms, or taken from a ready table."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from PIL import Image

from mastos.cohort.feature_table import PREFIX, feature_columns
from mastos.cohort.tables import as_floats
from mastos.core.arrays import Floats, Lazy
from mastos.core.authorship import remove_if_written
from mastos.core.files import atomic, read_json
from mastos.core.hashing import hash_file, hash_value
from mastos.core.weights import read_weights, write_weights
from mastos.mammography import pages
from mastos.mammography.images.mammogram import BURNED_IN, Mammogram, read_mammogram
from mastos.mammography.inputs import lesion_arguments
from mastos.mammography.lesions.measurement import ALGORITHM_VERSION, Lesion, measure
from mastos.mammography.lesions.pictures import draw_overlay
from mastos.mammography.lesions.surroundings import cut_surroundings
from mastos.mammography.settings import CropSettings, LesionSettings
from mastos.mammography.unusual import CROPPED, FLAGS
from mastos.study.store import OK, WITHHELD, Entry, Extractor, Inputs, Row

Features = list[dict[str, Any]]
"""A lesion's features: those of its mask, and then those of each perturbation of it."""

# A new process takes as long to start as it needs for this many small mammograms, or bytes.
_IMAGES_A_WORKER, _BYTES_A_WORKER = 25, 20e6
_CHECKS_VERSION = 4
"""Raise it when a file that was measured would now be read otherwise, refused, withheld or flagged."""


@dataclass(frozen=True)
class LesionExtractor(Extractor[Features]):
    """It outlines and measures a lesion, and cuts out its surroundings if a CNN is to see them."""

    settings: LesionSettings
    crop: CropSettings | None
    version: int = ALGORITHM_VERSION
    images: dict[Any, Any] = field(default_factory=dict)
    """The mammogram of one batch, by the spacing that it was read at."""

    columns = ("file", "mask")
    libraries = ("numpy", "pillow", "pydicom", "pyradiomics-bhklab", "scikit-image", "scipy", "simpleitk")
    label, listing = "mammograms", "lesions.csv"

    @property
    def recipe(self) -> dict[str, Any]:
        """What a bundle keeps, to measure new lesions alike."""
        lesion = self.settings.model_dump(mode="json", exclude={"perturbation_mm"})
        crop = {"crop": self.crop.model_dump()} if self.crop else {}
        return {"input": "images", "algorithm_version": self.version, "lesion": lesion} | crop

    def key(self, row: Row) -> str:
        mask = (row.get("mask_sha256") or "missing") if row.get("mask") else None
        lesion = asdict(Lesion(**lesion_arguments(row))) | {"file": row["file_sha256"], "mask": mask}
        return hash_value([_CHECKS_VERSION, self.version, self.settings.model_dump(), lesion])[:24]

    def crop_file(self, entry: Entry) -> Path | None:
        """Return the file of the lesion's crop. It is no part of the key, so a CNN's arrival measures nothing again."""
        return entry.file(f".crop-{hash_value(self.crop.model_dump())[:8]}.safetensors") if self.crop else None

    def is_stored(self, row: Row, stem: Path) -> bool:
        crop = self.crop_file(Entry(row, stem))
        return super().is_stored(row, stem) and (crop is None or crop.exists())

    def batches(self, waiting: list[Entry]) -> tuple[list[list[Entry]], int]:
        by_image: dict[Path, list[Entry]] = {}
        for entry in waiting:
            by_image.setdefault(Path(entry.row["file"]), []).append(entry)
        size = max((file.stat().st_size for file in by_image if file.exists()), default=0)
        return list(by_image.values()), min(_IMAGES_A_WORKER, math.ceil(_BYTES_A_WORKER / (size + 1)))

    def for_batch(self) -> Self:
        return replace(self, images={})

    def extract(self, row: Row, stem: Path) -> dict[str, Any]:
        lesion, entry = Lesion(**lesion_arguments(row)), Entry(row, stem)

        def read(file: Path, spacing_mm: Any) -> Mammogram:
            if spacing_mm not in self.images:
                self.images[spacing_mm] = read_mammogram(file, spacing_mm)
            return self.images[spacing_mm]

        facts = read_json(entry.file(".json")) if entry.file(".json").exists() else {}
        mask_file = entry.file(".mask.png")
        if mask_file.exists() and facts.get("mask_sha256") == hash_file(mask_file):
            mask = np.asarray(Image.open(mask_file)) > 0
        else:
            result = measure(lesion, self.settings, read=read)
            shown = result.patch.blanked() if BURNED_IN in result.flags else result.patch
            # Stretched to full contrast, air would look like tissue.
            overlay = draw_overlay(shown, stretch=not result.withheld)
            for suffix, picture in ((".png", overlay), (".mask.png", Image.fromarray(mask := result.mask))):
                with atomic(entry.file(suffix)) as temporary:
                    picture.save(temporary, compress_level=1)
            variants = [{name: v if math.isfinite(v) else None for name, v in own.items()} for own in result.features]
            facts = {"variants": variants, CROPPED: result.is_cropped, FLAGS: "; ".join(result.flags)}
            facts |= {WITHHELD: result.withheld, "mask_sha256": hash_file(mask_file)}
        if self.crop and (crop_file := self.crop_file(entry)):
            crop = cut_surroundings(read(lesion.file, lesion.spacing_mm), mask, self.crop)
            with atomic(crop_file) as temporary:
                write_weights(temporary, {"crop": crop})
        return facts

    def read(self, entry: Entry) -> Features:
        return entry.facts["variants"]

    def why_withheld(self, entry: Entry) -> str:
        return f"{self.title(entry.row)}: {entry.facts[WITHHELD]}" if entry.facts[WITHHELD] else ""

    def describe(self, entry: Entry) -> list[dict[str, Any]]:
        about = {CROPPED: entry.facts.get(CROPPED), FLAGS: entry.facts.get(FLAGS, "")}
        return [
            {"overlay": f"{entry.key}.png" if entry.facts else "", "variant": variant}
            | about
            | {PREFIX + name: value for name, value in features.items()}
            for variant, features in enumerate([{}] if entry.reason else self.read(entry))
        ]

    def write_page(self, folder: Path, listed: pd.DataFrame, synthetic: bool) -> None:
        pages.write_gallery(folder, listed, synthetic)


class TableExtractor(Extractor[Features]):
    """The rows hold their features already, so it stores nothing."""

    listing = "lesions.csv"
    recipe: Any = {"input": "table"}  # noqa: RUF012 (it is never changed)

    def key(self, row: Row) -> str:
        return row["file_sha256"][:24]

    def ready(self, rows: pd.DataFrame) -> list[str]:
        is_empty = as_floats(rows[feature_columns(rows)]).isna().all(axis=1)
        return ["every feature is empty" if own else "" for own in is_empty]

    def extract(self, row: Row, stem: Path) -> dict[str, Any]:
        return {}

    def read(self, entry: Entry) -> Features:
        return []

    def table(self, rows: pd.DataFrame, entries: list[Entry]) -> pd.DataFrame:
        listed = super().table(rows, entries).assign(overlay="", variant=0)
        return pd.concat([listed, as_floats(rows[feature_columns(rows)]).reset_index(drop=True)], axis=1)


def measured(inputs: Inputs[Features]) -> pd.DataFrame:
    """Return a line for each image and each variant of its mask, with its features and the file of any `crop`."""
    table, extractor = inputs.table, inputs.extractor
    crops = {e.key: extractor.crop_file(e) for e in inputs.entries} if isinstance(extractor, LesionExtractor) else {}
    return table.assign(crop=table["key"].map(crops), variant=table.get("variant", 0))


def readable(lines: pd.DataFrame, variant: int = 0) -> pd.DataFrame:
    """Return the measured lines of one variant that have features. Variant 0 is the mask itself."""
    return lines[(lines["status"] == OK) & (lines["variant"] == variant)]


def case_features(lines: pd.DataFrame, columns: list[str], variant: int = 0) -> pd.DataFrame:
    """Return the mean over each case's readable images, indexed and sorted by `case_id`."""
    usable = readable(lines, variant)
    return as_floats(usable.reindex(columns=columns)).groupby(usable["case_id"]).mean()


def crops_of(views: pd.DataFrame) -> Sequence[Floats]:
    """Return the surroundings of each measured line's lesion, each of which is read only when it is asked for."""
    return Lazy(_read_crop, views["crop"].tolist())


def forget_burned_in_text(inputs: Inputs[Features]) -> None:
    """Take out of a results folder the crops that may show a patient's name."""
    for entry in inputs.entries:
        if BURNED_IN in entry.facts.get(FLAGS, ""):
            for crop in entry.stem.parent.glob(f"{entry.key}.crop-*"):
                remove_if_written(crop)


def _read_crop(path: Path) -> Floats:
    return read_weights(path)["crop"]
