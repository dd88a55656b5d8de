"""Bag files: Mastos's own, those of TRIDENT and STAMP, and bare arrays of features such as CLAM's."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mastos.core.arrays import Array, Floats
from mastos.core.errors import bad_input, require_file
from mastos.core.files import atomic
from mastos.core.raster import decoding
from mastos.pathology.slides.tiles import Tiles
from mastos.pathology.subtype.bags.kind import AS_STORED, MASTOS, TRIDENT, UNCHANGED, UNRECORDED, BagKind

FORMAT_VERSION = 2
"""That of a sample of a slide, which a reader of format 1 would take for the whole. A whole bag is of format 1."""
SKIPPED = "skipped_tiles"
_SUFFIXES = (".h5", ".hdf5", ".pt", ".pth", ".npy", ".npz")
_FEATURES, _COORDS = ("features", "feats", "embeddings"), ("coords", "coordinates")
_EXPECTED = "a bag (an array of tiles × features, alone or named `features`, `feats` or `embeddings`)"
_AGAIN = "Extract the slide's features again."
_ROWS_AT_ONCE = 4096
_FEWEST_NEIGHBOURS = 8


@dataclass(frozen=True)
class BagHeader:
    """What a bag's file says about itself: how it was made, its number of tiles, and its stored attributes."""

    kind: BagKind
    tiles: int
    attributes: dict[str, Any]

    @property
    def skipped(self) -> int:
        """How many more tiles its slide has, which a budget left out."""
        return int(self.attributes.get(SKIPPED, 0))


def is_bag(path: Path | str) -> bool:
    """Return whether the file's name is that of a bag, and not of a slide."""
    return str(path).lower().endswith(_SUFFIXES)


def write_bag(path: Path, features: Array, keep: Array, tiles: Tiles, kind: BagKind, facts: dict[str, Any]) -> None:
    """Store the rows `keep` of `features`, which may lie on disk."""
    with atomic(path) as temporary, h5py.File(temporary, "w", locking=False) as bag:
        stored = bag.create_dataset("features", (len(keep), features.shape[1]), np.float32)
        for start in range(0, len(keep), _ROWS_AT_ONCE):
            stored[start : start + _ROWS_AT_ONCE] = features[keep[start : start + _ROWS_AT_ONCE]]
        bag["coords"] = tiles.corners[keep]
        # Where CLAM and TRIDENT look.
        bag["coords"].attrs.update(patch_level=0, patch_size=tiles.side, patch_size_level0=tiles.side)
        bag["features"].attrs["encoder"] = kind.encoder
        described = kind.model_dump(exclude={"features", "tile_um"}, exclude_none=True)
        bag.attrs.update(described, format_version=FORMAT_VERSION if SKIPPED in facts else 1, **facts)


@contextmanager
def _opened(path: Path, described: bool = True) -> Iterator[tuple[Any, Any, dict[str, Any]]]:
    """Yield the features and coordinates, unread if the format allows, and if `described` the attributes (slow)."""
    with decoding(require_file(path), _EXPECTED), ExitStack() as stack:
        is_hdf5 = path.suffix.lower() in (".h5", ".hdf5")
        # Locks fail on read-only and network file systems, and a bag is never changed in place.
        bag: Any = stack.enter_context(h5py.File(path, "r", locking=False)) if is_hdf5 else _arrays(path)
        features, coords = (next((bag[name] for name in names if name in bag), None) for names in (_FEATURES, _COORDS))
        if features is None:
            remedy = "Give the file of features, not the file of patches."
            raise bad_input(_EXPECTED, f"only {', '.join(map(str, bag)) or 'an empty file'}", remedy, path)
        parts = [part for part in (coords, features, bag) if described and is_hdf5 and part is not None]
        attributes = {name: _plain(value) for part in parts for name, value in part.attrs.items()}
        attributes["is_stamp"] = is_hdf5 and "features" not in bag and "feats" in bag
        features = _unbatched(features)
        if len(features.shape) != 2 or features.dtype.kind not in "fiu":
            raise bad_input("features as tiles × numbers", f"{features.dtype} of shape {features.shape}", _AGAIN, path)
        if 0 in features.shape:
            raise bad_input("a bag of one tile or more", "an empty one", "Check the slide for tissue.", path)
        yield features, None if coords is None else _unbatched(coords), attributes


def _arrays(path: Path) -> dict[str, Array]:
    """Return the arrays of a NumPy or PyTorch file by their names. Neither is allowed to run code."""
    if path.suffix.lower() == ".npy":
        return {"features": np.load(path, mmap_mode="r")}
    if path.suffix.lower() == ".npz":
        with np.load(path) as stored:
            return {"features": stored["arr_0"]} if stored.files == ["arr_0"] else dict(stored)
    import torch

    # NumPy's arrays of numbers are plain data, which PyTorch must be told.
    numbers = [type(np.dtype(code)) for code in np.typecodes["AllInteger"] + np.typecodes["Float"]]
    rebuild: Any = np.zeros(0).__reduce__()[0]
    with torch.serialization.safe_globals([np.ndarray, np.dtype, rebuild, *numbers]):
        loaded = torch.load(path, "cpu", weights_only=True)
    if not isinstance(loaded, dict | torch.Tensor | np.ndarray):
        raise bad_input(_EXPECTED, f"a {type(loaded).__name__}", "Save a dict with `features` and `coords`.", path)
    named = loaded if isinstance(loaded, dict) else {"features": loaded}
    arrays = {name: value for name, value in named.items() if isinstance(value, torch.Tensor | np.ndarray)}
    tensors = {name: torch.as_tensor(value).detach() for name, value in arrays.items()}
    return {name: (value.float() if value.is_floating_point() else value).numpy() for name, value in tensors.items()}


