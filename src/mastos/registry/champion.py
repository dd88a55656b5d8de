"""The current champion's predictions on today's external cohort, and whom it was trained on."""

from pathlib import Path
from typing import Any

from mastos.bundle.bundle import Provenance
from mastos.cohort.tables import read_stored, write_table
from mastos.registry.connection import Registry
from mastos.registry.models import download
from mastos.registry.remote import opened_stores, stored
from mastos.runtime.compute import scratch_folder
from mastos.runtime.errors import MachineError, bad_input
from mastos.runtime.hashing import hash_file
from mastos.tasks.catalog import load_predictor
from mastos.tasks.study import StudyTask
from mastos.validation.champion import Champion
from mastos.validation.predictions import read_predictions
from mastos.validation.safeguards import Training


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
        manifest = _development_manifest(run, bundle.card.provenance, scratch / "development.csv")
        return Champion(read_predictions(scratch / "champion.csv"), Training.of(read_stored(manifest)))


def _development_manifest(run: StudyTask, origin: Provenance, spare: Path) -> Path:
    """The bundle names no patient, only the address of its manifest in DVC's cache or remote."""
    if hash_file(run.manifest("development")) == origin.development_sha256:
        return run.manifest("development")
    with opened_stores(run.root) as stores:
        for store in stores:
            if content := stored(store, origin.development_md5):
                spare.write_bytes(content)
                if hash_file(spare) == origin.development_sha256:
                    return spare
    raise MachineError(
        f"The champion's development manifest (md5 {origin.development_md5}) is in neither DVC's cache nor its "
        "remote, so the patients that it was trained on are unknown. Run `dvc push --all-commits` where it was trained."
    )
