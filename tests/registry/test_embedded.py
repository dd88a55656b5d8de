"""The study's own store, as Mastos reads it without MLflow, against MLflow's client."""

import subprocess
import sys

import pytest

from mastos import MachineError
from mastos.registry.connection import connect
from mastos.registry.embedded import Embedded


def test_a_version_is_found_as_mlflow_finds_it(tmp_path):
    store = Embedded(tmp_path)
    assert store.version("a", "champion", "") is None
    with connect(tmp_path) as registry:
        client = registry.client
        for name in "ab":
            client.create_registered_model(name)
            for number in (1, 2, 3):
                client.create_model_version(
                    name, (tmp_path / f"{name} é%{number}").as_uri(), tags={"own": f"{name}{number}"}
                )
        client.set_registered_model_alias("a", "champion", "2")
        client.set_registered_model_alias("b", "champion", "3")
        client.delete_model_version("b", "3")
        champion = client.get_model_version_by_alias("a", "champion")
    assert store.version("a", "champion", "") == ("a", int(champion.version), champion.tags, tmp_path / "a é%2")
    assert store.version("b", "", "1").tags == {"own": "b1"}
    for absent in (("b", "champion", ""), ("b", "", "3"), ("a", "other", ""), ("a", "", "1' OR 1=1"), ("c", "", "1")):
        assert store.version(*absent) is None
    store.database.write_text("no database" * 100)
    with pytest.raises(MachineError, match="Restore it"):
        store.version("a", "champion", "")


def test_predicting_imports_no_library_that_only_training_needs():
    modules = "registry.loading pathology.ki67.model pathology.ki67.single_pass.files mammography.model"
    code = "".join(f"import mastos.{name}; " for name in [*modules.split(), "mammography.radiomics_method"])
    code += "import sys; print(*sys.modules); import mastos.pathology.subtype.model; print(*sys.modules)"
    without_networks, with_them = map(
        str.split, subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    )
    assert "torch" not in without_networks
    assert {"mlflow", "monai", "sklearn", "scipy.stats", "scipy.optimize", "matplotlib.figure"}.isdisjoint(with_them)
