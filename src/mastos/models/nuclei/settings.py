"""Settings of the single-pass network."""

from pydantic import Field

from mastos.bundle.graphs import Precision
from mastos.runtime.settings import Settings


class SinglePassSettings(Settings):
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
