"""The network stage: a detector for all cases, and one without each fold. A cascade is only joined here."""

from functools import partial

from mastos.runtime.files import atomic, write_json
from mastos.tasks.ki67.folds import train_each
from mastos.tasks.ki67.settings import params_of
from mastos.tasks.study import StudyTask


def run(study_task: StudyTask) -> None:
    params, seed = params_of(study_task), study_task.study.seed
    with atomic(study_task.output("networks")) as folder:
        write_json(folder / "model.json", params.model)
        if params.model == "cascade":
            from mastos.tasks.ki67.cascade import join

            train_each(study_task, folder, partial(join, study_task.output(), seed))
        elif params.model == "single_pass":
            from mastos.tasks.ki67.single_pass import learn

            train_each(study_task, folder, partial(learn, params.single_pass, study_task.root, seed))
