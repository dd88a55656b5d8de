"""The cross-site stage, on the development and external cohorts together."""

from functools import partial

from mastos.models.mil.folds import fit_predict
from mastos.tasks.cross_site import run_cross_site
from mastos.tasks.slide_subtype.cases import usable_cases
from mastos.tasks.slide_subtype.settings import params_of
from mastos.tasks.study import COHORTS, StudyTask


def run(study_task: StudyTask) -> None:
    usable, settings = usable_cases(study_task, COHORTS), params_of(study_task).model
    run_cross_site(
        study_task,
        usable.cases,
        partial(fit_predict, usable.bags, settings, study_task.study.seed),
        trains_networks=True,
    )
