"""From rows to bags: the study's copy of its encoder, and the extractor that encodes each slide once."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock

from mastos.cohort.feature_table import PREFIX
from mastos.core.arrays import Floats
from mastos.core.errors import Problem, bad_input
from mastos.core.files import atomic, read_json, write_json
from mastos.core.hashing import hash_value
from mastos.pathology.slides.quality import QUALITY
from mastos.pathology.slides.rows import (
    READERS,
    READING_VERSION,
    SlideExtractor,
    first_identity,
    image_title,
    slide_identity,
    slide_input,
)
from mastos.pathology.subtype import pages
from mastos.pathology.subtype.bags.card import ALGORITHM_VERSION, CARD_FILE, EncoderCard, planned_kind, read_card
from mastos.pathology.subtype.bags.encoding import BlurredError, Destination, SlideRecipe, encode_slide
from mastos.pathology.subtype.bags.files import SKIPPED, is_bag, read_features, read_header
from mastos.pathology.subtype.bags.kind import BagKind
from mastos.pathology.subtype.bags.recipes import choose_recipe, lookalikes, preparation
from mastos.pathology.subtype.bags.sampling import Sample, holds_enough
from mastos.pathology.subtype.inputs import header_of, kinds_of
from mastos.pathology.subtype.settings import NO_RECIPE, EncoderSettings, Params, TileSettings
from mastos.study.pipeline import folder_hash
from mastos.study.store import WITHHELD, Entry, Inputs, Row, reason_of
from mastos.study.workspace import Workspace

TILE_COUNTS = ("tiles", "unreadable_tiles")

_SAMPLED_TILES = 16
_ASKED, _SOURCE = "asked.json", "source.json"


def keep_encoder(workspaces: list[Workspace[Params]], folder: Path) -> None:
    """Copy the encoder into the study once, so that a change on the hub changes no bag."""
    params, root = workspaces[0].params, workspaces[0].root
    planned = planned_kind(params.encoder, params.tiles)
    kinds = (kind for own in workspaces for _, kind in kinds_of(own.read_manifest("development"), planned))
    if all(planned.conflict(kind) for kind in kinds):
        with atomic(folder) as temporary:
            write_json(temporary / _ASKED, None)
        print("The cohort is of other tools' bags, so no encoder is needed.")
        return
    earlier, source = read_card(folder), folder_hash(params.encoder.name, root, workspaces[0].hash_memo)
    known_source = read_json(folder / _SOURCE) if (folder / _SOURCE).exists() else None
    encoder, asked = params.encoder, params.encoder.model_dump(mode="json")
    was_asked = read_json(folder / _ASKED) if earlier else {}
    is_unchanged = earlier and EncoderSettings(**was_asked) == encoder
    if earlier and is_unchanged and "recipe" not in was_asked:
        # The study's bags were made without a recipe, and stay so until its settings change.
        _warn_of_missed_recipe(earlier, encoder)
        encoder, asked = encoder.model_copy(update={"recipe": NO_RECIPE}), was_asked
    if (wanted := choose_recipe(encoder).recipe.tile_px) and (side := params.tiles.side_px(wanted)) != wanted:
        print(f"Warning: the encoder is meant for tiles of {wanted} px, not {side}. Set `tiles.size_px: null`.")
    if is_unchanged and source in (None, known_source):
        return
    from mastos.pathology.subtype.bags.fetching import fetch_encoder

    with atomic(folder) as temporary:
        card = fetch_encoder(encoder, root, temporary)
        if earlier and earlier.model_copy(update={"graph_decides": card.graph_decides}) == card:
            # It is the same encoder, so its bags keep their keys.
            write_json(temporary / CARD_FILE, earlier.model_dump(mode="json"))
        write_json(temporary / _ASKED, asked)
        write_json(temporary / _SOURCE, source)
    print(f"Encoder: {card.title}{f', by the recipe {card.recipe}' if card.recipe else ''}, {card.features} features.")


def _warn_of_missed_recipe(card: EncoderCard, encoder: EncoderSettings) -> None:
    """Say so if a copy that was made without a recipe does not give the features of its authors, or may not."""
    choice = choose_recipe(encoder)
    used = card.config | card.arguments | {"resize_px": card.resize_px, "pooling": card.pooling}
    # Of the options, only a wrong activation lets the weights load and changes the features.
    wanted = preparation(choice.recipe) | {name: value for name, value in choice.options.items() if name == "act_layer"}
    wanted |= {"resize_px": choice.recipe.resize_px, "pooling": choice.recipe.pooling}
    if choice.name and (unlike := [name for name, value in wanted.items() if used.get(name) != value]):
        fault, names = f"differs from its authors' in {', '.join(unlike)}", choice.name
    elif not choice.name and (alike := lookalikes(encoder.name, {"architecture": card.architecture})):
        fault, names = "may be a foundation model without its recipe", " or ".join(alike)
    else:
        return
    print(
        f"Warning: this study's copy of {card.title} {fault}. It is kept, with its bags. Set `encoder.recipe` to "
        f"{names} to encode the slides again as the authors do, or to {NO_RECIPE} to go on as before."
    )


@dataclass(frozen=True)
class BagExtractor(SlideExtractor[Floats]):
    """It encodes a slide into a bag in the store. A bag that is given stays where it is, and is only checked."""

    recipe: SlideRecipe | None
    """None where there is no encoder, so that only bags can be taken."""
    budget: int | None
    """The most tiles that are read of a bag. It is no part of a key: a slide has one bag, which only ever grows."""

    libraries = (*READERS, "onnxruntime", "timm", "torch", "transformers")

    @classmethod
    def of(cls, folder: Path, tiles: TileSettings, version: int = ALGORITHM_VERSION) -> "BagExtractor":
        """Return the extractor with the encoder in this folder, if it holds one."""
        card = read_card(folder)
        return cls(SlideRecipe(card, folder, tiles, version) if card else None, tiles.budget)

    def key(self, row: Row) -> str:
        if is_bag(row["file"]):
            beside = [READING_VERSION, *(row.get(column) or None for column in ("slide_file_sha256", "encoder"))]
            return hash_value([slide_identity(row), beside])[:24]
        return self.slide_key(slide_identity(row))

    def earlier_keys(self, row: Row) -> list[str]:
        """Return the keys under which earlier releases kept the row's bag."""
        first = replace(self, recipe=self.recipe and replace(self.recipe, version=1))
        return [first.slide_key(identity(row)) for identity in (slide_identity, first_identity)]

    def slide_key(self, slide: list[object]) -> str:
        """Return the key of a slide that is read as this identity says."""
        return hash_value([slide, self.recipe.identity() if self.recipe else {}])[:24]

    def journal(self, row: Row, bag: Path) -> Path:
        """Return the file that holds the row's features while they are made. A budget decides their order."""
        return bag.with_name(f"{self.key(row)}{f'.{self.budget}' if self.budget else ''}.journal")

    def is_stored(self, row: Row, stem: Path) -> bool:
        if not super().is_stored(row, stem):
            return False
        if is_bag(row["file"]):
            return True
        facts, bag = read_json(Entry(row, stem).file(".json")), bag_of(Entry(row, stem))
        if WITHHELD in facts:
            # A sample that was mostly blurred does not speak for a larger one.
            return facts.get("budget") is None or (self.budget or math.inf) <= facts["budget"]
        # A bag and its facts may have been copied from two stores, under two budgets.
        is_described = bag.exists() and facts.get("bytes") in (None, bag.stat().st_size)
        return is_described and holds_enough(facts["tiles"], facts.get(SKIPPED, 0), self.budget)

    def shortfall(self, entry: Entry) -> Problem | None:
        """Return what is wrong if the entry's bag is a smaller sample of its slide than the budget takes."""
        if holds_enough(entry.facts["tiles"], entry.facts.get(SKIPPED, 0), self.budget):
            return None
        expected = f"a bag of {f'at least {self.budget:,} of' if self.budget else 'all'} its slide's tiles"
        how = f"with --budget {self.budget}" if self.budget else "without a budget"
        remedy = f"Run `mastos encode` on the slide again, {how}."
        return Problem(expected, f"a sample of {entry.facts['tiles']:,}", remedy, image_title(entry.row))

    def sample(self, entry: Entry) -> Sample:
        """Return the entry's bag as it is read under the budget."""
        return Sample(bag_of(entry), self.budget)

    def counts(self, entry: Entry) -> dict[str, int]:
        """Return how many tiles are read of a usable entry, and how many more were found to be unreadable."""
        tiles = entry.facts["tiles"]
        return dict(zip(TILE_COUNTS, (min(tiles, self.budget or tiles), entry.facts["unreadable_tiles"]), strict=True))

    def why_withheld(self, entry: Entry) -> str:
        return entry.facts.get(WITHHELD, "")

    def extract(self, row: Row, stem: Path) -> dict[str, Any]:
        entry = Entry(row, stem)
        files = bag_of(entry), entry.file(".qc.jpg"), entry.file(QUALITY)
        try:
            is_new = not is_bag(row["file"]) and encode_row(self, row, *files)
        except BlurredError as error:
            self.journal(row, bag_of(entry)).unlink(missing_ok=True)
            return {WITHHELD: reason_of(error, Path(row["file"])), "budget": self.budget}
        header, mean = header_of(bag_of(entry), row), read_features(bag_of(entry)).mean(axis=0, dtype=float)
        facts = {"tiles": header.tiles, "unreadable_tiles": header.attributes.get("unreadable_tiles", 0)}
        facts |= {"left_out": header.attributes.get("left_out", ""), SKIPPED: header.skipped}
        facts["bytes"] = bag_of(entry).stat().st_size
        # Today's libraries had no part in features that were there already.
        origin = {} if is_new else {"versions": None}
        return facts | {"kind": header.kind.model_dump(), "mean": mean.round(5).tolist()} | origin

    def read(self, entry: Entry) -> Floats:
        return self.sample(entry).features()

    def describe(self, entry: Entry) -> list[dict[str, Any]]:
        if entry.reason:
            return [dict.fromkeys((*TILE_COUNTS, "left_out"), "")]
        counts, mean = self.counts(entry), entry.facts.get("mean", [])
        if counts["tiles"] < entry.facts["tiles"]:
            mean = self.read(entry).mean(axis=0, dtype=float).round(5).tolist()
        cells = {name: str(value) for name, value in counts.items()} | {"left_out": entry.facts.get("left_out", "")}
        return [cells | {f"{PREFIX}feature {number}": value for number, value in enumerate(mean)}]

    def write_page(self, folder: Path, listed: pd.DataFrame, synthetic: bool) -> None:
        pages.write_quality_page(folder, listed, synthetic)


