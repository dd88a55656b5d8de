"""The `ki67` section of params.yaml."""

from typing import Literal, cast

from pydantic import Field

from mastos.cohort.settings import CohortSettings, Name
from mastos.features.nuclei.settings import DeconvolutionSettings, WindowSettings
from mastos.models.cascade.settings import CascadeSettings
from mastos.models.nuclei.settings import SinglePassSettings
from mastos.runtime.settings import Settings
from mastos.tasks.study import StudyTask

NETWORK_FILES: dict[str, tuple[str, ...]] = {
    "single_pass": ("single_pass.json", "single_pass.safetensors", "single_pass.onnx"),
    "cascade": (
        "cascade.json",
        *(f"{part}.{kind}" for part in ("knet", "scnet", "psvit") for kind in ("json", "safetensors")),
    ),
    "deconvolution": (),
}


class ScoreSettings(Settings):
    readers_scored: Literal["global", "hot_spot"] = "global"
    """How the study's pathologists scored. The model's `score` is made the same way."""
    hot_spot_cells: int = Field(default=500, ge=500, le=10_000)


class ExplainSettings(Settings):
    match_um: float = Field(default=2.5, gt=0, le=20)
    """How near a found cell must be to a marked one."""


class Params(CohortSettings):
    classes: tuple[Name, ...] = Field(default=(), max_length=0)
    model: Literal["single_pass", "cascade", "deconvolution"] = "single_pass"
    score: ScoreSettings = ScoreSettings()
    windows: WindowSettings = WindowSettings()
    single_pass: SinglePassSettings = SinglePassSettings()
    cascade: CascadeSettings = CascadeSettings()
    deconvolution: DeconvolutionSettings = DeconvolutionSettings()
    explain: ExplainSettings = ExplainSettings()

    @property
    def mpp(self) -> float:
        """The scale that the chosen networks read slides at."""
        return self.cascade.scnet.mpp if self.model == "cascade" else self.single_pass.mpp


def params_of(run: StudyTask) -> Params:
    return cast("Params", run.params)
