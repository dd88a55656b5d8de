"""The scnet stage: the cascade's network for the nuclei."""

from typing import Any

from mastos.models.cascade.settings import SCNetSettings
from mastos.tasks.ki67.parts import Part


def _make(settings: SCNetSettings, backbone: Any) -> Any:
    from mastos.models.cascade.nuclei import NucleusFinder
    from mastos.models.cascade.scnet import SCNet

    return NucleusFinder(SCNet(backbone, settings), settings)


PART = Part("scnet", SCNetSettings, _make)
run = PART.run
