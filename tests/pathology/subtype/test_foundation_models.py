"""Foundation models by name, hub ID and folder, against the features that their publishers' code gives."""

import json
import re
import shutil
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from huggingface_hub import constants
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, LocalEntryNotFoundError
from PIL import Image
from safetensors.torch import load_file, save_file

import mastos as api
from mastos.core.errors import InputError
from mastos.core.settings import validate
from mastos.pathology.subtype.bags import fetching
from mastos.pathology.subtype.bags.card import planned_kind, read_card
from mastos.pathology.subtype.bags.encoder import Encoder
from mastos.pathology.subtype.bags.fetching import cosines, fetch_encoder, probe_tiles
from mastos.pathology.subtype.bags.foundation import FOUNDATION_MODELS
from mastos.pathology.subtype.bags.graph_encoder import GraphEncoder
from mastos.pathology.subtype.extraction import BagExtractor, keep_encoder
from mastos.pathology.subtype.settings import EncoderSettings, Params, TileSettings
from tests.support.foundation import IMAGENET, PUBLISHED, SMALL, features_of, prepared
from tests.support.slides import tissue, write_encoder, write_svs

ROOT = Path(__file__).parents[3]
# Pillow rounds a resized tile to bytes, and PyTorch does not. The other of the two filters is off by over 0.02.
ROUNDING = 0.01


@cache
def tiles_of(side):
    return probe_tiles(3, side, side, seed=2)


def gap(found, expected):
    """The error, as a share of how much the tiles' features differ from each other."""
    assert found.shape == expected.shape
    return np.linalg.norm(found - expected) / np.linalg.norm(expected - expected.mean(axis=0))


def encoded(folder, tiles):
    encoder = Encoder(read_card(folder), folder)
    return encoder.finish(encoder.begin(tiles, None))


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    """A transformer gets its graph, which takes a second, only `with_graph`."""
    most = fetching._MOST_TRANSFORMER_WEIGHTS

    def run(name, with_graph=False, **settings):
        monkeypatch.setattr(fetching, "_MOST_TRANSFORMER_WEIGHTS", most if with_graph else 0)
        shutil.rmtree(tmp_path / "copy", ignore_errors=True)
        return fetch_encoder(EncoderSettings(name=str(name), **settings), tmp_path, tmp_path / "copy")

    run.features = lambda tiles: encoded(tmp_path / "copy", tiles)
    run.by_graph = lambda tiles: GraphEncoder(read_card(tmp_path / "copy"), tmp_path / "copy").begin(tiles, None)
    return run


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Return where a model's files lie in an empty cache of the hub, which cannot be reached."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setenv("MASTOS_CACHE", str(tmp_path / "cache"))

    def snapshot(hub_id):
        (refs := tmp_path / "hub" / f"models--{hub_id.replace('/', '--')}" / "refs").mkdir(parents=True, exist_ok=True)
        (refs / "main").write_text("0" * 40)
        return refs.parent / "snapshots" / ("0" * 40)

    return snapshot


@pytest.mark.parametrize("name", [model.name for model in FOUNDATION_MODELS])
def test_a_name_gives_the_publishers_features_and_then_needs_no_hub(name, hub, fetch, tmp_path, capfd):
    model = PUBLISHED[name]
    reference, tiles = model.write(hub(model.hub_id)), tiles_of(model.tile_px)
    # UNI2-h's size is among its options, and not in its config.json.
    card = fetch(name, with_graph=True, options=SMALL if name == "uni2-h" else {})
    shutil.rmtree(tmp_path / "hub")
    # Under tracing, Hibou resamples its position embeddings in a way that ONNX lacks. It quietly stays in PyTorch.
    assert (card.graph_sha256 is None, capfd.readouterr().out) == (name.startswith("hibou"), "")
    ways = [fetch.features, fetch.by_graph] if card.graph_sha256 else [fetch.features]
    assert max(gap(own(tiles), reference(tiles)) for own in ways) < ROUNDING
    assert card.kind(TileSettings(), 1).tile_px == model.tile_px
    assert planned_kind(EncoderSettings(name=name), TileSettings()).conflict(card.kind(TileSettings(), 1)) is None


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("uni", {"recipe": {"interpolation": "bicubic"}, "options": {"init_values": 1e-5}}),
        ("kaiko-vitl14", {"recipe": "none"}),
        ("prov-gigapath", {"recipe": "none"}),
        ("virchow2", {"options": {"act_layer": "gelu"}}),
    ],
)
def test_one_wrong_step_is_far_outside_that_tolerance(name, fault, hub, fetch):
    model = PUBLISHED[name]
    reference, tiles = model.write(hub(model.hub_id)), tiles_of(model.tile_px)
    fetch(name, **fault)
    assert gap(fetch.features(tiles), reference(tiles)) > 2 * ROUNDING