def encode_row(extractor: BagExtractor, row: Row, bag: Path, picture: Path, quality: Path | None = None) -> bool:
    """Write the row's slide as this bag, unless that is done. Return whether any tile had to be encoded."""
    if extractor.recipe is None:
        remedy = "The model was trained on bags from elsewhere. Encode this slide as they were."
        raise bad_input("a bag", "a slide", remedy, row["file"])
    key, earlier_keys = extractor.key(row), extractor.earlier_keys(row)
    journal = extractor.journal(row, bag)
    bag.parent.mkdir(parents=True, exist_ok=True)
    # Two runs must not write into one journal.
    with FileLock(lock := bag.with_name(f"{key}.lock")):
        try:
            present = [path for path in (bag, *(bag.with_name(f"{own}.h5") for own in earlier_keys)) if path.exists()]
            headers = {path: read_header(path) for path in present}
            bags = {header.attributes.get("key"): path for path, header in headers.items()}
            earlier = next((bags[own] for own in earlier_keys if own in bags), None)
            own = headers[bag] if bags.get(key) == bag else None
            is_new = not (own and holds_enough(own.tiles, own.skipped, extractor.budget)) and encode_slide(
                slide_input(row),
                extractor.recipe,
                Destination(bag, picture, journal, key, row["file_sha256"], earlier, quality, bag if own else None),
            )
            # A run that was killed just after it wrote the bag has left the journal.
            journal.unlink(missing_ok=True)
        finally:
            lock.unlink(missing_ok=True)
    return is_new


