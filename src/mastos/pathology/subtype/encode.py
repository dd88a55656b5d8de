"""`mastos.encode`: slides to bags in a folder, with or without a study."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from mastos.cohort.files import with_hashes
from mastos.cohort.tables import File
from mastos.core.arrays import Floats, Ints
from mastos.core.errors import InputError, MachineError, Problem, bad_input, raise_all
from mastos.core.files import atomic, cache_folder
from mastos.core.hashing import hash_value
from mastos.core.settings import read_yaml, validate
from mastos.core.unversioned import keep_folder_out_of_git
from mastos.core.workers import run_each
from mastos.pathology.slides.opening import lacks_scale
from mastos.pathology.slides.rows import image_name, read_slides
from mastos.pathology.subtype.bags.card import read_card
from mastos.pathology.subtype.bags.encoding import SlideRecipe
from mastos.pathology.subtype.bags.files import is_bag, read_features, read_header, read_tiles
from mastos.pathology.subtype.bags.recipes import choose_recipe, is_by_name
from mastos.pathology.subtype.extraction import BagExtractor, encode_row
from mastos.pathology.subtype.settings import EncoderSettings, Params, TileSettings
from mastos.pathology.subtype.task import SlideSubtype
from mastos.study.pipeline import folder_hash
from mastos.study.store import Row
from mastos.study.study import adopt_compute
from mastos.study.user_cases import Given, paths_in, table_of

_TASK = SlideSubtype("slide_subtype")
_COPY_VERSION = 1
"""Raise it when an encoder would be copied into the cache otherwise."""


@dataclass(frozen=True)
class Bag:
    """One slide's tile features, which are read from `path` when they are asked for."""

    path: Path
    error: InputError | None = None
    """Why the slide could not be encoded. Asking for its features then raises this."""

    @property
    def features(self) -> Floats:
        """The features, as tiles × numbers."""
        return read_features(self._file)

    @property
    def coords(self) -> Ints:
        """Each tile's upper left corner, as x and y in level-0 pixels."""
        tiles = read_tiles(self._file, None)
        assert tiles is not None
        return tiles.corners

    @property
    def attributes(self) -> dict[str, Any]:
        """What the bag records of its slide, its tiles and its encoder, with the number of its `tiles`."""
        header = read_header(self._file)
        return header.attributes | {"tiles": header.tiles}

    @property
    def _file(self) -> Path:
        if self.error:
            raise self.error
        return self.path


def encode(
    slides: Given,
    out: File,
    *,
    encoder: str | None = None,
    recipe: str | dict[str, Any] | None = None,
    stain: str | None = None,
    precision: str | None = None,
    budget: int | None = None,
    params: File | None = None,
    **options: Any,
) -> list[Bag]:
    """Turn H&E slides into bags of tile features. A bag that is already there is not made again.

    Args:
        slides: A slide, a list of slides, or a case table as a file or a DataFrame.
        out: The folder for the bags, each named after its slide.
        encoder: A foundation model such as `virchow2`, a timm model, `hf-hub:OWNER/NAME`, or a folder. By default it
            is CLAM's ResNet-50.
        recipe: The foundation model whose recipe the encoder follows, a recipe of your own, or `none`. By default it
            is found by the encoder's name.
        stain: `macenko` to normalise the stain, or `none`.
        precision: `fp32`, or `int8`, which is faster on a CPU.
        budget: The most tiles to encode of a slide, spread evenly over its tissue. A bag that is there with fewer
            gets the missing ones, and one with more stays as it is. By default all are encoded.
        params: A study's params.yaml, to encode as that study does. The five arguments above outrank it.
        **options: `mpp`, `header_is_wrong` and `region`, as for `predict`.

    Returns:
        A bag for each slide, or for each core of a tissue microarray. One that failed has an `error`.

    Example:
        >>> (bag,) = mastos.encode("a.svs", "bags")
        >>> bag.features.shape
        (812, 1024)
    """
    path = None if params is None else Path(params)
    stated, root = _stated_params(path), path.parent if path and not encoder else Path()
    adopt_compute(path)
    network: dict[str, Any] = {"name": encoder} if encoder else stated.encoder.model_dump()
    network |= {name: value for name, value in (("recipe", recipe), ("precision", precision)) if value}
    given = {name: value for name, value in (("stain", stain), ("budget", budget)) if value is not None}
    tiles = validate(TileSettings, stated.tiles.model_dump() | given, None)
    settings = validate(EncoderSettings, network, None)
    rows = _rows(slides, options)
    slide_recipe, folder = _kept_recipe(settings, tiles, root), Path(out)
    keep_folder_out_of_git(folder, suffixes=(".h5", ".qc.jpg", ".journal"))
    jobs = [
        (rows.loc[[index]], folder / f"{image_name(row)}.h5", Path(row["file"]).exists())
        for index, row in rows.to_dict("index").items()
    ]
    bags = run_each(partial(_encode, slide_recipe), jobs, "slides", "slides")
    if lost := [bag.path for bag in bags if not (bag.error or bag.path.exists())]:
        raise MachineError(f"A worker wrote {lost[0]} where this machine does not see it. Give a shared --out.")
    return bags


