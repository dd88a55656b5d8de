"""Where a model came from."""

import hashlib
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd

from mastos.bundle.bundle import Provenance
from mastos.runtime.files import read_json
from mastos.runtime.hashing import hash_file, hash_value
from mastos.tasks.predictions import any_synthetic
from mastos.tasks.study import StudyTask


def training_params(run: StudyTask) -> dict[str, object]:
    """The parameters that shape the model. Which sites are held out reaches it only through the manifest."""
    stated = run.params.model_dump(mode="json", exclude={"external_sites", "cross_site", "explain"})
    return _without_folders(stated) | {"seed": run.study.seed}


def _without_folders(value: Any) -> Any:
    """A bundle names a pretrained model's folder, but not where it lay."""
    if isinstance(value, dict):
        return {name: _without_folders(inner) for name, inner in value.items()}
    return (
        Path(value).name if isinstance(value, str) and Path(value.removeprefix("local-dir:")).is_absolute() else value
    )


def provenance(run: StudyTask, development: pd.DataFrame) -> Provenance:
    """`development` holds the manifest rows that were trained on."""
    stages = run.task.own_stages[1 : run.task.own_stages.index("train") + 1]
    prints = [read_json(run.output("fingerprints", f"{stage}.json")) for stage in stages]
    manifest = run.manifest("development")
    return Provenance(
        label_rules=tuple(sorted(set(development["label_rule"]))),
        synthetic=any_synthetic(development),
        code_sha256=hash_value([fingerprint.pop("code") for fingerprint in prints]),
        params_sha256=hash_value(training_params(run)),
        development_sha256=hash_file(manifest),
        development_md5=hashlib.md5(manifest.read_bytes(), usedforsecurity=False).hexdigest(),
        development_patients=development["patient_id"].nunique(),
        development_cases=development["case_id"].nunique(),
        development_sites=tuple(sorted(set(development["site"]))),
        versions={"mastos": metadata.version("mastos")} | {k: v for each in prints for k, v in each.items()},
    )
