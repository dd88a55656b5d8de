"""The single-pass network as files."""

from collections.abc import Callable, Sequence
from pathlib import Path

from mastos.bundle.graphs import Graph
from mastos.bundle.weights import read_weights, restore, weights_of, write_weights
from mastos.imaging.nuclei.patches import Patch
from mastos.models.nuclei.detector import SinglePassDetector
from mastos.models.nuclei.settings import SinglePassSettings
from mastos.runtime import compute
from mastos.runtime.arrays import Array, Floats
from mastos.runtime.files import read_json, write_json
from mastos.tasks.ki67.settings import NETWORK_FILES

_CARD, _WEIGHTS, _GRAPH = NETWORK_FILES["single_pass"]


def learn(settings: SinglePassSettings, root: Path, seed: int, folder: Path, patches: Sequence[Patch]) -> None:
    import torch

    from mastos.models.nuclei.graph import graph_of
    from mastos.models.nuclei.network import SinglePass
    from mastos.models.nuclei.pyramid import pretrained_backbone
    from mastos.models.nuclei.training import train

    backbone, card = pretrained_backbone(settings.backbone, root)
    torch.manual_seed(seed)
    detector = train(network := SinglePass(backbone), patches, settings, seed)
    graph, precision = graph_of(network.cpu(), detector, patches, settings.precision, seed)
    stated = {"mpp": detector.mpp, "thresholds": detector.thresholds, "within_tumour": detector.within_tumour}
    write_json(folder / _CARD, card | stated | {"precision": precision})
    write_weights(folder / _WEIGHTS, weights_of(network))
    if graph:
        (folder / _GRAPH).write_bytes(graph)


def read_detector(folder: Path) -> SinglePassDetector:
    card, graph = read_json(folder / _CARD), folder / _GRAPH
    logits = Graph(graph.read_bytes()) if graph.exists() and not compute.gpus() else in_pytorch(folder)
    return SinglePassDetector(logits, card["mpp"], tuple(card["thresholds"]), card["within_tumour"])


def in_pytorch(folder: Path) -> Callable[[Array], Floats]:
    import torch

    from mastos.models.nuclei.network import InPyTorch, SinglePass
    from mastos.models.nuclei.pyramid import pyramid_backbone
    from mastos.runtime.device import pick_device

    network = SinglePass(pyramid_backbone(read_json(folder / _CARD)))
    restore(network, read_weights(folder / _WEIGHTS))
    return InPyTorch(network.eval().to(pick_device(), memory_format=torch.channels_last))  # type: ignore[call-overload]
