"""Every network, trained for a few steps and asked for its answer on whatever device Mastos picks. Synthetic data."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

from mastos.core import plugins
from mastos.pathology.ki67.cascade.detector import Cascade
from mastos.pathology.ki67.learning.pyramid import pyramid_backbone
from mastos.pathology.ki67.settings import SinglePassSettings
from mastos.pathology.ki67.single_pass.network import SinglePass
from mastos.pathology.ki67.single_pass.training import train
from mastos.pathology.subtype.bags.encoder import Encoder
from mastos.pathology.subtype.bags.fetching import fetch_encoder, probe_tiles
from mastos.pathology.subtype.mil import training as mil
from mastos.pathology.subtype.mil.bags import Bags, Batch, sampled
from mastos.pathology.subtype.mil.settings import MilSettings
from mastos.pathology.subtype.settings import EncoderSettings
from tests.support.cascade import BACKBONES, outlined_patch, untrained
from tests.support.fusion import SETTINGS, halves, trained
from tests.support.slides import write_encoder


def cascade():
    patch, steps = outlined_patch(), [untrained(name, steps=2) for name in ("knet", "scnet", "psvit")]
    for step in steps:
        step.learn([patch], 0.5, 0)
    found = Cascade(*steps).calibrated([patch], 0)(patch.pixels)
    # So little training may find no tumour, which would leave the other two networks idle.
    nuclei, classes = steps[1](patch.pixels, 0), steps[2](patch.pixels, patch.cells.xy, 0.5)
    return np.concatenate([[found.tumour.mean()], nuclei.confidence[:5], classes])


def single_pass():
    torch.manual_seed(0)
    patch, network = outlined_patch(), SinglePass(pyramid_backbone(BACKBONES["scnet"]))
    return train(network, [patch], SinglePassSettings(steps=2, crop_px=64), 0).maps(patch.pixels)


def encoder():
    with tempfile.TemporaryDirectory() as name:
        write_encoder(source := Path(name) / "source")
        own = Encoder(fetch_encoder(EncoderSettings(name=str(source)), source, Path(name)), Path(name))
    stain = np.full(3, 240.0), np.eye(3)
    return np.stack([own.finish(own.begin(probe_tiles(2, 64, 64, 0), each)) for each in (None, stain)])


def aggregator(name):
    random, labels = np.random.default_rng(0), np.arange(24) % 2
    stored = random.normal(size=(24, 20, 8)).astype(np.float32)
    stored[labels == 1, :5, :4] += 3
    bags = Bags(stored.__getitem__, labels, np.arange(24), np.arange(24) // 12, 2)
    settings = MilSettings(max_epochs=1, min_steps=1)
    with sampled(bags, None) as samples:
        (stop,) = mil.train(name, samples, np.arange(16), [np.arange(16, 20)], settings, 0)
        network = mil.network_from(name, stop.weights, 2, settings)
        logits = mil.logits_of([network], samples.whole(np.arange(20, 24)))
    with torch.inference_mode():
        pooled = network.explain(Batch(torch.from_numpy(stored[0]), [20]).to(network.centre.device))
    return np.append(logits, pooled.evidence.cpu())


def fusion():
    result = trained(halves(24), halves(4, seed=1), SETTINGS.model_copy(update={"min_steps": 4}))
    # It goes back to a Dask client, which may have no GPU.
    assert {values.device.type for values in result.member.network.state_dict().values()} == {"cpu"}
    return np.append(result.evidence.logits, result.evidence.heat)


NETWORKS = {"cascade": cascade, "single_pass": single_pass, "encoder": encoder, "fusion": fusion}
NETWORKS |= {name: partial(aggregator, name) for name in plugins.installed(plugins.AGGREGATORS)}
