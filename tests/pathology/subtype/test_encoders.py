"""The fast ways to a tile's features, against PyTorch."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from mastos.core import job
from mastos.core.errors import InputError
from mastos.core.progress import note
from mastos.pathology.slides.stain import macenko_matrix
from mastos.pathology.subtype.bags import fetching
from mastos.pathology.subtype.bags.encoder import Encoder
from mastos.pathology.subtype.bags.fetching import cosines, fetch_encoder, probe_tiles
from mastos.pathology.subtype.bags.files import read_features, read_header
from mastos.pathology.subtype.bags.graph_encoder import GraphEncoder
from mastos.pathology.subtype.settings import EncoderSettings
from tests.support.slides import GLASS, tissue, write_encoder, write_svs
from tests.support.studies import imported_by

TILES = probe_tiles(4, 256, 256, seed=5)


def features(encoder, tiles, stain=None):
    return encoder.finish(encoder.begin(tiles, stain))


@pytest.fixture
def small(small_encoder, tmp_path):
    return fetch_encoder(EncoderSettings(name=str(small_encoder)), tmp_path, tmp_path), tmp_path


def test_int8_stays_close_to_pytorch_on_real_tissue(reference, tmp_path):
    pictures = sorted((reference / "slides" / "breast_tiles").glob("*/*.jpg"))[::150]
    tiles = np.stack([Image.open(path).convert("RGB").resize((256, 256)) for path in pictures])
    card = fetch_encoder(EncoderSettings(precision="int8"), tmp_path, tmp_path)
    alike = cosines(features(GraphEncoder(card, tmp_path), tiles), features(Encoder(card, tmp_path), tiles))
    assert 0.99 < alike.mean() < 0.99999


def test_the_graph_normalises_stain_as_pytorch_does(small):
    glass = np.full(3, float(GLASS))
    stain = glass, macenko_matrix(TILES, glass)
    fast, plain = (features(kind(*small), TILES, stain) for kind in (GraphEncoder, Encoder))
    assert np.abs(fast - plain).max() < np.abs(features(GraphEncoder(*small), TILES) - plain).max() / 20


def test_a_changed_graph_is_refused(small):
    (small[1] / "encoder.onnx").write_bytes(b"")
    with pytest.raises(InputError, match="graph that its card names"):
        GraphEncoder(*small)


def test_a_graph_that_answers_otherwise_is_not_kept(small_encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(fetching, "Graph", lambda _: lambda tiles: np.arange(96.0) % 2 + np.zeros((len(tiles), 1)))
    assert fetch_encoder(EncoderSettings(name=str(small_encoder)), tmp_path, tmp_path).graph_sha256 is None


def test_int8_is_recorded_never_mixes_and_is_refused_for_a_transformer(mastos, small_encoder, tmp_path):
    slide = write_svs(tmp_path / "a.svs", tissue(512, 512))
    for precision in ("fp32", "int8"):
        options = ("--encoder", small_encoder, "--precision", precision, "--out", tmp_path / precision)
        assert mastos("encode", slide, *options).code == 0
    plain, small = (read_header(tmp_path / precision / "a.h5") for precision in ("fp32", "int8"))
    assert (small.attributes["precision"], plain.kind.conflict(small.kind)) == ("int8", "precision")
    write_encoder(tmp_path / "vit", "test_vit")
    assert "precision: fp32" in mastos("encode", slide, *options, "--encoder", tmp_path / "vit").err


def test_the_log_names_the_reader_and_the_runtime_once(mastos, small_encoder, tmp_path, monkeypatch):
    monkeypatch.setenv("MASTOS_WORKERS", "1")
    monkeypatch.setattr(job, "_model", {})
    note.cache_clear()
    kinds = enumerate(("jpeg", "zlib", "zlib"))
    slides = [write_svs(tmp_path / f"{n}.svs", tissue(512, 512), compression=kind) for n, kind in kinds]
    assert mastos("encode", *slides, "--encoder", small_encoder, "--out", tmp_path / "bags").err.splitlines() == [
        "Encoder: ONNX Runtime in fp32, on the CPU.",
        "Slide reader: OpenSlide, with tiles decoded directly by simplejpeg.",
        "Slide reader: OpenSlide.",
    ]


def test_threads_and_processes_change_no_bit_and_a_second_run_needs_no_pytorch(mastos, tmp_path, monkeypatch):
    slides = [write_svs(tmp_path / f"{n}.svs", tissue(768, 768, n), compression="jpeg") for n in range(2)]
    write_encoder(encoder := tmp_path / "mine")
    assert mastos("encode", *slides, "--encoder", encoder, "--out", tmp_path / "one").code == 0
    monkeypatch.setenv("MASTOS_WORKERS", "4")
    assert "torch" not in imported_by("encode", *slides, "--encoder", encoder, "--out", tmp_path / "four")
    assert np.array_equal(*(read_features(tmp_path / name / "1.h5") for name in ("one", "four")))

    write_encoder(encoder, seed=1)
    assert mastos("encode", slides[1], "--encoder", encoder, "--out", tmp_path / "new").code == 0
    assert not np.allclose(*(read_features(tmp_path / name / "1.h5") for name in ("one", "new")))


def test_batches_halve_until_they_fit(small, monkeypatch):
    encoder, sizes = Encoder(*small), []
    expected, run = features(encoder, TILES), encoder._features

    def cramped(tiles, stain):
        sizes.append(len(tiles))
        if len(tiles) > 1:
            raise RuntimeError("applying transform") from torch.OutOfMemoryError("CUDA out of memory.")
        return run(tiles, stain)

    monkeypatch.setattr(encoder, "_features", cramped)
    encoder._fitting = 4
    assert features(encoder, TILES) == pytest.approx(expected, abs=1e-4)
    assert sizes == [4, 2, 1, 1, 1, 1]


def test_onnx_runtimes_telemetry_is_off_before_it_loads():
    script = """
import os, sys
class Watch:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            sys.exit(print(os.environ.get("ORT_DISABLE_TELEMETRY")))
sys.meta_path.insert(0, Watch())
from mastos.core.graphs import Graph
Graph(b"")
"""
    bare = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", script], env=bare, text=True) == "1\n"
