"""MLflow: runs, registered models and the champion alias."""
