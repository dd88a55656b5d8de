"""Networks that are trained on a GPU answer there as they do on the CPU. Synthetic data."""

import numpy as np
import pytest
import torch

from mastos.models.cascade.detector import Cascade
from mastos.models.nuclei.network import SinglePass
from mastos.models.nuclei.pyramid import pyramid_backbone
from mastos.models.nuclei.settings import SinglePassSettings
from mastos.models.nuclei.training import train
from mastos.runtime.device import device_of
from mastos.stats.auroc import auroc_value
from mastos.stats.detection import matched
from tests.support.cascade import BACKBONES, outlined_patch, untrained
from tests.support.fusion import SETTINGS, halves, trained

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def cascade(patch):
    steps = [untrained(name) for name in ("knet", "scnet", "psvit")]
    for step in steps:
        step.learn([patch], 0.5, 0)
    return Cascade(*steps).calibrated([patch], 0), [step.network for step in steps]


def single_pass(patch):
    torch.manual_seed(0)
    network = SinglePass(pyramid_backbone(BACKBONES["scnet"]))
    return train(network, [patch], SinglePassSettings(steps=150, crop_px=96), 0), [network]


@pytest.mark.parametrize("learn", [cascade, single_pass])
def test_ki67(learn):
    (detector, networks), unseen = learn(outlined_patch()), outlined_patch(200, seed=1)
    assert {device_of(network).type for network in networks} == {"cuda"}
    on_gpu = detector(unseen.pixels)
    for network in networks:
        network.cpu()
    on_cpu = detector(unseen.pixels)
    assert matched(on_gpu.cells.xy, unseen.cells.xy, 5).sum() > 0.85 * len(unseen.cells)
    assert min(matched(a.cells.xy, b.cells.xy, 1).mean() for a, b in ((on_gpu, on_cpu), (on_cpu, on_gpu))) > 0.98
    assert on_gpu.cells.positive.mean() == pytest.approx(on_cpu.cells.positive.mean(), abs=0.01)
    assert np.mean(on_gpu.tumour == on_cpu.tumour) > 0.995


def test_mammogram_fusion():
    held = halves(200, seed=1)
    result = trained(halves(240), held)
    assert device_of(result.member.network).type == "cuda"
    assert auroc_value(held.samples.labels == 1, np.diff(result.evidence.logits)[:, 0]) > 0.88
    result.member.network.cpu()
    on_cpu = result.member.evidence(held.crops, held.samples.features, SETTINGS.crop)
    assert result.evidence.logits == pytest.approx(on_cpu.logits, abs=2e-4)
