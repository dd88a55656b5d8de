"""From one slide to its bag and its quality-control picture."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from PIL import Image
from scipy.spatial import KDTree

from mastos.core import compute, job
from mastos.core.arrays import Array, Bools, Floats, Ints
from mastos.core.bundle import reading, require_answer
from mastos.core.errors import InputError, Problem, UnloadableModelError, bad_input
from mastos.core.progress import note, progress
from mastos.core.workers import prefetched
from mastos.pathology.slides.artefacts import BLUR
from mastos.pathology.slides.colour import WHITE
from mastos.pathology.slides.focus import blur_px
from mastos.pathology.slides.opening import SlideInput
from mastos.pathology.slides.pictures import backdrop, draw_qc
from mastos.pathology.slides.quality import QualityMap
from mastos.pathology.slides.region import read_region, region_mask
from mastos.pathology.slides.slide import Slide
from mastos.pathology.slides.stain import Stain, eosin_share, macenko_matrix, optical_density
from mastos.pathology.slides.tiles import Tiles, downsample_to, tiles_over
from mastos.pathology.slides.tissue import find_tissue, in_words
from mastos.pathology.subtype.bags.card import ALGORITHM_VERSION, EncoderCard
from mastos.pathology.subtype.bags.files import SKIPPED, read_features, read_header, read_tiles, write_bag
from mastos.pathology.subtype.bags.graph_encoder import GraphEncoder
from mastos.pathology.subtype.bags.kind import CORRECTED, UNCHANGED, BagKind
from mastos.pathology.subtype.bags.sampling import even_order
from mastos.pathology.subtype.settings import TileSettings

_MOST_LOST_SHARE, _ALWAYS_TOLERATED = 0.1, 4
_MOST_BLUR_UM, _MOST_BLURRED_SHARE = 2.0, 0.5
_TILES_FOR_STAIN = 64
# A slide that does not fill its budget within so many times as many tiles is too blurred or too damaged to use.
_MOST_TRIES = 3
_LEAST_EOSIN = 0.08
_MOST_BYTES_A_BATCH, _MOST_BYTES_AHEAD = 2**25, 2**30


@dataclass(frozen=True)
class Destination:
    """Where a slide's files go, and what its bag records of its origin."""

    bag: Path
    picture: Path
    journal: Path
    """The features so far, from which a killed run goes on. Its name must be particular to slide and settings."""
    key: str
    slide_sha256: str
    earlier: Path | None = None
    """A bag of this slide by this recipe, which an earlier release made. Its tiles need no encoding again."""
    quality: Path | None = None
    """Where the quality map goes, if the slide may be reviewed."""
    smaller: Path | None = None
    """The slide's bag as it was under a smaller budget. Its tiles need not even be read again."""


@dataclass(frozen=True)
class SlideRecipe:
    """All that decides a slide's bag."""

    card: EncoderCard
    folder: Path
    tiles: TileSettings
    version: int = ALGORITHM_VERSION

    @property
    def kind(self) -> BagKind:
        """The kind of its bags."""
        return self.card.kind(self.tiles, self.version)

    @property
    def tile_px(self) -> int:
        """The side of its tiles."""
        return self.tiles.side_px(self.card.tile_px)

    def identity(self) -> dict[str, object]:
        """Return its part of a bag's key. A budget decides only how many of the bag's tiles there are."""
        tiles = self.tiles.model_dump(exclude={"budget"}) | {"size_px": self.tile_px}
        return {"algorithm_version": self.version, "encoder": self.card.identity, "tiles": tiles}


class TileEncoder(Protocol):
    """What turns batches of tiles into features, in two steps that may overlap."""

    batch: int
    keeps_cores_busy: bool

    def begin(self, tiles: Array, stain: Stain | None) -> Any:
        """Runs in the threads that read. `tiles` are N × height × width × RGB bytes."""

    def finish(self, begun: Any) -> Floats: ...


def _make_encoder(card: EncoderCard, folder: Path) -> TileEncoder:
    if card.graph_sha256 and (card.precision == "int8" or not compute.gpus()):
        note(f"Encoder: ONNX Runtime in {card.precision}, on the CPU.")
        return GraphEncoder(card, folder)
    from mastos.pathology.subtype.bags.encoder import Encoder

    encoder = Encoder(card, folder)
    note(f"Encoder: PyTorch, on {encoder.device}.")
    return encoder


def _load_encoder(card: EncoderCard, folder: Path) -> TileEncoder:
    try:
        with reading(folder):
            encoder = _make_encoder(card, folder)
            require_answer(encoder.finish(encoder.begin(np.full((1, 64, 64, 3), 128, np.uint8), None)), card.features)
    except InputError as error:
        # It is loaded for the first slide with tiles, which is not to blame.
        raise UnloadableModelError(error) from None
    return encoder


class BlurredError(InputError):
    """A slide that could be read, of which too little is in focus."""


