"""Registered models: putting a bundle in, and getting it out again."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd

from mastos.bundle.bundle import CARD, Bundle, open_bundle
from mastos.registry.connection import Registry, connect
from mastos.runtime.compute import scratch_folder
from mastos.runtime.errors import bad_input
from mastos.tasks.predictions import answer_columns

CHAMPION = "champion"
BUNDLE_TAG = "mastos.bundle"


def _registered(registry: Registry, name: str) -> Any | None:
    from mlflow.exceptions import MlflowException

    try:
        return registry.client.get_registered_model(name)
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise


def aliased(registry: Registry, name: str, alias: str = CHAMPION) -> Any | None:
    model = _registered(registry, name)
    version = model.aliases.get(alias) if model else None
    return registry.client.get_model_version(name, str(version)) if version else None


def versions(registry: Registry, name: str, tags: str = "") -> list[Any]:
    return list(registry.client.search_model_versions(f"name = '{name}'{tags}"))


def register(registry: Registry, name: str, bundle: Bundle, run_id: str, evidence: str) -> str:
    """The version that holds this bundle, made if there is none."""
    if existing := versions(registry, name, f" AND tags.`{BUNDLE_TAG}` = '{bundle.id}'"):
        return str(existing[0].version)
    with tempfile.TemporaryDirectory() as scratch:
        _save_pyfunc(bundle, evidence, Path(scratch) / "model")
        registry.client.log_artifacts(run_id, str(Path(scratch) / "model"), "model")
    if _registered(registry, name) is None:
        registry.client.create_registered_model(name, description="Promoted by Mastos. For research use only.")
    origin = bundle.card.provenance
    tags = {
        BUNDLE_TAG: bundle.id,
        "synthetic": str(origin.synthetic).lower(),
        "label_rule": ", ".join(origin.label_rules),
    }
    description = "Trained on SYNTHETIC data: not for use on patients. " * origin.synthetic + bundle.card.description
    source = f"{registry.client.get_run(run_id).info.artifact_uri}/model"
    return str(registry.client.create_model_version(name, source, run_id, tags, description=description).version)


def _save_pyfunc(bundle: Bundle, evidence: str, folder: Path) -> None:
    import mlflow.pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, Schema

    from mastos.registry.serving import Served

    served = Served(bundle.folder, evidence)
    example = served.predictor.input_example()
    given = example.dropna(axis=1)

    def kind(column: pd.Series) -> str:
        return "double" if pd.api.types.is_float_dtype(column) else "string"

    inputs = [ColSpec(kind(example[name]), name, required=False) for name in example]
    reply = served.predict(given)
    numbers = answer_columns(reply)
    outputs = [ColSpec("double" if name in numbers else "string", name, required=False) for name in reply]
    mlflow.pyfunc.save_model(
        str(folder),
        python_model=str(Path(__file__).with_name("pyfunc_model.py")),
        # MLflow would decode a %20 in a plain path.
        artifacts={"bundle": bundle.folder.absolute().as_uri()},
        model_config={"evidence": evidence},
        signature=ModelSignature(Schema(inputs), Schema(outputs)),
        input_example=given,
        pip_requirements=[f"mastos=={metadata.version('mastos')}"],
    )


def _bundle_in(folder: Path) -> Bundle:
    """`folder` is a bundle, or an MLflow model that holds one."""
    inside = sorted(folder.glob(f"artifacts/*/{CARD}"))
    return open_bundle(inside[0].parent if inside else folder)


def download(registry: Registry, version: Any, folder: Path) -> Bundle:
    from mlflow.artifacts import download_artifacts

    source = registry.client.get_model_version_download_uri(version.name, version.version)
    return _bundle_in(Path(download_artifacts(source, dst_path=str(folder), tracking_uri=registry.uri)))


@contextmanager
def fetch(model: str, root: Path | None) -> Iterator[tuple[Bundle, str]]:
    """The bundle at a path or `models:/` URI, and the kind of evidence that promoted it, if known."""
    if not model.startswith("models:/"):
        yield _bundle_in(Path(model)), ""
        return
    name, by_alias, alias = model.removeprefix("models:/").partition("@")
    with scratch_folder() as scratch:
        with connect(root) as registry:
            if by_alias:
                version = aliased(registry, name, alias)
            else:
                name, _, number = name.partition("/")
                known = versions(registry, name) if _registered(registry, name) else []
                version = next((entry for entry in known if str(entry.version) == number), None)
            if version is None:
                remedy = "Promote a model with `mastos promote`, or give --model a bundle such as outputs/<task>/model."
                raise bad_input(f"a registered model {model}", "none", remedy)
            bundle = download(registry, version, scratch)
        yield bundle, version.tags.get("evidence", "")
