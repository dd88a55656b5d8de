"""The single-pass network as files."""

from collections.abc import Sequence
from pathlib import Path

import torch

from mastos.bundle.weights import read_weights, restore, weights_of, write_weights
from mastos.imaging.nuclei.patches import Patch
from mastos.models.nuclei.detector import SinglePassDetector
from mastos.models.nuclei.network import SinglePass
from mastos.models.nuclei.pyramid import pretrained_backbone, pyramid_backbone
from mastos.models.nuclei.settings import SinglePassSettings
from mastos.runtime.device import pick_device
from mastos.runtime.files import read_json, write_json
from mastos.tasks.ki67.settings import NETWORK_FILES

_CARD, _WEIGHTS = NETWORK_FILES["single_pass"]


def learn(settings: SinglePassSettings, root: Path, seed: int, folder: Path, patches: Sequence[Patch]) -> None:
    from mastos.models.nuclei.training import train

    backbone, card = pretrained_backbone(settings.backbone, root)
    torch.manual_seed(seed)
    detector = train(SinglePass(backbone), patches, settings, seed)
    stated = {"mpp": detector.mpp, "thresholds": detector.thresholds, "within_tumour": detector.within_tumour}
    write_json(folder / _CARD, card | stated)
    write_weights(folder / _WEIGHTS, weights_of(detector.network))


def read_detector(folder: Path) -> SinglePassDetector:
    card = read_json(folder / _CARD)
    network = SinglePass(pyramid_backbone(card))
    restore(network, read_weights(folder / _WEIGHTS))
    network.eval().to(pick_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
    return SinglePassDetector(network, card["mpp"], tuple(card["thresholds"]), card["within_tumour"])