def encode_slide(given: SlideInput, recipe: SlideRecipe, out: Destination) -> bool:
    """Write the slide's bag and its quality-control picture. Return whether any tile had to be encoded."""
    settings = recipe.tiles
    with given.open() as opened:
        opened.require_detail(settings.mpp)
        tissue = find_tissue(opened, checks=recipe.version > 1)
        slide, overview = tissue.slide, tissue.overview
        if (
            tissue.mask.any()
            and eosin_share(optical_density(overview.pixels[tissue.mask], tissue.glass)) < _LEAST_EOSIN
        ):
            found = "hardly any eosin, as in immunohistochemistry"
            raise bad_input("an H&E slide", found, "Check its stain.", given.file)
        region = region_mask(read_region(given.region, slide), overview) if given.region else None
        # What is under a damaged tile is unknown, so it is tried, and counted as lost.
        wanted = (tissue.mask | overview.damaged) & (True if region is None else region)
        side = round(recipe.tile_px * downsample_to(slide, settings.mpp))
        tiles = tiles_over(wanted, tissue.marks, overview, side, settings.min_tissue)
        known = _Known(_earlier_features(out.earlier, slide, tiles, recipe), _features_in(out.smaller, slide, tiles))
        order = even_order(tiles) if settings.budget else np.arange(len(tiles.corners))
        features = _features(slide, tiles, order, tissue.glass, recipe, out.journal, known)
        slide.note_reader()
        numbers = order[: len(features)]
        tried, read, blurred = tiles[numbers], ~np.isnan(features[:, 0]), np.isinf(features[:, 0])
        tissue = tissue.without({BLUR: tissue.mask & tiles[_as_nearest(tiles, tried, blurred)].on(overview)})
        picture = draw_qc(tissue, region, tried[~blurred], read[~blurred], backdrop(slide, overview))
        picture.save(out.picture, given.synthetic)
        if out.quality:
            QualityMap.of(tissue).write(out.quality)
    left_out = in_words(tissue.shares(region))
    if not (count := len(numbers)):
        where = " inside the region" if given.region else ""
        found = f"none{where} that fills {settings.min_tissue:.0%} of a tile of {side * slide.mpp:.0f} µm"
        found += f" (left out: {left_out})" if left_out else ""
        raise bad_input("stained tissue", found, "See its quality-control picture.", given.file)
    if (lost := count - int(read.sum())) == count or lost > max(_ALWAYS_TOLERATED, _MOST_LOST_SHARE * count):
        # The journal stays, so that the next run fails as fast as it finds the tissue.
        raise bad_input("a readable slide", f"{lost} of {count} tiles damaged", "Copy or scan it again.", given.file)
    if blurred.sum() > _MOST_BLURRED_SHARE * read.sum():
        found = f"{blurred.sum()} of {read.sum()} tiles blurred"
        raise BlurredError(Problem("a slide that is mostly in focus", found, "Scan it again.", given.file))
    facts = {"key": out.key, "slide_mpp": slide.mpp, "unreadable_tiles": lost, "synthetic": given.synthetic}
    facts |= {"slide_sha256": out.slide_sha256, "bounds": list(slide.bounds), "qupath_image": list(slide.qupath_image)}
    facts |= {"core": slide.core} if slide.core else {}
    facts |= {"recipe": recipe.card.recipe} if recipe.card.recipe else {}
    if recipe.version > 1:
        facts |= {"colours": CORRECTED if slide.recolourings else UNCHANGED, "left_out": left_out}
    if count < len(order):
        facts[SKIPPED] = len(order) - count
    kept = np.flatnonzero(read & ~blurred)
    write_bag(out.bag, features, kept[np.argsort(numbers[kept])], tried, recipe.kind, facts)
    out.journal.unlink(missing_ok=True)
    return not known.unchecked.keys() | known.checked.keys() >= set(numbers[kept].tolist())


class _Known(NamedTuple):
    """Features that need no encoding, by the tile's number."""

    unchecked: dict[int, Floats]
    """Those of tiles that may yet be left out as blurred."""
    checked: dict[int, Floats]


def _as_nearest(tiles: Tiles, tried: Tiles, found: Bools) -> Bools:
    """Return for each tile what was `found` in the nearest tried one, so that a sample's shares are the slide's."""
    if not found.any():
        return np.zeros(len(tiles.corners), bool)
    return found[KDTree(tried.corners).query(tiles.corners)[1]]


def _earlier_features(bag: Path | None, slide: Slide, tiles: Tiles, recipe: SlideRecipe) -> dict[int, Floats]:
    """Return the features that an earlier release's bag has of any of these tiles, if they are today's."""
    if bag is None or slide.recolourings or (stored := read_tiles(bag, slide.mpp)) is None:
        return {}
    same_scale = (stored.side, read_header(bag).attributes["slide_mpp"]) == (tiles.side, slide.mpp)
    # Macenko's normalisation is fitted to the slide's tiles and its glass.
    same_stain = recipe.tiles.stain == "none" or (recipe.version == 1 and np.array_equal(stored.corners, tiles.corners))
    return _features_in(bag, slide, tiles) if same_scale and same_stain else {}


