"""The single-pass network as files."""

from pathlib import Path
from typing import Any

import torch

from mastos.bundle.weights import read_weights, restore, weights_of, write_weights
from mastos.models.nuclei.detector import SinglePassDetector
from mastos.models.nuclei.network import SinglePass, pyramid_backbone
from mastos.runtime.device import pick_device
from mastos.runtime.files import read_json, write_json
from mastos.tasks.ki67.settings import NETWORK_FILES


def write_detector(folder: Path, detector: SinglePassDetector, backbone: tuple[str, dict[str, Any]]) -> None:
    card, weights = (folder / name for name in NETWORK_FILES)
    stated = {"mpp": detector.mpp, "thresholds": detector.thresholds, "within_tumour": detector.within_tumour}
    write_json(card, {"architecture": backbone[0], "arguments": backbone[1]} | stated)
    write_weights(weights, weights_of(detector.network))


def read_detector(folder: Path) -> SinglePassDetector:
    card = read_json(folder / NETWORK_FILES[0])
    network = SinglePass(pyramid_backbone(card["architecture"], card["arguments"], pretrained=False))
    restore(network, read_weights(folder / NETWORK_FILES[1]))
    network.eval().to(pick_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
    return SinglePassDetector(network, card["mpp"], tuple(card["thresholds"]), card["within_tumour"])
