"""Registered models: putting a bundle in where only the promoter writes, and getting the same one out again."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd

from mastos.core.bundle import CARD, Bundle, open_bundle
from mastos.core.compute import scratch_folder
from mastos.core.errors import InputError, bad_input
from mastos.core.hashing import hash_file, hash_value
from mastos.registry.connection import Registry, connect, is_shared, server_uri
from mastos.registry.embedded import Embedded
from mastos.study.predictions import answer_columns

CHAMPION = "champion"
BUNDLE_TAG = "mastos.bundle"
_FILES_TAG = "mastos.files_sha256"
# Loading a model from the embedded store leaves these beside its files.
_LEFT_BY_LOADING = {"__pycache__", "registered_model_meta"}


def _registered(registry: Registry, name: str) -> Any | None:
    from mlflow.exceptions import MlflowException

    try:
        return registry.client.get_registered_model(name)
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise


def aliased(registry: Registry, name: str, alias: str = CHAMPION) -> Any | None:
    """Return the version that has this alias, or None."""
    model = _registered(registry, name)
    version = model.aliases.get(alias) if model else None
    return registry.client.get_model_version(name, str(version)) if version else None


def versions(registry: Registry, name: str, tags: str = "") -> list[Any]:
    """Return a model's versions. `tags` are further conditions in MLflow's filter syntax."""
    return list(registry.client.search_model_versions(f"name = '{name}'{tags}"))


def version_or_champion(registry: Registry, name: str, number: int | None = None) -> Any:
    """Return the version of this number or, without one, the champion. Raise InputError if there is none."""
    if number is None:
        if (champion := aliased(registry, name)) is None:
            raise bad_input(f"a champion of {name}", "none", "Promote one with `mastos promote`.")
        return champion
    if (version := _numbered(registry, name, str(number))) is None:
        raise bad_input(f"a version {number} of {name}", "none", "`mastos history` shows the versions.")
    return version


def _numbered(registry: Registry, name: str, number: str) -> Any | None:
    known = versions(registry, name) if _registered(registry, name) else []
    return next((version for version in known if str(version.version) == number), None)


def models_experiment(name: str) -> str:
    """Return the experiment for a model's files. Whoever records looks can overwrite the files of the history's."""
    return f"{name}.models"


def create_places(registry: Registry, name: str) -> str:
    """Create the registered model and the experiment for its files if need be, and return the experiment's ID."""
    if _registered(registry, name) is None:
        registry.client.create_registered_model(name, description="Promoted by Mastos. For research use only.")
    return registry.experiment(models_experiment(name))


def is_exposed(version: Any) -> bool:
    """Return whether an older Mastos put this version's files in the history, on a server that the gate writes to."""
    return is_shared() and _FILES_TAG not in version.tags


def register(registry: Registry, name: str, bundle: Bundle, evidence: str) -> str:
    """Return a version that holds this bundle intact and out of the gate's reach, made now if there is none."""
    experiment = create_places(registry, name)
    for version in versions(registry, name, f" AND tags.`{BUNDLE_TAG}` = '{bundle.id}'"):
        if not is_exposed(version):
            with scratch_folder() as scratch, suppress(InputError):
                download(registry, version, scratch)
                return str(version.version)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "model"
        _save_pyfunc(bundle, evidence, folder)
        run = registry.client.create_run(experiment, run_name=bundle.id).info
        registry.client.log_artifacts(run.run_id, str(folder), "model")
        registry.client.set_terminated(run.run_id)
        files = _hash_of_files(folder)
    origin = bundle.card.provenance
    tags = {
        BUNDLE_TAG: bundle.id,
        _FILES_TAG: files,
        "synthetic": str(origin.synthetic).lower(),
        "label_rule": ", ".join(origin.label_rules),
    }
    warning = "Trained on SYNTHETIC data: not for use on patients. " if origin.synthetic else ""
    source, description = f"{run.artifact_uri}/model", warning + bundle.card.description
    return str(registry.client.create_model_version(name, source, run.run_id, tags, description=description).version)


