"""The code that MLflow stores and serves. It only hands the request to the bundle's predictor."""

from pathlib import Path
from typing import Any

from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

from mastos.registry.serving import Served


class MastosModel(PythonModel):  # type: ignore[misc]
    def load_context(self, context: Any) -> None:
        self.served = Served(Path(context.artifacts["bundle"]))

    # MLflow would read annotations here as the model's schema.
    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN201
        return self.served.predict(model_input)


set_model(MastosModel())
