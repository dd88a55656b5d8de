"""The `slide_subtype` section of params.yaml."""

from typing import Any, Literal, Self

from pydantic import Field, JsonValue, PositiveFloat, field_validator, model_validator

from mastos.cohort.settings import ClassifiedCohortSettings
from mastos.core.graphs import Precision
from mastos.core.settings import Settings
from mastos.pathology.subtype.mil.settings import MilSettings

CLAM_ENCODER = "resnet50.tv_in1k"
WHOLE = "last"
AUTO_RECIPE, NO_RECIPE = "auto", "none"
USUAL_TILE_PX, FEWEST_TILES = 256, 16

Pooling = Literal["own", "class_and_mean"]


class EncoderRecipe(Settings):
    """How an encoder's authors get a tile's features. What it leaves out is as in the model's own configuration."""

    tile_px: int | None = Field(default=None, ge=32, le=2048)
    """The side of the tiles to cut, unless `tiles.size_px` gives one."""
    resize_px: int | None = Field(default=None, ge=32, le=2048)
    """A tile is resized to this, and `input_px` is cropped from its centre. Without it nothing is cropped."""
    input_px: int | None = Field(default=None, ge=32, le=2048)
    """The side of the picture that the network sees."""
    interpolation: Literal["bilinear", "bicubic"] | None = None
    mean: tuple[float, float, float] | None = None
    """Of red, green and blue, on a scale from 0 to 1, like `std`."""
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    pooling: Pooling = "own"
    """`own` is the network's output, or its class token. `class_and_mean` joins that token and the mean patch token."""

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.resize_px and not (self.input_px and self.input_px <= self.resize_px):
            raise ValueError("With `resize_px`, give an `input_px` that is no larger")
        if not all(0 <= value <= 1 for value in (*(self.mean or ()), *(self.std or ()))):
            raise ValueError("Give `mean` and `std` on a scale from 0 to 1")
        return self


class EncoderSettings(Settings):
    """The pretrained network that turns a tile into features."""

    name: str = Field(default=CLAM_ENCODER, min_length=1)
    """A foundation model such as `virchow2`, a timm model, `hf-hub:OWNER/NAME`, or a folder."""
    recipe: str | EncoderRecipe = AUTO_RECIPE
    """`auto` finds it by the name. Or give a foundation model's name, a recipe of your own, or `none`."""
    layer: str = "auto"
    """Where a convolutional network is cut. `auto` is layer3 for CLAM's encoder, and `last` for any other."""
    options: dict[str, JsonValue] = {}  # noqa: RUF012 (pydantic copies it)
    """Passed to `timm.create_model`, after those that a foundation model needs."""
    precision: Precision = "fp32"
    """int8 runs on the CPU. Its bags do not mix with those of fp32."""

    @field_validator("recipe", mode="before")
    @classmethod
    def _name_or_recipe(cls, value: Any) -> Any:
        """A faulty recipe is reported once, and not again for being no name."""
        return value if isinstance(value, str) else EncoderRecipe.model_validate(value)

    @property
    def cut(self) -> str:
        """The layer whose output is used, with `auto` resolved."""
        if self.layer != "auto":
            return self.layer
        return "layer3" if self.name.rstrip("/").endswith(CLAM_ENCODER) else WHOLE

    @property
    def title(self) -> str:
        """The name that bags record. A folder gives only its last part, so that no bag names a machine's paths."""
        name = (
            self.name if self.name.startswith("hf-hub:") else self.name.rstrip("/\\").replace("\\", "/").split("/")[-1]
        )
        return name if self.cut == WHOLE else f"{name} to {self.cut}"


class TileSettings(Settings):
    """How a slide is cut into tiles."""

    mpp: float = Field(default=0.5, ge=0.1, le=16)
    size_px: int | None = Field(default=None, ge=32, le=2048)
    """By default it is what the encoder's recipe asks for, or else 256."""
    min_tissue: float = Field(default=0.25, gt=0, le=1)
    """The share of a tile that must be tissue."""
    stain: Literal["none", "macenko"] = "none"
    budget: int | None = Field(default=None, ge=FEWEST_TILES)
    """The most tiles that are read of one slide, spread evenly over its tissue. By default all are read."""

    def side_px(self, recipe_px: int | None) -> int:
        """Return a tile's side, given the side that the encoder's recipe asks for, if any."""
        return self.size_px or recipe_px or USUAL_TILE_PX


class ExplainSettings(Settings):
    """What the attention pages show."""

    top_tiles: int = Field(default=8, ge=1, le=100)


class Params(ClassifiedCohortSettings):
    """All the settings of the slide task."""

    encoder: EncoderSettings = EncoderSettings()
    tiles: TileSettings = TileSettings()
    model: MilSettings = MilSettings()
    explain: ExplainSettings = ExplainSettings()

    @model_validator(mode="after")
    def _three_roles(self) -> Self:
        if self.split.folds < 3:
            raise ValueError("Set `split.folds` to 3 or more: one tests, one stops the training, and the rest train")
        return self