def _rows(slides: Given, options: dict[str, Any]) -> pd.DataFrame:
    given = slides if isinstance(slides, pd.DataFrame) else paths_in(slides)
    table, problems = table_of(given, _TASK.options, options, lambda file: lacks_scale(Path(file))), list[Problem]()
    rows = read_slides(table, problems).join(table.frame.filter(["core"]))
    raise_all(problems)
    rows = _TASK.expand_rows(rows, table.path, may_add_cases=True)
    stems = pd.Series(map(image_name, rows.to_dict("records")), rows.index, dtype=str)
    remedy = "A bag takes its slide's name. Rename one, or give each its own --out."
    problems += table.problems(stems[stems.str.casefold().duplicated(keep=False)], "file", "distinct names", remedy)
    problems += table.problems(rows["file"][rows["file"].map(is_bag)], "file", "a slide, not a bag", "Leave it out.")
    raise_all(problems)
    return rows.reset_index(drop=True)


def _kept_recipe(encoder: EncoderSettings, tiles: TileSettings, root: Path) -> SlideRecipe:
    """The encoder is copied into the user's cache once, as a study copies it, so later runs start at once."""
    cache = cache_folder() / "encoders"
    choice, source = choose_recipe(encoder), None if is_by_name(encoder.name, root) else folder_hash(encoder.name, root)
    asked = [encoder.model_dump(mode="json"), choice.recipe.model_dump(mode="json"), choice.options]
    folder = cache / hash_value([_COPY_VERSION, asked, source])[:24]
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not (card := read_card(folder)):
            from mastos.pathology.subtype.bags.fetching import fetch_encoder

            with atomic(folder) as temporary:
                card = fetch_encoder(encoder, root, temporary)
    return SlideRecipe(card, folder, tiles)


def _encode(recipe: SlideRecipe, job: tuple[pd.DataFrame, Path, bool]) -> Bag:
    rows, bag, was_there = job
    (row,) = with_hashes(rows, ("file", "region")).to_dict("records")
    if was_there and not Path(row["file"]).exists():
        raise MachineError(f"{row['file']} has gone, or a worker does not see it. Check the storage, and run again.")
    extractor = BagExtractor(recipe, recipe.tiles.budget)
    try:
        if bag.exists():
            _refuse_replacing(bag, row, recipe)
            # A champion that was trained on an earlier release's bags may still need them.
            if read_header(bag).attributes.get("key") == extractor.earlier_keys(row)[0]:
                return Bag(bag)
        try:
            encode_row(extractor, row, bag, bag.with_suffix(".qc.jpg"))
        except InputError as error:
            extractor.journal(row, bag).unlink(missing_ok=True)
            left = [Problem("a new bag", "that of an earlier run", "Delete it, unless you want it.", bag)]
            raise InputError(*error.problems, *(left if bag.exists() else [])) from None
    except InputError as error:
        return Bag(bag, error)
    return Bag(bag)


def _refuse_replacing(bag: Path, row: Row, recipe: SlideRecipe) -> None:
    """Only a bag of the same slide and kind gives way, as after a new region."""
    header = read_header(bag)
    if recipe.kind.conflict(header.kind):
        found = f"one of {header.kind}"
    elif row["file_sha256"] and header.attributes.get("slide_sha256") != row["file_sha256"]:
        found = "the bag of another slide of that name"
    else:
        return
    raise bad_input("no other bag in the way", found, "Delete it, or give another --out.", bag)


def _stated_params(path: Path | None) -> Params:
    if path is None:
        return Params()
    stated = read_yaml(path)
    if not isinstance(stated, dict) or "slide_subtype" not in stated:
        raise bad_input("a section `slide_subtype`", "none", "Give a study's params.yaml.", path)
    return validate(Params, stated["slide_subtype"] or {}, path, "slide_subtype")
