"""An encoder as it is stored in a study or a bundle: its card, and its weights beside it."""

from pathlib import Path

from pydantic import JsonValue

from mastos.features.bags.kind import MASTOS, BagKind
from mastos.features.bags.settings import EncoderSettings, TileSettings
from mastos.runtime.files import read_json
from mastos.runtime.hashing import hash_value
from mastos.runtime.settings import Settings, validate

ALGORITHM_VERSION = 1
"""Raise it when a slide would give another bag."""
CARD_FILE, WEIGHTS_FILE = "encoder.json", "encoder.safetensors"


class EncoderCard(Settings):
    title: str
    architecture: str
    arguments: dict[str, JsonValue]
    config: dict[str, JsonValue]
    """timm's `pretrained_cfg`, with the input size, interpolation, mean and SD."""
    cut: str
    features: int
    weights_sha256: str

    def kind(self, tiles: TileSettings) -> BagKind:
        recipe = hash_value([ALGORITHM_VERSION, self.model_dump(mode="json", exclude={"title", "weights_sha256"})])
        known = {"features": self.features, "weights_sha256": self.weights_sha256, "recipe_sha256": recipe}
        return _kind(self.title, tiles).model_copy(update=known)


def planned_kind(encoder: EncoderSettings, tiles: TileSettings) -> BagKind:
    """As far as it is known before the weights are fetched."""
    return _kind(encoder.title, tiles)


def _kind(title: str, tiles: TileSettings) -> BagKind:
    size = tiles.size_px
    return BagKind(tool=MASTOS, encoder=title, mpp=tiles.mpp, tile_px=size, tile_um=size * tiles.mpp, stain=tiles.stain)


def read_card(folder: Path) -> EncoderCard | None:
    path = folder / CARD_FILE
    return validate(EncoderCard, read_json(path), path) if path.exists() else None
