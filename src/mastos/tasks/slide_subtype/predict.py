"""The predict stage."""

from mastos.tasks.predict_stage import predict_study
from mastos.tasks.slide_subtype.inference import Predictor
from mastos.tasks.study import StudyTask


def run(study_task: StudyTask) -> None:
    predict_study(study_task, Predictor)
