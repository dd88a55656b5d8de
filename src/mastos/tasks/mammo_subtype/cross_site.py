"""The cross-site stage, on the development and external cohorts together."""

from functools import partial

import pandas as pd

from mastos.cohort.tables import read_stored
from mastos.models.candidates import Samples
from mastos.models.nested import fit
from mastos.models.settings import ClassifierSettings
from mastos.runtime.arrays import Floats, Ints
from mastos.tasks.cross_site import run_cross_site
from mastos.tasks.mammo_subtype.settings import params_of
from mastos.tasks.mammo_subtype.train import samples_of
from mastos.tasks.manifests import read_manifest
from mastos.tasks.study import COHORTS, StudyTask


def _fit_predict(samples: Samples, settings: ClassifierSettings, seed: int, rows: tuple[Ints, Ints]) -> Floats:
    training, held = rows
    return fit(samples.take(training), settings, seed).model.probabilities(samples.features[held])


def run(study_task: StudyTask) -> None:
    params = params_of(study_task)
    rows = pd.concat([read_manifest(study_task, cohort) for cohort in COHORTS], ignore_index=True).fillna("")
    tables = [read_stored(study_task.output("features", f"{cohort}.csv")) for cohort in COHORTS]
    # External lesions have no perturbed masks, so the stability filter plays no part here.
    measured = pd.concat(tables, ignore_index=True).fillna("").query("variant == '0'")
    samples, cases, _ = samples_of(rows, measured, params)
    run_cross_site(study_task, cases, partial(_fit_predict, samples, params.model, study_task.study.seed))