def test_uni2_is_built_at_its_published_size():
    (model,) = (model for model in FOUNDATION_MODELS if model.name == "uni2-h")
    assert {name: model.options[name] for name in SMALL} == {"embed_dim": 1536, "depth": 24, "num_heads": 24}


@pytest.mark.parametrize("name", ["virchow2", "midnight"])
def test_the_hub_id_and_folders_are_the_same_encoder(name, hub, fetch, tmp_path):
    model = PUBLISHED[name]
    model.write(snapshot := hub(model.hub_id))
    for copy in (model.hub_id.partition("/")[2], "renamed"):
        shutil.copytree(snapshot, tmp_path / copy)
    ways = [f"hf-hub:{model.hub_id}", f"hf-hub:{model.hub_id}@main", snapshot, f"./{model.hub_id.partition('/')[2]}/"]
    cards = [fetch(name.upper()), *map(fetch, ways), fetch("renamed", recipe=name)]
    assert [(card.recipe, card.pooling, card.identity) for card in cards] == [
        (name, "class_and_mean", cards[0].identity)
    ] * 6


def test_a_copy_that_may_be_a_foundation_model_must_say_which(hub, fetch, tmp_path):
    PUBLISHED["prov-gigapath"].write(tmp_path / "weights")
    PUBLISHED["virchow2"].write(hub("someone/Virchow2"))
    (tmp_path / "large").mkdir()
    (tmp_path / "large" / "config.json").write_text(json.dumps({"model_type": "dinov2", "hidden_size": 1536}))
    for name, said in (("weights", "prov-gigapath"), ("hf-hub:someone/Virchow2", "virchow2"), ("large", "midnight")):
        with pytest.raises(InputError, match=rf"may be {said}\. Set `encoder.recipe`"):
            fetch(name)
    assert (fetch("weights", recipe="none").resize_px, fetch("weights", recipe="prov-gigapath").resize_px) == (
        None,
        256,
    )
    (tmp_path / "weights").rename(tmp_path / "UNI")
    with pytest.raises(InputError, match="expected uni, which is a vit_large_patch16_224"):
        fetch("UNI")


def test_swiglu_without_its_activation_is_refused(fetch, tmp_path):
    write_encoder(tmp_path / "mine", "test_vit", mlp_layer=timm.layers.SwiGLUPacked)
    with pytest.raises(InputError, match="act_layer: silu"):
        fetch("mine", options={"mlp_layer": "SwiGLUPacked"})


