"""The current champion's predictions on today's external cohort, and whom it was trained on."""

import hashlib
from pathlib import Path
from typing import Any

from mastos.bundle.bundle import Provenance
from mastos.cohort.tables import write_table
from mastos.registry.connection import Registry, is_shared
from mastos.registry.models import download
from mastos.registry.remote import content_at, opened_stores
from mastos.runtime.compute import scratch_folder
from mastos.runtime.errors import bad_input
from mastos.runtime.files import atomic
from mastos.runtime.hashing import hash_file
from mastos.runtime.unversioned import private_folder
from mastos.tasks.catalog import load_predictor
from mastos.tasks.study import StudyTask
from mastos.validation.champion import Champion
from mastos.validation.predictions import read_predictions
from mastos.validation.safeguards import Training

MANIFESTS = "champions"
"""The folder of the champions' development manifests, in the study and on its remote. `dvc gc` cleans neither."""


def run_champion(registry: Registry, run: StudyTask, version: Any) -> Champion | None:
    """None where there is no external case to run it on."""
    with scratch_folder() as scratch:
        bundle = download(registry, version, scratch)
        predicted = load_predictor(bundle).predict_cohort(run, "external")
        if predicted.empty:
            return None
        if run.task.classifies and set(predicted["label"]) - set(bundle.card.classes):
            remedy = "A model for another question needs another name: change `study` in params.yaml."
            raise bad_input("a champion with this study's classes", ", ".join(bundle.card.classes), remedy)
        write_table(scratch / "champion.csv", predicted)
        manifest = _kept_manifest(run, bundle.card.provenance)
        training = Training.of_manifest(manifest) if manifest else None
        return Champion(read_predictions(scratch / "champion.csv"), training)


def keep_manifest(run: StudyTask, origin: Provenance) -> None:
    """Keep the list of a new champion's training cases, which each later comparison needs and no bundle holds."""
    manifest = _kept_manifest(run, origin)
    if manifest and is_shared():
        with opened_stores(run.root) as (_, *remotes):
            for remote in remotes:
                address = _address(remote, manifest.name)
                if content_at(remote, address) != manifest.read_bytes():
                    remote.fs.makedirs(remote.fs.parent(address), exist_ok=True)
                    remote.fs.put_file(str(manifest), address)


def _address(store: Any, name: str) -> str:
    """Beside the store's files/md5, which is all that DVC lists."""
    return str(store.fs.join(store.fs.parent(store.fs.parent(store.path)), MANIFESTS, name))


def _kept_manifest(run: StudyTask, origin: Provenance) -> Path | None:
    """The study's copy of a model's development manifest, made now if need be. None if the manifest is nowhere."""
    kept = run.root / MANIFESTS / f"{origin.development_sha256}.csv"
    if kept.exists() and hash_file(kept) == origin.development_sha256:
        return kept
    if (content := _find_manifest(run, origin, kept.name)) is None:
        return None
    private_folder(kept.parent)
    with atomic(kept) as temporary:
        temporary.write_bytes(content)
    return kept


def _find_manifest(run: StudyTask, origin: Provenance, name: str) -> bytes | None:
    if hash_file(run.manifest("development")) == origin.development_sha256:
        return run.manifest("development").read_bytes()
    with opened_stores(run.root) as stores:
        for store in stores:
            for address in (_address(store, name), store.oid_to_path(origin.development_md5)):
                content = content_at(store, address)
                if content and hashlib.sha256(content).hexdigest() == origin.development_sha256:
                    return content
    return None
