"""The patches stage: cut the annotated development slides into training patches."""

import pandas as pd

from mastos.cohort.split import annotated
from mastos.cohort.tables import read_stored, write_table
from mastos.imaging.nuclei.cells import Kind
from mastos.imaging.nuclei.patches import patches_of
from mastos.runtime.files import read_json, write_json
from mastos.runtime.hashing import hash_value
from mastos.tasks.ki67.inputs import MARKS, marks_identity, marks_of
from mastos.tasks.ki67.settings import params_of
from mastos.tasks.ki67.stored_patches import write_patch
from mastos.tasks.manifests import read_manifest
from mastos.tasks.predictions import OK
from mastos.tasks.slides import slide_input, stated_mpp
from mastos.tasks.store import prune, require_unchanged
from mastos.tasks.study import StudyTask

_VERSION = 3


def run(study_task: StudyTask) -> None:
    params, store = params_of(study_task), study_task.output("patches")
    rows = read_manifest(study_task, "development")
    readable = read_stored(study_task.output("features", "development.csv"))["status"] == OK
    mpp, listed = params.mpp, []
    for row in annotated(rows[readable]).to_dict("records") if params.model != "deconvolution" else []:
        key = hash_value([_VERSION, mpp, row["file_sha256"], stated_mpp(row), marks_identity(row)])[:24]
        if not (store / f"{key}.json").exists():
            require_unchanged(row, ("file", "region", *MARKS), study_task.hash_memo)
            with slide_input(row).open() as slide:
                made = []
                for number, patch in enumerate(patches_of(slide, marks_of(slide, row), mpp)):
                    write_patch(store / (name := f"{key}.{number}.npz"), patch)
                    made.append(
                        [name, *(int((patch.cells.kind == kind).sum()) for kind in (Kind.POSITIVE, Kind.NEGATIVE))]
                    )
            write_json(store / f"{key}.json", made)
        listed += [[*entry, row["fold"]] for entry in read_json(store / f"{key}.json")]
    # Without names or scores, so that a new reader's column retrains nothing.
    table = pd.DataFrame(listed, columns=["patch", "positive", "negative", "fold"]).sort_values("patch")
    write_table(store / "index.csv", table.drop_duplicates("patch"))
    prune(store, [*table["patch"], "index.csv"])
    print(
        f"{len(table)} patches, with {table['positive'].sum()} positive and {table['negative'].sum()} negative cells."
    )
