"""On a GPU, networks answer as they do on the CPU. Synthetic data."""

import numpy as np
import pytest
import torch

from mastos.core.device import device_of
from mastos.pathology.ki67.cascade.detector import Cascade
from mastos.pathology.ki67.learning.pyramid import pyramid_backbone
from mastos.pathology.ki67.settings import SinglePassSettings
from mastos.pathology.ki67.single_pass.network import SinglePass
from mastos.pathology.ki67.single_pass.training import train
from mastos.pathology.subtype.bags.encoder import Encoder
from mastos.pathology.subtype.bags.fetching import cosines, fetch_encoder, probe_tiles
from mastos.pathology.subtype.bags.files import read_features
from mastos.pathology.subtype.mil import training as mil
from mastos.pathology.subtype.mil.bags import Bags, sampled
from mastos.pathology.subtype.mil.settings import MilSettings
from mastos.pathology.subtype.settings import EncoderSettings
from mastos.stats.auroc import auroc_value
from mastos.stats.detection import matched
from tests.support.cascade import BACKBONES, outlined_patch, untrained
from tests.support.fusion import SETTINGS, halves, trained
from tests.support.slides import tissue, write_svs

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


@pytest.mark.parametrize("stain", ["none", "macenko"])
def test_bags(mastos, tmp_path, monkeypatch, stain):
    slide, bags = write_svs(tmp_path / "a.svs", np.tile(tissue(1024, 768), (3, 4, 1)), compression="jpeg"), []
    for device in ("cuda", "cpu"):
        monkeypatch.setenv("MASTOS_DEVICE", device)
        assert mastos("encode", slide, "--stain", stain, "--out", tmp_path / device).code == 0
        bags.append(read_features(tmp_path / device / "a.h5"))
    assert not np.array_equal(*bags)
    assert cosines(*bags).min() > 0.9999


def test_batches_shrink_when_the_gpu_is_full(tmp_path):
    encoder, tiles = (
        Encoder(fetch_encoder(EncoderSettings(), tmp_path, tmp_path), tmp_path),
        probe_tiles(128, 256, 256, 0),
    )
    assert encoder.begin(tiles, None)[0].is_pinned()
    expected = encoder.finish(encoder.begin(tiles, None))
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 200e6) / torch.cuda.mem_get_info()[1])
    try:
        features = encoder.finish(encoder.begin(tiles, None))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert encoder._fitting < encoder.batch
    assert cosines(features, expected).min() > 0.9999


@pytest.mark.parametrize("name", ["clam_sb", "transformer", "linear_probe", "witness_probe"])
def test_aggregators(name):
    random, labels = np.random.default_rng(0), np.arange(60) % 2
    stored = random.normal(size=(60, 100, 16)).astype(np.float32)
    stored[labels == 1, :10, :4] += 3
    bags, settings = Bags(stored.__getitem__, labels, np.arange(60), np.zeros(60), 2), MilSettings(max_epochs=25)
    with sampled(bags, None) as samples:
        (stop,) = mil.train(name, samples, np.arange(30), [np.arange(30, 40)], settings, 0)
        network, held = mil.network_from(name, stop.weights, 2, settings), list(samples.whole(np.arange(40, 60)))
    assert device_of(network).type == "cuda"
    (on_gpu,) = mil.logits_of([network], held)
    assert auroc_value(labels[40:] == 1, np.diff(on_gpu)[:, 0]) > 0.95
    assert on_gpu == pytest.approx(mil.logits_of([network.cpu()], held)[0], abs=2e-4)


def test_mammogram_fusion():
    held = halves(200, seed=1)
    result = trained(halves(240), held)
    assert auroc_value(held.samples.labels == 1, np.diff(result.evidence.logits)[:, 0]) > 0.88
    on_cpu = result.member.evidence(held.crops, held.samples.features, SETTINGS.crop)
    assert result.evidence.logits == pytest.approx(on_cpu.logits, abs=2e-4)
