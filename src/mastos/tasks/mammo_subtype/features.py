"""The features stage: segment and measure one cohort's lesions."""

from mastos.report.gallery import write_gallery
from mastos.runtime.errors import InputError, Problem
from mastos.tasks.mammo_subtype.measured import measure, recipe_of, store_measured
from mastos.tasks.mammo_subtype.settings import params_of
from mastos.tasks.manifests import read_manifest
from mastos.tasks.measuring import prune
from mastos.tasks.predictions import FAILED, any_synthetic
from mastos.tasks.study import StudyTask


def run(study_task: StudyTask, cohort: str) -> None:
    params, rows = params_of(study_task), read_manifest(study_task, cohort)
    recipe, store = recipe_of(params), study_task.output("lesions", cohort)
    store.mkdir(parents=True, exist_ok=True)
    measured = measure(rows, recipe, store, params.features.perturbation_mm if cohort == "development" else None)
    failed = measured[measured["status"] == FAILED]
    if cohort == "development" and len(failed) == len(rows):
        raise InputError(Problem("some usable development images", "none", f"The first: {failed['reason'].iloc[0]}"))
    prune(store, measured)
    images = measured[measured["variant"] == 0]
    write_gallery(store / "index.html", images if recipe["input"] == "images" else images[:0], any_synthetic(rows))
    store_measured(study_task, cohort, recipe, measured)

    print(f"{cohort}: {len(rows)} rows, {measured.attrs.get('new', 0)} measured now, {len(failed)} failed")
    if len(failed):
        print(f"The reasons are in {study_task.output('features', f'{cohort}.csv')}")
