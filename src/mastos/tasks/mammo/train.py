"""The train stage: cross-validation on the development cohort, then the bundle."""

from pathlib import Path

import pandas as pd

from mastos.bundle.bundle import Card, write_bundle
from mastos.cohort.feature_table import feature_columns
from mastos.cohort.split import too_few_patients
from mastos.cohort.tables import write_table
from mastos.report.gallery import explanations_folder
from mastos.runtime.errors import raise_all
from mastos.runtime.files import write_json
from mastos.tasks.mammo.lesions import COLUMNS
from mastos.tasks.mammo.measured import recipe_of
from mastos.tasks.mammo.methods import method_named
from mastos.tasks.mammo.settings import params_of
from mastos.tasks.mammo.unusual import image_flags, write_usual
from mastos.tasks.mammo.usable import Usable
from mastos.tasks.manifests import read_manifest
from mastos.tasks.predictions import case_status, class_answers, predictions_table
from mastos.tasks.provenance import provenance, training_params
from mastos.tasks.store import current_features
from mastos.tasks.study import StudyTask


def run(study_task: StudyTask) -> None:
    params, rows = params_of(study_task), read_manifest(study_task, "development")
    recipe, store = recipe_of(params), study_task.output("lesions", "development")
    usable = Usable(rows, current_features(study_task, "development", recipe).assign(store=store), params)
    raise_all(too_few_patients(usable.cases, params.classes))
    with explanations_folder(study_task.output("explanations", "development")) as pictures:
        learnt = method_named(params.method).learn(study_task, usable, pictures)

    card = Card(
        task=study_task.task.name,
        classes=params.classes,
        description=learnt.description,
        preprocessing=recipe | {"features": usable.names},
        params=training_params(study_task),
        provenance=provenance(study_task, rows[rows["case_id"].isin(usable.cases.index)]),
    )

    def write_files(folder: Path) -> None:
        learnt.write_files(folder)
        write_usual(folder, pd.DataFrame(usable.by_case().features), usable.measured)

    write_bundle(study_task.output("model"), card, write_files)
    answers = class_answers(learnt.probabilities, usable.cases.index, params.classes).assign(
        flags=image_flags(usable.measured)
    )
    inputs = [*COLUMNS, *feature_columns(rows)]
    write_table(
        study_task.output("internal.csv"),
        predictions_table(rows, answers, case_status(usable.measured), card.provenance.synthetic, inputs),
    )
    write_json(study_task.output("analysis.json"), learnt.analysis)
    print(f"{len(usable.cases)} cases, {len(usable.names)} features. {card.description}.")
