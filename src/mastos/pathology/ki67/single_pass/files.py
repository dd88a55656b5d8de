"""The single-pass network as files."""

from collections.abc import Callable, Sequence
from pathlib import Path

from mastos.core import compute
from mastos.core.arrays import Array, Floats
from mastos.core.files import read_json, write_json
from mastos.core.graphs import Graph
from mastos.core.progress import note
from mastos.core.weights import read_weights, restore, weights_of, write_weights
from mastos.pathology.ki67.nuclei.patches import Patch, usual_nucleus_um
from mastos.pathology.ki67.nuclei.settings import DetectorCard
from mastos.pathology.ki67.settings import NETWORK_FILES, SinglePassSettings
from mastos.pathology.ki67.single_pass.detector import SinglePassDetector

_CARD, _WEIGHTS, _GRAPH = NETWORK_FILES["single_pass"]


def learn(settings: SinglePassSettings, root: Path, seed: int, folder: Path, patches: Sequence[Patch]) -> None:
    """Train the network on the patches, and write it into `folder`."""
    import torch

    from mastos.pathology.ki67.learning.pyramid import pretrained_backbone
    from mastos.pathology.ki67.single_pass.graph import graph_of
    from mastos.pathology.ki67.single_pass.network import SinglePass
    from mastos.pathology.ki67.single_pass.training import train

    backbone, card = pretrained_backbone(settings.backbone, root)
    torch.manual_seed(seed)
    detector = train(network := SinglePass(backbone), patches, settings, seed)
    graph, precision = graph_of(network.cpu(), detector, patches, settings.precision, seed)
    stated = {"mpp": detector.mpp, "thresholds": detector.thresholds, "within_tumour": detector.within_tumour}
    write_json(folder / _CARD, card | stated | {"nucleus_um": usual_nucleus_um(patches), "precision": precision})
    write_weights(folder / _WEIGHTS, weights_of(network))
    if graph:
        (folder / _GRAPH).write_bytes(graph)


def read_detector(folder: Path) -> SinglePassDetector:
    """Return the stored network as a detector, which on a CPU runs its graph. One in int8 never runs otherwise."""
    card, graph = read_json(folder / _CARD), folder / _GRAPH
    # int8's rounding is part of the counts that the gate judged, and a GPU would count without it.
    on_the_cpu = card.get("precision") == "int8" or not compute.gpus()
    logits: Callable[[Array], Floats]
    if graph.exists() and on_the_cpu:
        logits = Graph(graph.read_bytes())
        note(f"Ki67 network: ONNX Runtime in {card.get('precision', 'fp32')}, on the CPU.")
    else:
        logits = in_pytorch(folder)
    fitted, mpp = DetectorCard(**card), SinglePassSettings(mpp=card["mpp"]).mpp
    return SinglePassDetector(logits, mpp, fitted.thresholds, card["within_tumour"], fitted.nucleus_um)


def in_pytorch(folder: Path) -> Callable[[Array], Floats]:
    """Return the stored network in PyTorch, at full precision."""
    import torch

    from mastos.core.device import pick_device
    from mastos.pathology.ki67.learning.pyramid import pyramid_backbone
    from mastos.pathology.ki67.single_pass.network import InPyTorch, SinglePass

    network = SinglePass(pyramid_backbone(read_json(folder / _CARD)))
    restore(network, read_weights(folder / _WEIGHTS))
    note(f"Ki67 network: PyTorch, on {pick_device()}.")
    return InPyTorch(network.eval().to(pick_device(), memory_format=torch.channels_last))  # type: ignore[call-overload]
