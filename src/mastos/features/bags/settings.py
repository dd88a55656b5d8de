"""Settings that turn a slide into a bag."""

from typing import Literal

from pydantic import Field, JsonValue

from mastos.bundle.graphs import Precision
from mastos.runtime.settings import Settings

CLAM_ENCODER = "resnet50.tv_in1k"
WHOLE = "last"


class EncoderSettings(Settings):
    name: str = Field(default=CLAM_ENCODER, min_length=1)
    """A timm model, `hf-hub:OWNER/NAME`, or a folder."""
    layer: str = "auto"
    """Where a convolutional network is cut. `auto` is layer3 for CLAM's encoder, and `last` for any other."""
    options: dict[str, JsonValue] = {}  # noqa: RUF012 (pydantic copies it)
    """Passed to `timm.create_model`."""
    precision: Precision = "fp32"
    """int8 runs on the CPU. Its bags do not mix with those of fp32."""

    @property
    def cut(self) -> str:
        if self.layer != "auto":
            return self.layer
        return "layer3" if self.name.rstrip("/").endswith(CLAM_ENCODER) else WHOLE

    @property
    def title(self) -> str:
        """Of a folder, only its last part: a bag must not name the machine that made it."""
        name = (
            self.name if self.name.startswith("hf-hub:") else self.name.rstrip("/\\").replace("\\", "/").split("/")[-1]
        )
        return name if self.cut == WHOLE else f"{name} to {self.cut}"


class TileSettings(Settings):
    mpp: float = Field(default=0.5, ge=0.1, le=16)
    size_px: int = Field(default=256, ge=32, le=2048)
    min_tissue: float = Field(default=0.25, gt=0, le=1)
    """The share of a tile that must be tissue."""
    stain: Literal["none", "macenko"] = "none"
