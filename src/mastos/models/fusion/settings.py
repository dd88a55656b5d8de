"""Settings of the network that joins a CNN with radiomics."""

from typing import Literal

from pydantic import Field, PositiveFloat

from mastos.imaging.settings import CropSettings
from mastos.runtime.settings import Settings


class FusionSettings(Settings):
    backbone: str = Field(default="resnet18.a1_in1k", min_length=1)
    """A timm model, `hf-hub:OWNER/NAME`, or a folder."""
    coarsest_stride: Literal[8, 16, 32] = 16
    """The backbone's stages beyond it are left out."""
    crop: CropSettings = CropSettings()
    epochs: PositiveFloat = 9
    min_steps: int = Field(default=280, ge=2)
    joint_share: float = Field(default=0.3, gt=0, lt=1)
    """Of the steps, those that train the joined network. The CNN has the others to itself."""
    batch: int = Field(default=32, ge=4)
    learning_rate: float = Field(default=2e-3, gt=0, lt=1)
    joint_learning_rate: float = Field(default=5e-4, gt=0, lt=1)
    lasso_folds: int = Field(default=5, ge=2, le=20)