def _features_in(bag: Path | None, slide: Slide, tiles: Tiles) -> dict[int, Floats]:
    """Return the features that a bag has of any of these tiles, by the tile's number."""
    if bag is None or (stored := read_tiles(bag, slide.mpp)) is None:
        return {}
    rows = dict(zip(map(tuple, stored.corners.tolist()), read_features(bag), strict=True))
    return {number: rows[corner] for number, corner in enumerate(map(tuple, tiles.corners.tolist())) if corner in rows}


def _is_blurred(tile: Array, mpp: float) -> bool:
    """Return whether nuclei could not be told apart in a tile. It is shrunk first, which takes out JPEG's edges."""
    step = max(1, min(round(_MOST_BLUR_UM / mpp), len(tile) // 16))
    blur = blur_px(np.asarray(Image.fromarray(tile).reduce(step)), len(tile)).item()
    if np.isnan(blur):
        # Glass has no edges either.
        return bool(tile[..., 1].mean() < 0.9 * WHITE and np.isnan(blur_px(tile, len(tile)).item()))
    return blur > max(_MOST_BLUR_UM / (step * mpp), 1)


def _features(
    slide: Slide, tiles: Tiles, order: Ints, glass: Floats, recipe: SlideRecipe, journal: Path, known: _Known
) -> Floats:
    """Return a row on disk for each tile in `order`, until the budget is filled.

    A row is NaN for a tile that cannot be read, and infinite for a blurred one. Neither counts against the budget.
    """
    count, width, size = len(order), recipe.card.features, (recipe.tile_px,) * 2
    if not count:
        return np.zeros((0, width))
    # An earlier release's bag is carried over whole, as a study then deletes it.
    budget = None if known.unchecked else recipe.tiles.budget

    def read(index: int) -> Array | None:
        return slide.read(tiles.box(index), size)

    def begin(batch: Ints) -> tuple[Floats, list[int], Any]:
        rows, waiting = np.full((len(batch), width), np.nan, np.float32), {}
        for place, index in enumerate(batch.tolist()):
            if index in known.checked:
                rows[place] = known.checked[index]
            elif (tile := read(index)) is None:
                continue
            elif recipe.version > 1 and _is_blurred(tile, recipe.tiles.mpp):
                rows[place] = np.inf
            elif index in known.unchecked:
                rows[place] = known.unchecked[index]
            else:
                waiting[place] = tile
        return rows, list(waiting), encoder.begin(np.stack(list(waiting.values())), stain) if waiting else None

    def written(rows: int) -> Floats:
        return np.memmap(journal, np.float32, "r", shape=(rows, width)) if rows else np.zeros((0, width))

    def needed(done: int) -> int:
        """Return how many tiles must be tried, as far as the first ones tell."""
        if budget is None:
            return count
        return min(budget + int((~np.isfinite(written(done)[:, 0])).sum()), _MOST_TRIES * budget, count)

    encoder = job.loaded(recipe.card.identity, partial(_load_encoder, recipe.card, recipe.folder))
    stain = _stain(slide, read, count, glass) if recipe.tiles.stain == "macenko" else None
    tile_bytes = 3 * size[0] * size[1]
    step = max(1, min(encoder.batch, _MOST_BYTES_A_BATCH // tile_bytes))
    threads = 1 if encoder.keeps_cores_busy else min(job.threads(), _MOST_BYTES_AHEAD // (2 * step * tile_bytes))
    journal.parent.mkdir(parents=True, exist_ok=True)
    with journal.open("ab") as stream:
        done = stream.tell() // (4 * width * step) * step
        stream.truncate(4 * width * done)
        while (end := needed(done)) > done:
            batches = [order[start : min(start + step, end)] for start in range(done, end, step)]
            with prefetched(begin, batches, threads) as begun:
                for rows, waiting, own in progress(begun, "tiles", end, done, size=lambda entry: len(entry[0])):
                    if waiting:
                        rows[waiting] = encoder.finish(own)
                    stream.write(rows.tobytes())
                    stream.flush()
            done = end
    return written(done)


def _stain(slide: Slide, read: Callable[[int], Array | None], count: int, glass: Floats) -> Stain:
    spread = np.unique(np.linspace(0, count - 1, _TILES_FOR_STAIN).astype(int))
    sample = [tile[::3, ::3] for tile in map(read, spread.tolist()) if tile is not None]
    if not sample or (matrix := macenko_matrix(np.stack(sample), glass)) is None:
        remedy = "Check that it is H&E, or turn stain normalisation off."
        raise bad_input("two stains to normalise", "one, or too little of either", remedy, slide.path)
    return glass, matrix
