"""The predict stage: run the bundle on the external cohort, and join the out-of-fold predictions."""

from mastos.bundle.bundle import open_bundle
from mastos.cohort.tables import read_stored, write_table
from mastos.tasks.mammo_subtype.inference import Predictor
from mastos.tasks.predictions import study_predictions
from mastos.tasks.study import StudyTask


def run(study_task: StudyTask) -> None:
    bundle = open_bundle(study_task.output("model"))
    external = Predictor(bundle).predict_cohort(study_task, "external")
    internal = read_stored(study_task.output("internal.csv"))
    write_table(study_task.output("predictions.csv"), study_predictions(internal, external, bundle))
