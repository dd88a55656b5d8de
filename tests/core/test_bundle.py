"""A bundle may come from a stranger, whose card vouches for whatever its files hold."""

import io
import json
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import mastos as api
from mastos.core.bundle import CARD, Card, open_bundle, reading
from mastos.core.errors import InputError
from mastos.core.graphs import Graph
from mastos.core.hashing import hash_file
from mastos.core.pretrained import build, stored_layout
from mastos.study.fold_means import fold_contents
from tests.support.bundles import V1, altered

RADIOMICS, FUSION, SLIDES, KI67 = (V1 / own / "model" for own in ("", "mammo_grade", "slide_subtype", "ki67"))
SKOPS = "estimator.skops"


def test_a_changed_file_or_a_newer_format_is_refused(tmp_path):
    folder = shutil.copytree(RADIOMICS, tmp_path / "model")
    (folder / SKOPS).write_bytes(b"other")
    with pytest.raises(InputError, match="changed or missing"):
        open_bundle(folder)
    (folder / CARD).write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade Mastos"):
        open_bundle(folder)


@pytest.mark.parametrize("name", ["../outside", "..\\outside", "C:outside", "{folder}/outside"])
def test_a_card_cannot_name_a_file_outside_its_folder(tmp_path, name):
    (tmp_path / "outside").write_text("harmless")
    listed = {name.format(folder=tmp_path): hash_file(tmp_path / "outside")}
    with pytest.raises(InputError, match="own folder"):
        open_bundle(altered(RADIOMICS, tmp_path / "model", CARD, lambda card: card["files"].update(listed)))


@pytest.mark.parametrize("name", [CARD, SKOPS])
def test_a_link_is_followed_only_into_the_cache_of_dvc(tmp_path, name):
    folder, cached = altered(RADIOMICS, tmp_path / "model"), tmp_path / "cache" / "files" / "md5" / "ab" / "cdef"
    cached.parent.mkdir(parents=True)
    (folder / name).symlink_to((folder / name).rename(cached))
    assert open_bundle(folder).id == open_bundle(RADIOMICS).id
    (folder / name).unlink()
    (folder / name).symlink_to(cached.rename(tmp_path / "elsewhere"))
    with pytest.raises(InputError, match="symbolic link"):
        open_bundle(folder)


def test_a_file_that_the_card_does_not_list_cannot_change_the_model_behind_its_id(tmp_path):
    folder = altered(KI67, tmp_path / "model")
    (folder / ".DS_Store").touch()
    assert open_bundle(folder).id == open_bundle(KI67).id
    shutil.copy(V1 / "ki67_int8" / "model" / "single_pass.onnx", folder)
    with pytest.raises(InputError, match=r"single_pass.onnx: expected only the files that bundle.json lists"):
        open_bundle(folder)