def _save_pyfunc(bundle: Bundle, evidence: str, folder: Path) -> None:
    import mlflow.pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, ColSpec, Schema

    from mastos.registry.serving import Served

    served = Served(bundle.folder, evidence)
    example = served.predictor.input_example()
    given = example.dropna(axis=1)

    def kind(column: pd.Series) -> str:
        return "double" if pd.api.types.is_float_dtype(column) else "string"

    # An age may come as 63, 63.5 or ">89", and MLflow converts none of these to the type of another.
    covariates = {covariate.name for covariate in bundle.card.covariates}
    kinds = {name: AnyType() if name in covariates else kind(example[name]) for name in example}
    inputs = [ColSpec(own, name, required=False) for name, own in kinds.items()]
    # MLflow drops a column that the signature lacks, and `trained_on` needs this one. A site may be a number.
    inputs.append(ColSpec(AnyType(), "site", required=False))
    reply = served.predict(given)
    numbers = answer_columns(reply, served.predictor.task)
    outputs = [ColSpec("double" if name in numbers else "string", name, required=False) for name in reply]
    mlflow.pyfunc.save_model(
        str(folder),
        python_model=str(Path(__file__).with_name("pyfunc_model.py")),
        # MLflow would decode a %20 in a plain path.
        artifacts={"bundle": bundle.folder.absolute().as_uri()},
        model_config={"evidence": evidence, "bundle": bundle.id},
        signature=ModelSignature(Schema(inputs), Schema(outputs)),
        input_example=given,
        pip_requirements=[f"mastos=={metadata.version('mastos')}"],
    )


def _bundle_in(folder: Path) -> Bundle:
    """`folder` is a bundle, or an MLflow model that holds one."""
    inside = sorted(folder.glob(f"artifacts/*/{CARD}"))
    return open_bundle(inside[0].parent if inside else folder)


def _files_in(folder: Path) -> list[str]:
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return [path.as_posix() for path in paths if _LEFT_BY_LOADING.isdisjoint(path.parts)]


def _hash_of_files(folder: Path) -> str:
    """Hash a whole MLflow model: the bundle, and the code and settings that serve it."""
    return hash_value({name: hash_file(folder / name) for name in _files_in(folder)})


def download(registry: Registry, version: Any, folder: Path) -> Bundle:
    """Return a version's bundle, if its files are still those that were registered."""
    from mlflow.artifacts import download_artifacts

    def copied() -> Path:
        source = registry.client.get_model_version_download_uri(version.name, version.version)
        return Path(download_artifacts(source, dst_path=str(folder / "registered"), tracking_uri=registry.uri))

    return _checked(version, copied)


def _checked(version: Any, copied: Callable[[], Path]) -> Bundle:
    """Return the bundle in a copy of a version's files, so that they cannot change once they have been checked."""
    title = f"version {version.version} of {version.name}"
    if BUNDLE_TAG not in version.tags:
        remedy = "Register models with `mastos promote`, or give --model the bundle's folder."
        raise bad_input(f"a registered hash for {title}", "none", remedy)
    remedy = (
        "Find out who can write the registry's files. Then restore them from a backup, promote that model again from "
        "its own commit or, if it is the champion, run `mastos rollback`."
    )
    altered = bad_input(f"the files that were registered as {title}", "others", remedy)
    model = copied()
    if _FILES_TAG in version.tags and _hash_of_files(model) != version.tags[_FILES_TAG]:
        raise altered
    try:
        bundle = _bundle_in(model)
    except InputError as error:
        # Files that match their hash are not damaged, but may need a newer Mastos.
        raise (error if _FILES_TAG in version.tags else altered) from None
    # A model may load a file merely because it is there, so one that the card does not list counts as a change.
    if bundle.id != version.tags[BUNDLE_TAG] or set(_files_in(bundle.folder)) != {CARD, *bundle.card.files}:
        raise altered
    return bundle


@contextmanager
def fetch(model: str, root: Path | None) -> Iterator[tuple[Bundle, str]]:
    """Yield the bundle at a path or `models:/` URI, and the kind of evidence that promoted it, if known."""
    if not model.startswith("models:/"):
        yield _bundle_in(Path(model).absolute()), ""
        return
    name, by_alias, alias = model.removeprefix("models:/").partition("@")
    name, _, number = (name, "", "") if by_alias else name.partition("/")
    remedy = "Promote a model with `mastos promote`, or give --model a bundle such as outputs/<name>/model."
    missing = bad_input(f"a registered model {model}", "none", remedy)
    with scratch_folder() as scratch:
        if root and not server_uri():
            with (store := Embedded(root)).lock():
                if (version := store.version(name, alias, number)) is None:
                    raise missing
                bundle = _checked(version, partial(shutil.copytree, version.folder, scratch / "registered"))
        else:
            with connect(root) as registry:
                version = aliased(registry, name, alias) if by_alias else _numbered(registry, name, number)
                if version is None:
                    raise missing
                bundle = download(registry, version, scratch)
        yield bundle, version.tags.get("evidence", "")
