"""What makes two bags comparable."""

import math
from typing import Any

from mastos.core.settings import Settings

MASTOS, TRIDENT, UNRECORDED = "Mastos", "TRIDENT", "unrecorded"
AS_STORED, CORRECTED, UNCHANGED = "as stored", "corrected", "unchanged"
_SCALE_TOLERANCE = 0.1


class BagKind(Settings):
    """How a bag was made. What it does not record is None."""

    tool: str
    features: int | None = None
    encoder: str | None = None
    weights_sha256: str | None = None
    recipe_sha256: str | None = None
    """Of the encoder's options, cut, crop, normalisation and pooling, and of the version of the tiling."""
    mpp: float | None = None
    tile_px: int | None = None
    tile_um: float | None = None
    magnification: float | None = None
    """TRIDENT's nominal one, which tells 20× from 40× where the slides' scale is unknown."""
    stain: str | None = None
    precision: str | None = None
    graph_sha256: str | None = None
    """Of an int8 graph, whose rounding is part of the features."""
    colours: str | None = None
    """`corrected` by an ICC profile or a white balance, or `as stored` by release 0.1.0. None if none was needed."""

    @classmethod
    def stored(cls, fields: dict[str, Any]) -> "BagKind":
        """Return the kind that a bundle names.

        Those without `magnification` call any bare bag CLAM's, and give TRIDENT's nominal scale as if it were true.
        """
        if "colours" not in fields and fields["tool"] == MASTOS:
            return cls.model_validate(fields | {"colours": AS_STORED})
        if "magnification" not in fields and fields["tool"] == "CLAM":
            return cls.model_validate(fields | {"tool": UNRECORDED})
        if "magnification" not in fields and fields["tool"] == TRIDENT:
            nominal = fields["mpp"] and round(10 / fields["mpp"], 3)
            return cls.model_validate(fields | {"magnification": nominal, "mpp": None, "tile_um": None})
        return cls.model_validate(fields)

    def __str__(self) -> str:
        size = f"{self.tile_px} px at {self.mpp:.3g} µm/px" if self.mpp else self.tile_um and f"{self.tile_um:.0f} µm"
        if self.magnification and not size:
            size = f"{self.tile_px} px at a nominal {self.magnification:g}×"
        parts = [
            self.encoder or "an unrecorded encoder",
            self.features and f"{self.features} features",
            f"tiles of {size or 'an unrecorded scale'}",
            self.stain == "macenko" and "Macenko normalisation",
            self.precision == "int8" and "int8",
        ]
        whose = "bags from an unrecorded tool" if self.tool == UNRECORDED else f"{self.tool} bags"
        return f"{whose} ({', '.join(str(part) for part in parts if part)})"

    def conflict(self, other: "BagKind") -> str | None:
        """Return what keeps the two kinds apart, or None. Tools prepare tiles differently, so their bags never mix."""
        # Equal weights are one encoder, under any name.
        identity = "weights_sha256" if self.weights_sha256 and other.weights_sha256 else "encoder"
        for field, said in (
            ("tool", "tool"),
            ("features", "encoder"),
            (identity, "encoder's weights" if self.encoder == other.encoder else "encoder"),
            ("recipe_sha256", "encoder's recipe or options, or the version of Mastos's tiling"),
            ("graph_sha256", "int8 graph"),
            ("tile_px", "tile size"),
            ("stain", "stain normalisation"),
            ("colours", "the correction of colours, which release 0.1.0 did not make"),
        ):
            own, theirs = getattr(self, field), getattr(other, field)
            if None not in (own, theirs) and own != theirs:
                return said
        if (self.precision == "int8") != (other.precision == "int8"):
            return "precision"
        tolerance = 1e-6 if self.tool == MASTOS else _SCALE_TOLERANCE
        for own, theirs in ((self.tile_um, other.tile_um), (self.magnification, other.magnification)):
            if own and theirs:
                return None if math.isclose(own, theirs, rel_tol=tolerance) else "scale"
        return None

    def filled_from(self, other: "BagKind") -> "BagKind":
        """Return this kind, with what only the other records."""
        return other.model_copy(update=self.model_dump(exclude_none=True))
