"""Bag files: Mastos's own, and those of CLAM, TRIDENT and STAMP."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mastos.features.bags.kind import MASTOS, BagKind
from mastos.imaging.raster import decoding
from mastos.imaging.slides.tiles import Tiles
from mastos.runtime.arrays import Array, Floats
from mastos.runtime.errors import bad_input, require_file
from mastos.runtime.files import atomic

FORMAT_VERSION = 1
_SUFFIXES = (".h5", ".hdf5", ".pt")
_EXPECTED = "a bag (HDF5 with `features` or `feats`, or CLAM's .pt)"
_AGAIN = "Extract the slide's features again."
_ROWS_AT_ONCE = 4096
_FEWEST_NEIGHBOURS = 8


@dataclass(frozen=True)
class BagHeader:
    kind: BagKind
    tiles: int
    attributes: dict[str, Any]


def is_bag(path: Path | str) -> bool:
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
        bag.attrs.update(kind.model_dump(exclude={"features", "tile_um"}), format_version=FORMAT_VERSION, **facts)


@contextmanager
def _opened(path: Path, described: bool = True) -> Iterator[tuple[Any, Any, dict[str, Any]]]:
    """The features and coordinates, unread, and if `described` every attribute, which is slow."""
    with decoding(require_file(path), _EXPECTED):
        if path.suffix.lower() == ".pt":
            import torch

            yield _checked(path, torch.load(path, "cpu", weights_only=True).float().numpy()), None, {}
            return
        # Locks fail on read-only and network file systems, and a bag is never changed in place.
        with h5py.File(path, "r", locking=False) as bag:
            features, coords = bag.get("features", bag.get("feats")), bag.get("coords")
            if features is None:
                remedy = "Give the file of features, not the file of patches."
                raise bad_input(_EXPECTED, f"only {', '.join(bag) or 'an empty file'}", remedy, path)
            parts = [part for part in (coords, features, bag) if described and part is not None]
            attributes = {name: _plain(value) for part in parts for name, value in part.attrs.items()}
            yield _checked(path, features), coords, attributes | {"is_stamp": "features" not in bag}


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return value.decode() if isinstance(value, bytes) else value


def _checked(path: Path, features: Any) -> Any:
    if len(features.shape) != 2 or features.dtype.kind not in "fiu":
        raise bad_input("features as tiles × numbers", f"{features.dtype} of shape {features.shape}", _AGAIN, path)
    if 0 in features.shape:
        raise bad_input("a bag of one tile or more", "an empty one", "Check the slide for tissue.", path)
    return features


def read_header(path: Path, slide_mpp: float | None = None) -> BagHeader:
    """`slide_mpp`, the scale of the slide's level 0, gives a scale to a bag that records none."""
    with _opened(path) as (features, coords, attributes):
        if attributes.get("tool") == MASTOS and attributes["format_version"] > FORMAT_VERSION:
            found = f"format {attributes['format_version']}"
            raise bad_input(f"bag format {FORMAT_VERSION}", found, "Upgrade Mastos.", path)
        return BagHeader(_kind(features.shape[1], coords, attributes, slide_mpp), len(features), attributes)


def _kind(features: int, coords: Any, stated: dict[str, Any], slide_mpp: float | None) -> BagKind:
    tool, tile_px, mpp = "CLAM", None, stated.get("mpp")
    if stated.get("tool") == MASTOS:
        tool, tile_px = MASTOS, stated["tile_px"]
    elif stated.get("is_stamp"):
        tool, tile_px = "STAMP", stated.get("tile_size_px")
    elif "target_magnification" in stated:
        # TRIDENT's magnifications are nominal: 20× is 0.5 µm/px.
        tool, tile_px, mpp = "TRIDENT", stated.get("patch_size"), 10 / stated["target_magnification"]
    tile_um = _stamp_tile_um(stated) if tool == "STAMP" else mpp and mpp * (tile_px or stated.get("tile_px", 256))
    if not tile_um and slide_mpp and coords is not None and (side := _side(coords[:], stated)):
        tile_um = side * slide_mpp
    return BagKind(
        tool=tool,
        features=features,
        encoder=stated.get("encoder") or stated.get("extractor"),
        weights_sha256=stated.get("weights_sha256"),
        recipe_sha256=stated.get("recipe_sha256"),
        mpp=tile_um / tile_px if tile_um and tile_px else None,
        tile_px=tile_px,
        tile_um=tile_um,
        stain=stated.get("stain"),
        precision=stated.get("precision") if tool == MASTOS else None,
    )


def _stamp_tile_um(stated: dict[str, Any]) -> float | None:
    """Before 2.1 the attribute had no unit in its name. Before 2.0 there was none, and coordinates were not in µm."""
    return stated.get("tile_size_um") or (stated.get("tile_size") if stated.get("unit") == "um" else None)


def _side(corners: Array, stated: dict[str, Any]) -> int | None:
    """In level-0 pixels: as stated, or else the commonest step from a tile to the next in its row."""
    if "patch_size_level0" in stated:
        return int(stated["patch_size_level0"])
    steps = np.diff(corners[np.lexsort(corners.T[:2])], axis=0)
    lengths, counts = np.unique(steps[(steps[:, 1] == 0) & (steps[:, 0] > 0), 0], return_counts=True)
    return int(lengths[counts.argmax()]) if counts.max(initial=0) >= _FEWEST_NEIGHBOURS else None


def read_features(path: Path) -> Floats:
    with _opened(path, described=False) as (stored, _, _):
        features = np.asarray(stored[:], dtype=np.float32)
    if not np.isfinite(features).all():
        found = f"NaN or infinity in {(~np.isfinite(features).all(axis=1)).sum()} of {len(features)} tiles"
        raise bad_input("finite features", found, f"{_AGAIN} Half precision can overflow.", path)
    return features


def read_tiles(path: Path, slide_mpp: float | None) -> Tiles | None:
    """Where the tiles lie in level-0 pixels, if the bag says. STAMP's µm need `slide_mpp`."""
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