def _unbatched(stored: Any) -> Any:
    """Drop the axes of length 1, such as that of the batch, with which a network's output is often saved."""
    lengths = [length for length in stored.shape if length != 1]
    if len(stored.shape) > 2 and 1 <= len(lengths) <= 2:
        return np.reshape(stored[:], (-1, lengths[-1]))
    return stored


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return value.decode() if isinstance(value, bytes) else value


def read_header(path: Path, slide_mpp: float | None = None) -> BagHeader:
    """Describe a bag. `slide_mpp`, the scale of the slide's level 0, gives a scale to a bag that records none."""
    with _opened(path) as (features, coords, attributes):
        if attributes.get("tool") == MASTOS and attributes["format_version"] > FORMAT_VERSION:
            found = f"format {attributes['format_version']}"
            raise bad_input(f"bag format {FORMAT_VERSION}", found, "Upgrade Mastos.", path)
        return BagHeader(_kind(features.shape[1], coords, attributes, slide_mpp), len(features), attributes)


def _kind(features: int, coords: Any, stated: dict[str, Any], slide_mpp: float | None) -> BagKind:
    tool, tile_px, mpp, magnification = UNRECORDED, None, stated.get("mpp"), None
    if stated.get("tool") == MASTOS:
        tool, tile_px = MASTOS, stated["tile_px"]
    elif stated["is_stamp"]:
        tool, tile_px = "STAMP", stated.get("tile_size_px")
    elif "target_magnification" in stated:
        # TRIDENT calls any scan from 0.3 to 0.6 µm/px 20×, so only the slide's own scale gives the tiles' size.
        tool, tile_px, mpp, magnification = TRIDENT, stated.get("patch_size"), None, stated["target_magnification"]
    tile_um = _stamp_tile_um(stated) if tool == "STAMP" else mpp and mpp * (tile_px or stated.get("tile_px", 256))
    if not tile_um and slide_mpp and coords is not None and (side := _side(coords[:], stated)):
        tile_um = side * slide_mpp
    colours = stated.get("colours", AS_STORED)
    return BagKind(
        tool=tool,
        features=features,
        encoder=stated.get("encoder") or stated.get("extractor"),
        weights_sha256=stated.get("weights_sha256"),
        recipe_sha256=stated.get("recipe_sha256"),
        graph_sha256=stated.get("graph_sha256"),
        mpp=tile_um / tile_px if tile_um and tile_px else None,
        tile_px=tile_px,
        tile_um=tile_um,
        magnification=magnification,
        stain=stated.get("stain"),
        precision=stated.get("precision") if tool == MASTOS else None,
        colours=colours if tool == MASTOS and colours != UNCHANGED else None,
    )


def _stamp_tile_um(stated: dict[str, Any]) -> float | None:
    """Return the side of STAMP's tiles. Before 2.1 its name had no unit, and before 2.0 coordinates were not in µm."""
    return stated.get("tile_size_um") or (stated.get("tile_size") if stated.get("unit") == "um" else None)


def _side(corners: Array, stated: dict[str, Any]) -> int | None:
    """Return a tile's side in level-0 pixels: as stated, or else the commonest step to the next tile in its row."""
    if "patch_size_level0" in stated:
        return int(stated["patch_size_level0"])
    if {"patch_size", "level0_magnification", "target_magnification"} <= set(stated):
        return int(stated["patch_size"] * stated["level0_magnification"] // stated["target_magnification"])
    steps = np.diff(corners[np.lexsort(corners.T[:2])], axis=0)
    lengths, counts = np.unique(steps[(steps[:, 1] == 0) & (steps[:, 0] > 0), 0], return_counts=True)
    return int(lengths[counts.argmax()]) if counts.max(initial=0) >= _FEWEST_NEIGHBOURS else None


def read_features(path: Path) -> Floats:
    """Return a bag's features as tiles × numbers in float32, and refuse any that are not finite."""
    with _opened(path, described=False) as (stored, _, _):
        features = np.array(stored[:], dtype=np.float32, copy=isinstance(stored, np.memmap) or None)
    if not np.isfinite(features).all():
        found = f"NaN or infinity in {(~np.isfinite(features).all(axis=1)).sum()} of {len(features)} tiles"
        raise bad_input("finite features", found, f"{_AGAIN} Half precision can overflow.", path)
    return features


def read_tiles(path: Path, slide_mpp: float | None) -> Tiles | None:
    """Return where the tiles lie in level-0 pixels, if the bag says. STAMP's, which are in µm, need `slide_mpp`."""
    with _opened(path) as (features, coords, stated):
        if coords is None or coords.shape != (len(features), 2):
            return None
        corners = coords[:]
    if stated["is_stamp"]:
        tile_um = _stamp_tile_um(stated)
        if not (tile_um and slide_mpp):
            return None
        return Tiles(np.rint(corners / slide_mpp).astype(np.int64), round(tile_um / slide_mpp))
    side = _side(corners, stated)
    return Tiles(corners.astype(np.int64), side) if side else None
