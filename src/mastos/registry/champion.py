"""The current champion: its question, its predictions on today's external cohort, and whom it was trained on."""

from pathlib import Path
from typing import Any

import pandas as pd

from mastos.cohort.files import with_hashes
from mastos.cohort.tables import read_stored, write_table
from mastos.core.bundle import Bundle, Card, Provenance
from mastos.core.compute import scratch_folder
from mastos.core.errors import raise_all
from mastos.registry.connection import Registry, connect, server_uri
from mastos.registry.embedded import STORE
from mastos.registry.kept import kept_table, share
from mastos.registry.models import aliased, download
from mastos.study.predicting import predict_held_out
from mastos.study.question import changes_of_question, compare_labels
from mastos.study.splitting import Checked
from mastos.study.study import Endpoint
from mastos.study.workspace import COHORTS, TRAINING
from mastos.validation.champion import Champion
from mastos.validation.predictions import read_predictions
from mastos.validation.safeguards import Training


def run_champion(registry: Registry, endpoint: Endpoint, version: Any) -> Champion | None:
    """Return the champion's held-out predictions, or None without such cases. One for another question is refused."""
    with scratch_folder() as scratch:
        return run_bundle(endpoint, download(registry, version, scratch), scratch / "champion.csv")


def run_bundle(endpoint: Endpoint, bundle: Bundle, path: Path) -> Champion | None:
    """Do as `run_champion` does with a champion's bundle, and leave its predictions table at `path`."""
    development, external = (read_stored(endpoint.manifest(cohort)) for cohort in COHORTS)
    manifest = _kept_manifest(endpoint, bundle.card.provenance)
    compared = _require_same_question(endpoint, bundle.card, manifest, pd.concat([development, external]), development)
    predicted = predict_held_out(endpoint, bundle)
    if predicted.empty:
        return None
    write_table(path, predicted)
    training = Training.of_manifest(manifest) if manifest else None
    return Champion(read_predictions(path), training, labels_unconfirmed=not compared)


def check_question(endpoint: Endpoint, checked: Checked) -> None:
    """Refuse, before anything is trained, a study that no longer asks its champion's question."""
    if card := _champions_card(endpoint):
        rows = (
            checked.rows if "file_sha256" in checked.rows else with_hashes(checked.rows, ["file"], endpoint.hash_memo)
        )
        _require_same_question(endpoint, card, _kept_manifest(endpoint, card.provenance), rows, rows[~checked.external])


def keep_champions_manifest(endpoint: Endpoint) -> None:
    """Keep the training cases of a champion that release 0.1.0 promoted, which left them to DVC's cache."""
    if card := _champions_card(endpoint):
        _kept_manifest(endpoint, card.provenance)


def _champions_card(endpoint: Endpoint) -> Card | None:
    if not (server_uri() or (endpoint.root / STORE).is_dir()):
        return None
    with connect(endpoint.root) as registry, scratch_folder() as scratch:
        version = aliased(registry, endpoint.model_name)
        return download(registry, version, scratch).card if version else None


def _require_same_question(
    endpoint: Endpoint, card: Card, manifest: Path | None, cases: pd.DataFrame, development: pd.DataFrame
) -> bool:
    """Return whether the study's labels could be compared with those in the champion's `manifest`."""
    labels = compare_labels(read_stored(manifest) if manifest else None, cases)
    raise_all(changes_of_question(endpoint, card, development, labels))
    return labels is not None


def keep_manifest(endpoint: Endpoint, origin: Provenance) -> None:
    """Keep the list of a new champion's training cases, which each later comparison needs and no bundle holds."""
    if manifest := _kept_manifest(endpoint, origin):
        share(endpoint.root, manifest)


def _kept_manifest(endpoint: Endpoint, origin: Provenance) -> Path | None:
    """Return the study's copy of a model's development manifest, made now if need be, or None if it is nowhere."""
    # The bundles of release 0.1.0 name the whole development manifest.
    nearby = (endpoint.manifest(TRAINING), endpoint.manifest("development"))
    return kept_table(endpoint.root, origin.development_sha256, nearby, origin.development_md5)