def test_the_command_cuts_the_recipes_tiles_and_never_mixes_two_recipes(hub, mastos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reference, pixels = PUBLISHED["h-optimus-0"].write(hub("bioptimus/H-optimus-0")), tissue(448, 448)
    slide = write_svs(tmp_path / "a.svs", pixels)
    for _ in range(2):
        # The folder of the bags has the model's name, and is not taken for the model.
        outcome = mastos("encode", slide, "--encoder", "h-optimus-0", "--out", "h-optimus-0")
        assert (outcome.code, "4 tiles" in outcome.out, "by the recipe h-optimus-0" in outcome.out) == (0, True, True)
    assert len(list(tmp_path.glob("cache/encoders/*/"))) == 1
    bag = api.Bag(tmp_path / "h-optimus-0" / "a.h5")
    assert gap(bag.features, reference([pixels[y : y + 224, x : x + 224] for x, y in bag.coords])) < ROUNDING
    for other in ({"pooling": "class_and_mean"}, {"resize_px": 256, "input_px": 224}):
        (refused,) = api.encode(slide, "h-optimus-0", encoder="h-optimus-0", recipe={"tile_px": 224} | other)
        assert "no other bag in the way" in str(refused.error)


def test_a_recipe_of_ones_own_crops_alike_in_the_graph_and_in_pytorch(fetch, tmp_path):
    network = write_encoder(tmp_path / "mine")
    network.reset_classifier(0)
    recipe = {"resize_px": 300, "input_px": 224, "interpolation": "bicubic", "mean": IMAGENET[0], "std": IMAGENET[1]}
    card, tiles = fetch("mine", recipe=recipe), tiles_of(256)
    expected = features_of(network, prepared(IMAGENET, 300, "bicubic"), tiles)
    assert gap(fetch.features(tiles), expected) < ROUNDING
    assert gap(GraphEncoder(card, tmp_path / "copy").begin(tiles, None), expected) < ROUNDING
    with pytest.raises(InputError, match="a class token"):
        fetch("mine", recipe={"pooling": "class_and_mean"})


@pytest.mark.parametrize(
    ("recipe", "said"),
    [
        ({"mean": [124, 116, 104]}, "from 0 to 1"),
        ({"resize_px": 200, "input_px": 224}, "no larger"),
        ({"poling": "own"}, "Did you mean `pooling`"),
        (None, "encoder.recipe"),
    ],
)
def test_a_faulty_recipe_is_one_problem(recipe, said):
    with pytest.raises(InputError, match=said) as raised:
        validate(Params, {"encoder": {"recipe": recipe}}, None)
    assert len(raised.value.problems) == 1


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"name": "virchov2"}, "Did you mean `virchow2`?"),
        ({"name": "gigapath"}, "Did you mean `prov-gigapath`?"),
        ({"name": "hibou"}, "Did you mean `hibou-b` or `hibou-l`?"),
        ({"name": "paige-ai/Virchow2"}, "Did you mean `hf-hub:paige-ai/Virchow2`?"),
        ({"name": "facebook/dinov2-small"}, "write `hf-hub:facebook/dinov2-small`"),
        ({"name": "resnet50.tv_in1"}, "Did you mean `resnet50.tv_in1k`?"),
        ({"name": "uni", "recipe": "unii"}, "Did you mean `uni`?"),
    ],
)
def test_a_misspelt_name_gets_the_closest(settings, said, hub, fetch):
    with pytest.raises(InputError, match=re.escape(said)):
        fetch(**settings)


