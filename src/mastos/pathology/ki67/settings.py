"""The `ki67` section of params.yaml."""

from typing import Literal, Self

from pydantic import Field, model_validator

from mastos.cohort.settings import ScoredCohortSettings, UnfamiliarSettings
from mastos.core.graphs import Precision
from mastos.core.settings import Settings
from mastos.pathology.ki67.cascade.settings import CascadeSettings
from mastos.pathology.ki67.nuclei.settings import WindowSettings


class DeconvolutionSettings(Settings):
    """Optical densities are to base 10, as in QuPath."""

    nucleus_threshold: float = Field(default=0.04, gt=0, le=2)
    dab_threshold: float = Field(default=0.2, gt=0, le=2)
    min_area_um2: float = Field(default=10, gt=0)
    max_area_um2: float = Field(default=400, gt=0)


class SinglePassSettings(Settings):
    """The single-pass network, and its training."""

    backbone: str = Field(default="resnet18.a1_in1k", min_length=1)
    """A convolutional timm model, `hf-hub:OWNER/NAME`, or a folder. It is used down to a stride of 16."""
    mpp: float = Field(default=0.5, ge=0.2, le=1)
    steps: int | None = Field(default=None, ge=1)
    """By default it follows the annotated area."""
    batch: int = Field(default=4, ge=2)
    crop_px: int = Field(default=176, ge=64, le=1024, multiple_of=16)
    learning_rate: float = Field(default=4e-3, gt=0, lt=1)
    precision: Precision = "int8"
    """Of the backbone on a CPU. A network that would count otherwise in int8 stays in fp32."""


SCORE_COLUMNS = (
    *("score", "score_low", "score_high", "scored_by", "category", "category_14", "category_20"),
    *("global_score", "hot_spot_score", "heterogeneity", "positive_cells", "negative_cells", "counted"),
    *("sampled_share", "sampling_error"),
    *("piece_scores", "left_out", "flags"),
)
NETWORK_FILES: dict[str, tuple[str, ...]] = {
    "single_pass": ("single_pass.json", "single_pass.safetensors", "single_pass.onnx"),
    "cascade": (
        "cascade.json",
        *(f"{part}.{kind}" for part in ("knet", "scnet", "psvit") for kind in ("json", "safetensors")),
    ),
    "deconvolution": (),
}


class ScoreSettings(Settings):
    """How counted cells become a score."""

    readers_scored: Literal["global", "hot_spot", "weighted"] = "global"
    """How the study's pathologists scored. The model's `score` is made the same way."""
    hot_spot_cells: int = Field(default=500, ge=500, le=10_000)


class UnfamiliarStain(UnfamiliarSettings):
    """Another laboratory's stain is no fault in itself, and slides that cannot be scored have checks of their own."""

    flag_from: float = Field(default=2, ge=1)
    withhold_from: float | None = Field(default=None, ge=1)


class ExplainSettings(Settings):
    """How found cells are compared with marked ones."""

    match_um: float = Field(default=2.5, gt=0, le=20)
    """How near a found cell must be to a marked one."""


class Params(ScoredCohortSettings):
    """The section `ki67`."""

    model: Literal["single_pass", "cascade", "deconvolution"] = "single_pass"
    score: ScoreSettings = ScoreSettings()
    unfamiliar: UnfamiliarStain = UnfamiliarStain()
    windows: WindowSettings = WindowSettings()
    single_pass: SinglePassSettings = SinglePassSettings()
    cascade: CascadeSettings = CascadeSettings()
    deconvolution: DeconvolutionSettings = DeconvolutionSettings()
    explain: ExplainSettings = ExplainSettings()

    @model_validator(mode="after")
    def _samples_the_global_score(self) -> Self:
        if self.windows.sampling_margin and self.score.readers_scored != "global":
            raise ValueError("A sampling margin is for the global score alone. Count every window for any other")
        return self

    @property
    def mpp(self) -> float:
        """The scale that the chosen networks read slides at."""
        return self.cascade.scnet.mpp if self.model == "cascade" else self.single_pass.mpp
