"""The `mammo_subtype` section of params.yaml."""

from typing import Self, cast

from pydantic import model_validator

from mastos.cohort.settings import CohortSettings
from mastos.features.settings import LesionSettings
from mastos.models.settings import ClassifierSettings
from mastos.tasks.study import StudyTask


class Params(CohortSettings):
    feature_table: str | None = None
    """A table in the task's data folder that stands in for images."""
    features: LesionSettings = LesionSettings()
    model: ClassifierSettings = ClassifierSettings()

    @model_validator(mode="after")
    def _masks_to_perturb(self) -> Self:
        if self.feature_table and self.features.perturbation_mm:
            raise ValueError("A feature table has no masks to perturb. Unset `features.perturbation_mm`")
        return self


def params_of(run: StudyTask) -> Params:
    return cast("Params", run.params)
