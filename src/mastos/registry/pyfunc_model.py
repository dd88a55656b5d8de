"""The code that MLflow stores and serves. It only hands the request to the bundle's predictor."""

from pathlib import Path
from typing import Any

from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

from mastos.registry.serving import Served


class MastosModel(PythonModel):  # type: ignore[misc]
    # The signature is the schema. Without this, MLflow warns about missing type hints at every load.
    _skip_type_hint_validation = True

    def load_context(self, context: Any) -> None:
        self.served = Served(Path(context.artifacts["bundle"]))

    def predict(self, context: Any, model_input: Any, params: Any = None) -> Any:
        return self.served.predict(model_input)


set_model(MastosModel())
