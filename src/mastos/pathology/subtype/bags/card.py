"""An encoder as it is stored in a study or a bundle: its card, with its weights and graph beside it."""

from pathlib import Path
from typing import Literal

from pydantic import Field, JsonValue

from mastos.core.files import read_json
from mastos.core.graphs import Precision
from mastos.core.hashing import hash_value
from mastos.core.settings import Settings, validate
from mastos.pathology.subtype.bags.kind import AS_STORED, MASTOS, BagKind
from mastos.pathology.subtype.bags.recipes import choose_recipe
from mastos.pathology.subtype.settings import EncoderSettings, Pooling, TileSettings

ALGORITHM_VERSION = 2
"""Raise it when a slide would give another bag, and keep the earlier way for a `SlideRecipe` of an earlier version.

Version 1 corrects no colours, and leaves out only the plainest pen.
"""
CARD_FILE, WEIGHTS_FILE, GRAPH_FILE = "encoder.json", "encoder.safetensors", "encoder.onnx"

# At their defaults these are no part of an identity, which is then that of a card without them.
_OPTIONAL = ("precision", "library", "resize_px", "pooling")


class EncoderCard(Settings):
    """The contents of encoder.json."""

    title: str
    recipe: str | None = None
    """The foundation model whose recipe it follows."""
    library: Literal["timm", "transformers"] = "timm"
    architecture: str
    arguments: dict[str, JsonValue]
    config: dict[str, JsonValue]
    """The input size, interpolation, mean and SD, under their names in timm's `pretrained_cfg`."""
    tile_px: int | None = Field(default=None, ge=32, le=2048)
    """The side of the tiles that its recipe asks for."""
    resize_px: int | None = Field(default=None, ge=1, le=8192)
    """The side to which a tile is resized before the input is cropped from its centre. None is for no crop."""
    cut: str
    pooling: Pooling = "own"
    features: int
    weights_sha256: str
    precision: Precision = "fp32"
    graph_sha256: str | None = None
    graph_decides: bool = False
    """Whether the graph is part of the identity. It is in int8, but for encoders whose bags were keyed without it."""

    @property
    def files(self) -> list[str]:
        """The names of the encoder's files."""
        return [CARD_FILE, WEIGHTS_FILE, GRAPH_FILE] if self.graph_sha256 else [CARD_FILE, WEIGHTS_FILE]

    @property
    def identity(self) -> dict[str, JsonValue]:
        """All that decides the features. In fp32 a graph is only a faster way to them."""
        idle = {"title", "recipe", "tile_px", "graph_decides"} | (set() if self.graph_decides else {"graph_sha256"})
        unused = {name for name in _OPTIONAL if getattr(self, name) == EncoderCard.model_fields[name].default}
        return self.model_dump(mode="json", exclude=idle | unused)

    def kind(self, tiles: TileSettings, version: int) -> BagKind:
        """Return the kind of the bags that it makes of such tiles, under this version of the tiling."""
        apart = ("weights_sha256", "precision", "graph_sha256")
        # Versions 1 and 2 give a tile the same features unless its colours are corrected, which `colours` records.
        tiling = max(version - 1, 1)
        recipe = hash_value([tiling, {name: value for name, value in self.identity.items() if name not in apart}])
        known = {"features": self.features, "weights_sha256": self.weights_sha256, "recipe_sha256": recipe}
        known["graph_sha256"] = self.graph_sha256 if self.precision == "int8" else None
        known["colours"] = AS_STORED if version == 1 else None
        return _kind(self.title, self.precision, tiles, self.tile_px).model_copy(update=known)


def planned_kind(encoder: EncoderSettings, tiles: TileSettings) -> BagKind:
    """Return the kind of bags that these settings give, as far as it is known before the weights are fetched."""
    return _kind(encoder.title, encoder.precision, tiles, choose_recipe(encoder).recipe.tile_px)


def _kind(title: str, precision: Precision, tiles: TileSettings, recipe_px: int | None) -> BagKind:
    return BagKind(
        tool=MASTOS,
        encoder=title,
        precision=precision,
        mpp=tiles.mpp,
        tile_px=tiles.side_px(recipe_px),
        tile_um=tiles.side_px(recipe_px) * tiles.mpp,
        stain=tiles.stain,
    )


def read_card(folder: Path) -> EncoderCard | None:
    """Return the card of the encoder in this folder, or None if it holds no encoder."""
    path = folder / CARD_FILE
    return validate(EncoderCard, read_json(path), path) if path.exists() else None
