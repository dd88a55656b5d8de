"""The cascade as files: its three networks, and the thresholds that were set with all three in a row."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from mastos.core.device import pick_device
from mastos.core.files import read_json, write_json
from mastos.core.progress import note
from mastos.core.weights import read_weights, restore, weights_of, write_weights
from mastos.pathology.ki67.cascade.classes import NucleusClassifier
from mastos.pathology.ki67.cascade.detector import Cascade
from mastos.pathology.ki67.cascade.knet import KNet
from mastos.pathology.ki67.cascade.nuclei import NucleusFinder
from mastos.pathology.ki67.cascade.psvit import PSViT
from mastos.pathology.ki67.cascade.region import RegionFinder
from mastos.pathology.ki67.cascade.scnet import SCNet
from mastos.pathology.ki67.cascade.settings import KNetSettings, OnBackbone, PSViTSettings, SCNetSettings, Training
from mastos.pathology.ki67.learning.pyramid import pretrained_backbone, pyramid_backbone
from mastos.pathology.ki67.nuclei.patches import Patch, usual_nucleus_um
from mastos.pathology.ki67.nuclei.settings import DetectorCard

_CARD = "cascade.json"


@dataclass(frozen=True)
class Part:
    """One of the three networks, under the name of its settings and its files."""

    name: str
    settings_type: type[Training]
    make: Callable[[Any, Any], Any]
    """From settings and a backbone to an object that has the `network` and can `learn`."""

    def learn(
        self, settings: Training, mpp: float, root: Path, seed: int, folder: Path, patches: Sequence[Patch]
    ) -> None:
        """Train the network on the patches, and write it into `folder`."""
        card, backbone = {"settings": settings.model_dump(exclude={"backbone"})}, None
        if isinstance(settings, OnBackbone):
            backbone, card["backbone"] = pretrained_backbone(
                settings.backbone, root, settings.backbone_options, settings.coarsest_stride
            )
        torch.manual_seed(seed)
        step = self.make(settings, backbone)
        step.learn(patches, mpp, seed)
        write_json(folder / f"{self.name}.json", card)
        write_weights(folder / f"{self.name}.safetensors", weights_of(step.network))

    def read(self, folder: Path) -> Any:
        """Return the stored network as its step of the cascade."""
        card, backbone = read_json(folder / f"{self.name}.json"), None
        settings = self.settings_type(**card["settings"])
        if isinstance(settings, OnBackbone):
            backbone = pyramid_backbone(card["backbone"], settings.coarsest_stride)
        step = self.make(settings, backbone)
        restore(step.network, read_weights(folder / f"{self.name}.safetensors"))
        step.network.eval().to(pick_device())
        return step


def _knet(settings: KNetSettings, backbone: Any) -> RegionFinder:
    return RegionFinder(KNet(backbone, settings), settings)


def _scnet(settings: SCNetSettings, backbone: Any) -> NucleusFinder:
    return NucleusFinder(SCNet(backbone, settings), settings)


def _psvit(settings: PSViTSettings, _backbone: None) -> NucleusClassifier:
    return NucleusClassifier(PSViT(settings), settings)


PARTS = (Part("knet", KNetSettings, _knet), Part("scnet", SCNetSettings, _scnet), Part("psvit", PSViTSettings, _psvit))


def join(networks: Path, seed: int, folder: Path, patches: Sequence[Patch]) -> None:
    """Write a whole cascade into `folder`, from each part's network of the same name under `networks`."""
    for part in PARTS:
        shutil.copytree(networks / part.name / folder.name, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    cascade = Cascade(*(part.read(folder) for part in PARTS)).calibrated(patches, seed)
    write_json(folder / _CARD, {"thresholds": cascade.thresholds, "nucleus_um": usual_nucleus_um(patches)})


def read_cascade(folder: Path) -> Cascade:
    """Return the stored cascade as a detector."""
    region, nuclei, classes = (part.read(folder) for part in PARTS)
    card = DetectorCard(**read_json(folder / _CARD))
    note(f"Ki67 networks: PyTorch, on {pick_device()}.")
    return Cascade(region, nuclei, classes, card.thresholds, card.nucleus_um)
