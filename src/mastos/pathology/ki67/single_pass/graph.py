"""The single-pass network as a graph for the CPU, once it has been seen to count as the network does."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from mastos.core.arrays import Array
from mastos.core.graphs import Graph, Precision, exported, quantised
from mastos.pathology.ki67.learning.augmentation import IMAGE, RandStain
from mastos.pathology.ki67.nuclei.cells import Cells, Kind
from mastos.pathology.ki67.nuclei.patches import Patch
from mastos.pathology.ki67.single_pass.detector import SinglePassDetector
from mastos.pathology.ki67.single_pass.network import SinglePass
from mastos.pathology.ki67.single_pass.training import LAMP_SDS
from mastos.stats.detection import matched, overlap_score

_MOST_PATCHES, _SIDE_PX, _RESTAINED = 16, 256, 24
_LEAST_F1, _MOST_POINTS_APART, _SAME_UM = 0.95, 1, 2.5


class _FromBytes(nn.Module):
    def __init__(self, network: SinglePass) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> Tensor:
        return self.network(pixels.permute(0, 3, 1, 2).float())


def graph_of(
    network: SinglePass, detector: SinglePassDetector, patches: Sequence[Patch], precision: Precision, seed: int
) -> tuple[bytes | None, Precision]:
    """Return an ONNX graph that counts as the network does, in `precision` or else fp32. It is None if none does."""
    marked = [index for index, patch in enumerate(patches) if len(patch.cells)]
    images = [patches[index].pixels for index in np.random.default_rng(seed).permutation(marked)[:_MOST_PATCHES]]
    try:
        plain = exported(_FromBytes(network), np.zeros((1, 64, 64, 3), np.uint8), free_axes=[1, 2])
    except RuntimeError:
        return None, "fp32"
    offered: dict[Precision, bytes] = {}
    if precision == "int8":
        offered["int8"] = quantised(plain, _restained(images, seed), "backbone")
    offered["fp32"] = plain
    expected = [detector(image).cells for image in images]
    for name, graph in offered.items():
        own = replace(detector, logits=Graph(graph))
        if counts_alike(expected, [own(image).cells for image in images], detector.mpp):
            return graph, name
    return None, "fp32"


def _restained(images: list[Array], seed: int) -> list[Array]:
    """Return pieces in other stains, since another laboratory's slides must fit within int8's ranges too."""
    stain, pieces = RandStain(LAMP_SDS).set_random_state(seed), []
    for number in range(_RESTAINED):
        image = images[number % len(images)][:_SIDE_PX, :_SIDE_PX]
        filled = np.pad(image, [*((0, _SIDE_PX - side) for side in image.shape[:2]), (0, 0)], "symmetric")
        changed = stain({IMAGE: Tensor(filled.astype(np.float32)).permute(2, 0, 1)})[IMAGE]
        pieces.append(changed.permute(1, 2, 0).byte().contiguous().numpy()[None])
    return pieces


def counts_alike(first: list[Cells], second: list[Cells], mpp: float) -> bool:
    """Return whether two detectors found nearly the same cells and Ki67 index. Each list has an entry an image."""
    same = sum(
        matched(a.xy[a.kind == kind], b.xy[b.kind == kind], _SAME_UM / mpp).sum()
        for a, b in zip(first, second, strict=True)
        for kind in (Kind.POSITIVE, Kind.NEGATIVE)
    )
    one, other = Cells.joined(first), Cells.joined(second)
    return bool(
        len(one)
        and overlap_score(same, len(one), len(other)) >= _LEAST_F1
        and 100 * abs(one.positive.mean() - other.positive.mean()) <= _MOST_POINTS_APART
    )
