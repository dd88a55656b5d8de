"""The knet stage: the cascade's network for the tumour region."""

from typing import Any

from mastos.models.cascade.settings import KNetSettings
from mastos.tasks.ki67.parts import Part


def _make(settings: KNetSettings, backbone: Any) -> Any:
    from mastos.models.cascade.knet import KNet
    from mastos.models.cascade.region import RegionFinder

    return RegionFinder(KNet(backbone, settings), settings)


PART = Part("knet", KNetSettings, _make)
run = PART.run