def test_a_gated_model_names_its_page_and_an_absent_hub_is_the_machines_fault(hub, mastos, tmp_path, monkeypatch):
    command = ("encode", write_svs(tmp_path / "a.svs", tissue(256, 256)), "--encoder", "uni", "--out", tmp_path)
    outcome = mastos(*command)
    assert (outcome.code, "give its folder as the name" in outcome.err) == (3, True)

    def refuse(*_, **__):
        raise GatedRepoError("gated", response=MagicMock(status_code=401))

    monkeypatch.setattr("mastos.core.pretrained.hf_hub_download", refuse)
    outcome = mastos(*command)
    assert (outcome.code, "https://huggingface.co/MahmoodLab/UNI, then run `hf auth" in outcome.err) == (2, True)

    def refuse_token(*_, **__):
        raise LocalEntryNotFoundError("No connection.") from HfHubHTTPError("", response=MagicMock(status_code=403))

    monkeypatch.setattr("mastos.core.pretrained.hf_hub_download", refuse_token)
    outcome = mastos(*command)
    assert (outcome.code, "a token that may read gated models" in outcome.err) == (3, True)


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("file", "changes", "said"),
    [
        ("config.json", {"num_hidden_layers": 2}, "missing, such as"),
        ("config.json", {"architectures": None, "auto_map": {}}, "no code of its own"),
        ("config.json", {"num_register_tokens": 8}, "of another shape, such as embeddings.register_tokens"),
        ("config.json", {"num_hidden_layers": 0}, "left over, such as"),
        ("config.json", {"hidden_size": "wide"}, "does not build"),
        ("preprocessor_config.json", {"image_processor_type": "CLIPImageProcessor"}, "found CLIPImageProcessor"),
        ("preprocessor_config.json", {"do_rescale": False}, "found other settings"),
        ("preprocessor_config.json", {"size": {"height": 224, "width": 448}}, "found other settings"),
        ("preprocessor_config.json", None, "expected a preprocessor_config.json"),
        ("model.safetensors", None, "expected model.safetensors or"),
        ("model.safetensors", b"half a file", "a damaged file"),
    ],
)
def test_a_transformers_model_that_cannot_be_reproduced_is_refused(file, changes, said, fetch, tmp_path):
    PUBLISHED["hibou-b"].write(folder := tmp_path / "mine")
    if changes is None:
        (folder / file).unlink()
    elif isinstance(changes, bytes):
        (folder / file).write_bytes(changes)
    else:
        edit(folder / file, **changes)
    with pytest.raises(InputError, match=said):
        fetch(folder)


