"""Settings of lesion segmentation."""

from typing import Literal

from pydantic import Field

from mastos.runtime.settings import Settings


class SegmentationSettings(Settings):
    method: Literal["contour", "region_growing", "ellipse"] = "contour"
    """How a mass is outlined. `region_growing` is the paper's."""
    max_diff: float = Field(default=0.15, gt=0, lt=1)
    """Region growing: how far a pixel may lie from the region's mean, with the box scaled to 0..1."""
    seed_reach_mm: float = Field(default=25, ge=2, le=100)
    """How far from a seed point a lesion may extend."""


class CropSettings(Settings):
    """The square around a lesion that a CNN sees."""

    pixel_mm: float = Field(default=0.5, ge=0.03, le=2)
    side_px: int = Field(default=96, ge=32, le=1024, multiple_of=16)