def in_skops(change):
    """The stored estimators, after `change` has edited each of the archive's files."""
    with zipfile.ZipFile(RADIOMICS / SKOPS) as old, zipfile.ZipFile(stream := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return stream.getvalue()


def with_nodes(field, value):
    def change(name, content):
        if not name.endswith(".npy") or not (nodes := np.load(io.BytesIO(content))).dtype.names:
            return content
        nodes[field][0] = value
        np.save(stream := io.BytesIO(), nodes)
        return stream.getvalue()

    return in_skops(change)


class Marking:
    """Unpickling it makes an empty file."""

    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


def test_no_pickle_among_the_estimators_is_loaded(tmp_path):
    np.save(stream := io.BytesIO(), np.array([Marking(marker := tmp_path / "marker")]), allow_pickle=True)
    stored = in_skops(lambda name, content: stream.getvalue() if name.endswith(".npy") else content)
    with pytest.raises(InputError, match="allow_pickle"):
        api.load_model(altered(RADIOMICS, tmp_path / "model", SKOPS, stored))
    assert not marker.exists()
    np.load(io.BytesIO(stream.getvalue()), allow_pickle=True)
    assert marker.exists()


def renamed(old, new):
    return lambda: in_skops(lambda _, content: content.replace(old, new))


MALFORMED = {
    "FunctionTransformer": (RADIOMICS, SKOPS, renamed(b"StandardScaler", b"FunctionTransformer")),
    "numpy.dtype": (RADIOMICS, SKOPS, renamed(b"DTypeNode", b"FunctionNode")),
    "outside its nodes": (RADIOMICS, SKOPS, lambda: with_nodes("left_child", 10**6)),
    "a tree that leads": (RADIOMICS, SKOPS, lambda: with_nodes("right_child", 0)),
    "or its features": (RADIOMICS, SKOPS, lambda: with_nodes("feature", 10**6)),
    "BadZipFile": (RADIOMICS, SKOPS, lambda: b"other"),
    "one share": (RADIOMICS, CARD, lambda card: card.update(decision={"shares": [0.5, 0.5]})),
    "with 3 numbers": (RADIOMICS, CARD, lambda card: card["classes"].pop()),
    "geometryTolerance": (RADIOMICS, CARD, lambda card: card["preprocessing"]["lesion"].update(geometryTolerance=1)),
    "'features'": (RADIOMICS, CARD, lambda card: card["preprocessing"].pop("features")),
    "timm's own": (FUSION, "fusion.json", lambda card: card.update(architecture=f"local-dir:{FUSION}")),
    "mlp_layer": (FUSION, "fusion.json", lambda card: card["arguments"].update(mlp_layer="set_exportable")),
    "out of bounds": (FUSION, "fusion.safetensors", lambda own: own["0/selected/columns"].fill(10**6)),
    "with 2 numbers": (SLIDES, "networks.safetensors", lambda own: own["slopes"].fill(np.nan)),
    "install the package": (SLIDES, CARD, lambda card: card["params"]["model"].update(architecture="os.system")),
    "installed tasks": (KI67, CARD, lambda card: card.update(task="os.system")),
}


@pytest.mark.parametrize("said", MALFORMED)
def test_a_malformed_model_is_refused_when_it_is_loaded(tmp_path, said):
    source, name, change = MALFORMED[said]
    with pytest.raises(InputError, match=said):
        api.load_model(altered(source, tmp_path / "model", name, change() if name == SKOPS else change))


@pytest.mark.parametrize(
    ("source", "name", "stated", "said"),
    [
        (SLIDES, "encoder.json", {"architecture": f"local-dir:{SLIDES}"}, "timm's own"),
        (SLIDES, "encoder.json", {"library": "transformers", "architecture": "timm_backbone"}, "of the type vit"),
        (KI67, "single_pass.json", {"architecture": f"local-dir:{KI67}"}, "timm's own"),
        (KI67, "single_pass.json", {"mpp": 0}, "mpp"),
    ],
)
def test_a_network_that_loads_with_the_first_slide_is_bad_input_too(tmp_path, mastos, source, name, stated, said):
    folder = altered(source, tmp_path / "model", name, lambda card: card.update(stated))
    options = ("--mpp", 0.5, "--model", folder, "--out", tmp_path / "out")
    outcome = mastos("predict", source.parent.name, source.parent / "synthetic.png", *options)
    assert (outcome.code, said in outcome.err) == (2, True), outcome.err
    assert not (tmp_path / "out" / "predictions.csv").exists()


def test_a_stored_network_reads_no_file_that_its_arguments_name(tmp_path):
    (named := tmp_path / "weights.pth").write_bytes(pickle.dumps("no weights"))
    for arguments in ({"checkpoint_path": named}, {"pretrained": True, "pretrained_cfg_overlay": {"file": named}}):
        with pytest.raises(Exception, match=r"(?i)weights|magic"):
            build("test_resnet", arguments)
        assert build(*stored_layout("test_resnet", arguments | {"num_classes": 3})).num_classes == 3


def graph_with(node):
    pixels, out = (helper.make_tensor_value_info(name, TensorProto.UINT8, [4]) for name in ("pixels", "out"))
    graph = helper.make_graph([node], "graph", [pixels], [out])
    return helper.make_model(
        graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    ).SerializeToString()


def test_a_graph_reads_no_other_file_and_loads_no_compiled_part(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("private").write_bytes(b"mine")

    def run(node):
        with reading(tmp_path):
            return Graph(graph_with(node))(np.zeros(4, "B")).tobytes()

    tensor = helper.make_tensor("value", TensorProto.UINT8, [4], b"four", raw=True)
    assert run(helper.make_node("Constant", [], ["out"], value=tensor)) == b"four"
    for place in ("private", tmp_path / "private", f"../..{tmp_path}/private"):
        tensor.raw_data = b"four"
        onnx.external_data_helper.set_external_data(tensor, str(place))
        tensor.ClearField("raw_data")
        with pytest.raises(InputError, match="a malformed one"):
            run(helper.make_node("Constant", [], ["out"], value=tensor))
    with pytest.raises(InputError, match="EPContext"):
        run(helper.make_node("EPContext", ["pixels"], ["out"], domain="com.microsoft", ep_cache_context="private"))


def test_a_bundle_cannot_send_the_reader_to_a_table_outside_the_users_folder(tmp_path):
    def for_a_table(card):
        card["preprocessing"]["input"], card["params"]["feature_table"] = "table", "../private.csv"

    model = api.load_model(altered(RADIOMICS, tmp_path / "model", CARD, for_a_table))
    model.input_example().to_csv(tmp_path / "private.csv", index=False)
    (cases := tmp_path / "data" / "cases.csv").parent.mkdir()
    cases.write_text("case_id\nsynthetic\n")
    with pytest.raises(InputError, match="needs the same features"):
        model.rows_of([cases])
    shutil.copy(tmp_path / "private.csv", cases.parent)
    assert len(model.rows_of([cases])) == 1


def test_the_covariates_model_must_fit_its_covariates_and_classes():
    part = {"weight": 1, "effects": [[0, 1]] * 2, "intercepts": [0, 0]}
    covariate = {"name": "side", "column": "side", "categories": {"left": 0.5, "right": 0.5}}
    model = {"covariates": [covariate], "joined": part, "alone": part}
    card = open_bundle(SLIDES).card.model_dump() | {"covariate_model": model}
    assert len(Card(**card).covariates) == 1
    for fault in ({"covariate_model": model | {"alone": part | {"effects": [[0, 1]]}}}, {"classes": list("abc")}):
        with pytest.raises(ValueError, match="each class"):
            Card(**card | fault)


@pytest.mark.parametrize(
    ("source", "said"), [(RADIOMICS, "Support vectors"), (FUSION, "highest value"), (SLIDES, ""), (KI67, "")]
)
def test_the_bundles_of_the_first_release_say_whether_they_hold_single_patients(source, said):
    held = " ".join(own.what for own in api.load_model(source).model.contents() if own.of_single_patients)
    assert said in held if said else not held


def test_a_model_with_a_member_for_each_fold_owns_up_to_a_fold_of_two_patients():
    card = open_bundle(SLIDES).card
    by_site = {"params": {"split": {"folds": 3, "keep_whole": "site"}}}
    for noted, owns_up in (
        ({}, True),
        ({"patients_in_smallest_fold": 2}, True),
        ({"patients_in_smallest_fold": 3}, False),
    ):
        assert bool(fold_contents(card.model_copy(update=by_site | {"preprocessing": noted}))) == owns_up
