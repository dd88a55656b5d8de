"""Settings of the bag classifier."""

from typing import Literal

from pydantic import Field

from mastos.runtime.settings import Settings

Architecture = Literal["clam_sb", "clam_mb", "mean_pool"]


class MilSettings(Settings):
    architecture: Architecture = "clam_sb"
    width: int = Field(default=512, ge=8, le=4096)
    attention_width: int = Field(default=256, ge=4, le=4096)
    dropout: float = Field(default=0.25, ge=0, lt=1)
    features_a_step: int = Field(default=256, ge=1)
    """Of a tile's features, a training step sees about this many. A thousand would let it learn slides by heart."""
    tiles_a_step: int | None = Field(default=2048, ge=16)
    """Of a larger bag, training sees a random sample of this many. A prediction always sees all."""
    tile_dropout: float = Field(default=0.25, ge=0, lt=1)
    clustered_tiles: int = Field(default=8, ge=1)
    """How many of the most attended tiles, and of the least, get a pseudo-label."""
    bag_weight: float = Field(default=0.7, gt=0, le=1)
    focal_gamma: float = Field(default=2, ge=0)
    learning_rate: float = Field(default=1e-4, gt=0, lt=1)
    weight_decay: float = Field(default=1e-5, ge=0, lt=1)
    min_steps: int = Field(default=1500, ge=0)
    """Bags to train on before an epoch may be kept. A small validation fold would otherwise stop too early."""
    max_epochs: int = Field(default=200, ge=1)
    patience: int = Field(default=10, ge=1)
    """Epochs without a lower validation loss before training stops."""