def bag_of(entry: Entry) -> Path:
    """Return where the entry's bag lies."""
    return Path(entry.row["file"]) if is_bag(entry.row["file"]) else entry.file(".h5")


def kind_of(entry: Entry) -> BagKind:
    """Return how the entry's bag was made."""
    return BagKind.stored(entry.facts["kind"])


def tile_counts(inputs: Inputs[Floats], extractor: BagExtractor) -> pd.DataFrame:
    """Return each usable case's numbers of tiles, and what was left out of each of its slides."""
    counts = [[sum(extractor.counts(e)[name] for e in own) for name in TILE_COUNTS] for own in inputs.by_case.values()]
    table = pd.DataFrame(counts, pd.Index(list(inputs.by_case), dtype=str), list(TILE_COUNTS), dtype="Int64")
    left_out = [" | ".join(filter(None, (e.facts.get("left_out") for e in own))) for own in inputs.by_case.values()]
    return table.assign(left_out=pd.Index(left_out, dtype=str))


def sampled_tiles(inputs: Inputs[Floats]) -> pd.DataFrame:
    """Return the features of a few tiles from all over each usable slide, indexed by its case.

    A bag's mean would not do: that of noise lies as near to the cohort's centre as any real bag's.
    """
    slides = [(case, _spread(inputs.extractor.read(e))) for case, entries in inputs.by_case.items() for e in entries]
    cases = pd.Index([case for case, tiles in slides for _ in tiles], dtype=str)
    return pd.DataFrame(np.concatenate([tiles for _, tiles in slides]), cases).add_prefix("feature ")


def _spread(tiles: Floats) -> Floats:
    return tiles[np.unique(np.linspace(0, len(tiles) - 1, _SAMPLED_TILES).astype(int))]