def test_what_only_timm_can_do_is_refused_for_a_transformers_model(fetch, tmp_path):
    PUBLISHED["hibou-b"].write(folder := tmp_path / "mine")
    for settings in ({"options": {"depth": 1}}, {"layer": "layer3"}, {"recipe": "virchow2"}):
        with pytest.raises(InputError, match="which is in the transformers format"):
            fetch(folder, **settings)
    with pytest.raises(InputError, match="precision: fp32"):
        fetch(folder, precision="int8")
    (folder / "config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(InputError, match="of the type bert"):
        fetch(folder)


def test_shards_and_pickles_are_the_same_weights_and_are_kept_under_their_published_names(fetch, tmp_path):
    PUBLISHED["hibou-b"].write(folder := tmp_path / "mine")
    edit(folder / "config.json", _attn_implementation="someone/kernel", quantization_config={"quant_method": "gptq"})
    whole, weights = fetch(folder), load_file(folder / "model.safetensors")
    assert set(load_file(tmp_path / "copy" / "encoder.safetensors")) == set(weights)
    assert not {"_attn_implementation", "quantization_config", "auto_map"} & set(whole.arguments)
    shards = {name: f"{number % 2}.safetensors" for number, name in enumerate(weights)}
    for shard in set(shards.values()):
        save_file({name: weights[name] for name in weights if shards[name] == shard}, folder / shard)
    torch.save(weights, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    assert fetch(folder) == whole
    (folder / "pytorch_model.bin").unlink()
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    assert fetch(folder) == whole


def test_real_dinov2_gives_its_librarys_features_in_both_formats(reference, fetch):
    from transformers import AutoImageProcessor, AutoModel

    pictures = sorted((reference / "slides" / "breast_tiles").glob("*/*.jpg"))[::400][:3]
    tiles = np.stack([Image.open(path).convert("RGB").resize((256, 256)) for path in pictures])
    assert fetch("hf-hub:facebook/dinov2-small", with_graph=True).features == 384
    processor = AutoImageProcessor.from_pretrained("facebook/dinov2-small", local_files_only=True)
    network = AutoModel.from_pretrained("facebook/dinov2-small", local_files_only=True)
    with torch.inference_mode():
        expected = network(**processor(list(map(Image.fromarray, tiles)), return_tensors="pt")).pooler_output.numpy()
    of_transformers = fetch.features(tiles)
    assert max(gap(of_transformers, expected), gap(fetch.by_graph(tiles), expected)) < 1e-4

    name = "vit_small_patch14_dinov2.lvd142m"
    fetch(name, recipe={"resize_px": 256, "input_px": 224})
    network = timm.create_model(name, pretrained=True, dynamic_img_size=True).eval()
    of_timm = fetch.features(tiles)
    assert gap(of_timm, features_of(network, prepared(IMAGENET, 256, "bicubic"), tiles)) < 1e-4
    # The two libraries resample the position embeddings from 518 px with different filters.
    assert cosines(of_timm, of_transformers).min() > 0.99


def test_a_card_without_the_recipes_fields_keeps_its_identity():
    folder = ROOT / "tests" / "stored" / "v1" / "slide_subtype" / "model"
    stored = json.loads((folder / "encoder.json").read_text())
    assert read_card(folder).identity == {name: value for name, value in stored.items() if name != "title"}


@pytest.fixture
def keep(tmp_path, capsys):
    """Run a study's `encoder` stage. Return what it said, and the key and kind of a slide's bag."""

    def run(encoder, size_px=256):
        params = Params(encoder=encoder, tiles={"size_px": size_px})
        manifest = pd.DataFrame({"file": ["a.svs"]})
        capsys.readouterr()
        workspace = SimpleNamespace(params=params, root=tmp_path, hash_memo=None, read_manifest=lambda _: manifest)
        keep_encoder([workspace], tmp_path / "encoder")
        extractor = BagExtractor.of(tmp_path / "encoder", params.tiles)
        return capsys.readouterr().out, extractor.slide_key(["a"]), extractor.recipe.kind

    return run


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("hf-hub:prov-gigapath/prov-gigapath", "differs from its authors' in resize_px."),
        ("prov-gigapath", "differs from its authors' in resize_px."),
        ("weights", "may be a foundation model"),
    ],
)
def test_a_study_from_before_its_recipe_keeps_its_bags_until_it_chooses(name, said, hub, keep, tmp_path):
    PUBLISHED["prov-gigapath"].write(hub(name.removeprefix("hf-hub:")) if ":" in name else tmp_path / name)
    _, key, kind = keep({"name": name, "recipe": "none"})
    (tmp_path / "encoder" / "asked.json").write_text(json.dumps({"name": name, "layer": "auto", "options": {}}))
    (tmp_path / "encoder" / "source.json").unlink()
    for _ in range(2):
        warning, kept, _ = keep({"name": name})
        assert (said in warning, "`encoder.recipe` to prov-gigapath" in warning, kept) == (True, True, key)
    silence, kept, _ = keep({"name": name, "recipe": "none"})
    assert ("Warning" in silence, kept) == (False, key)
    _, new_key, new_kind = keep({"name": name, "recipe": "prov-gigapath"})
    assert (new_key != key, "recipe" in kind.conflict(new_kind)) == (True, True)


def test_a_study_is_warned_of_tiles_that_its_encoder_is_not_meant_for(hub, keep):
    PUBLISHED["virchow2"].write(hub("paige-ai/Virchow2"))
    (warning, _, stated), (silence, key, own) = keep({"name": "virchow2"}), keep({"name": "virchow2"}, None)
    assert ("tiles of 224 px, not 256" in warning, stated.tile_px, silence, own.tile_px) == (True, 256, "", 224)
    assert keep({"name": "virchow2"}, 224)[1] == key


def test_the_manual_lists_each_model_as_it_is():
    page = (ROOT / "docs" / "encoders.md").read_text()
    for model in FOUNDATION_MODELS:
        (row,) = re.findall(rf"^\| `{model.name}` \|.*", page, re.MULTILINE)
        features = model.width * (2 if model.recipe.pooling == "class_and_mean" else 1)
        assert (f"| {features:,} |" in row, f"| {model.recipe.tile_px or 256} |" in row) == (True, True), row
