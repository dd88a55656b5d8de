"""What makes two bags comparable."""

import math

from mastos.runtime.settings import Settings

MASTOS = "Mastos"
_SCALE_TOLERANCE = 0.1


class BagKind(Settings):
    """None is what a bag does not record."""

    tool: str
    features: int | None = None
    encoder: str | None = None
    weights_sha256: str | None = None
    recipe_sha256: str | None = None
    """Of the encoder's options, cut and normalisation, and of the version of the tiling."""
    mpp: float | None = None
    tile_px: int | None = None
    tile_um: float | None = None
    stain: str | None = None
    precision: str | None = None

    def __str__(self) -> str:
        size = f"{self.tile_px} px at {self.mpp:.3g} µm/px" if self.mpp else self.tile_um and f"{self.tile_um:.0f} µm"
        parts = [
            self.encoder or "an unrecorded encoder",
            self.features and f"{self.features} features",
            f"tiles of {size or 'an unrecorded scale'}",
            self.stain == "macenko" and "Macenko normalisation",
            self.precision == "int8" and "int8",
        ]
        return f"{self.tool} bags ({', '.join(str(part) for part in parts if part)})"

    def conflict(self, other: "BagKind") -> str | None:
        """What keeps the two apart. Tools prepare tiles differently, so their bags never mix."""
        # Equal weights are one encoder, under any name.
        identity = "weights_sha256" if self.weights_sha256 and other.weights_sha256 else "encoder"
        for field, said in (
            ("tool", "tool"),
            ("features", "encoder"),
            (identity, "encoder's weights" if self.encoder == other.encoder else "encoder"),
            ("recipe_sha256", "encoder's options, or the version of Mastos's tiling"),
            ("tile_px", "tile size"),
            ("stain", "stain normalisation"),
        ):
            own, theirs = getattr(self, field), getattr(other, field)
            if None not in (own, theirs) and own != theirs:
                return said
        if (self.precision == "int8") != (other.precision == "int8"):
            return "precision"
        tolerance = 1e-6 if self.tool == MASTOS else _SCALE_TOLERANCE
        if self.tile_um and other.tile_um and not math.isclose(self.tile_um, other.tile_um, rel_tol=tolerance):
            return "scale"
        return None

    def filled_from(self, other: "BagKind") -> "BagKind":
        return other.model_copy(update=self.model_dump(exclude_none=True))
