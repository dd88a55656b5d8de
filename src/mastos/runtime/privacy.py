"""Turn off the usage reports that our dependencies send by default."""

import os

_OFF = {
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "ORT_DISABLE_TELEMETRY": "1",
}


def disable_telemetry() -> None:
    """Call before importing DVC, MLflow, Great Expectations or ONNX Runtime. Child processes inherit the result."""
    os.environ.update(_OFF)
    # A team that relies on an EC2 instance role sets this to "false".
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
