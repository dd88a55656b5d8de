"""A bundle behind MLflow's pyfunc interface. Registered models import `Served`, so its name is a stored format."""

from pathlib import Path

import pandas as pd
from mlflow.exceptions import MlflowException

from mastos.core import compute
from mastos.core.bundle import open_bundle
from mastos.core.errors import InputError
from mastos.study.inference import Predictor
from mastos.study.predictions import SPANS, answer_columns

_ABOUT = ("flags", "status", "reason", "synthetic", "trained_on", "endpoint", "question", "model", "model_evidence")


class Served:
    """A bundle that answers requests. Registered models also use its `bundle` and its `predict`."""

    def __init__(self, folder: Path, evidence: str) -> None:
        self.bundle = open_bundle(folder)
        self.predictor = Predictor(self.bundle, evidence)

    def predict(self, request: pd.DataFrame) -> pd.DataFrame:
        """Return the model's columns of the predictions table. A server lies in no study, and records no look."""
        try:
            with compute.locally():
                answers = self.predictor.predict_rows(self.predictor.rows_of(request), near=None)
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        task = self.predictor.task
        numbers, words = answer_columns(answers, task), ["predicted", "prediction_set"] if task.classifies else [SPANS]
        answers = answers[["case_id", *numbers, *words, *task.served, *_ABOUT]].astype(dict.fromkeys(numbers, float))
        # NaN is not JSON.
        return answers.astype(object).where(answers.notna(), None) if answers.isna().any(axis=None) else answers
