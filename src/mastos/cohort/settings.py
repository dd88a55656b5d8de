"""Settings of a task's cohort: its question, how a call is made, and who is held out."""

import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from mastos.cohort.names import key
from mastos.core.settings import Settings

SUBTYPES = ("luminal_a", "luminal_b", "her2_enriched", "tnbc")
GRADES = ("grade_2", "grade_3")
IN_A_SET = "|"
"""What joins the classes of a prediction set."""
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class SplitSettings(Settings):
    """How patients are divided into folds, and held out by date."""

    folds: int = Field(default=5, ge=2, le=20)
    keep_whole: Literal["patient", "site"] = "patient"
    """What no two folds share."""
    hold_out_from: datetime.date | None = None
    """For a lab with one site: patients first seen on or after this `date` are held out, as local evidence."""
    patient_ids_per_site: bool = False
    mix_label_rules: bool = False

    @field_validator("hold_out_from", mode="before")
    @classmethod
    def _quoted(cls, stated: object) -> object:
        if stated is not None and not isinstance(stated, str):
            raise ValueError('Write it in quotes, as "2024-02-01": DVC cannot read a bare date')
        return stated


class CrossSiteSettings(Settings):
    """Settings of the cross-site study."""

    cohorts: dict[Name, tuple[Name, ...]] = {}  # noqa: RUF012 (pydantic copies it)
    """Sites to treat as one cohort, under its name. Every other site is its own."""


class DecisionSettings(Settings):
    """Where none is given, the model's calls treat all classes evenly."""

    class_: Name | None = Field(default=None, alias="class")
    sensitivity: float | None = Field(default=None, gt=0, le=1)
    specificity: float | None = Field(default=None, gt=0, le=1)
    set_coverage: float = Field(default=0.9, ge=0.5, lt=1)
    """The share of each class's cases whose `prediction_set` is to hold that class."""

    @model_validator(mode="after")
    def _one_aim(self) -> Self:
        if (self.sensitivity is not None) + (self.specificity is not None) != (self.class_ is not None):
            raise ValueError("Give a `class` with either its `sensitivity` or its `specificity`, or none of the three")
        return self


class UnfamiliarSettings(Settings):
    """How far a case may lie from the training cases, of which one in a hundred lies further than 1."""

    flag_from: float = Field(default=1, ge=1)
    withhold_from: float | None = Field(default=1.5, ge=1)
    """With None, no case is withheld for this."""


class CohortSettings(Settings):
    """The keys that every task's section of params.yaml has."""

    title: Name | None = Field(default=None, max_length=200)
    """The question in words, for reports and predictions."""
    classes: tuple[Name, ...] = Field(default=SUBTYPES, min_length=2)
    external_sites: tuple[Name, ...] = ()
    split: SplitSettings = SplitSettings()
    cross_site: CrossSiteSettings = CrossSiteSettings()
    unfamiliar: UnfamiliarSettings = UnfamiliarSettings()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len({key(name) for name in self.classes}) < len(self.classes):
            raise ValueError("List each class once")
        if any(IN_A_SET in name for name in self.classes):
            raise ValueError(f"Name the classes without {IN_A_SET}, which joins them in a prediction set")
        if self.external_sites and self.split.hold_out_from:
            raise ValueError("Set `external_sites` or `split.hold_out_from`, not both")
        return self

    @property
    def label_column(self) -> str:
        """The case table's column that holds the truth."""
        return "label"

    @property
    def has_question(self) -> bool:
        """Whether a model is trained under these settings. A task may leave all questions to its endpoints."""
        return True


class ScoredCohortSettings(CohortSettings):
    """The keys that every scorer's section has. A scoring task's settings extend these."""

    classes: tuple[Name, ...] = Field(default=(), max_length=0)


class ClassifiedCohortSettings(CohortSettings):
    """The keys that every classifier's section has. A classifying task's settings extend these."""

    label: Name | None = "label"
    """The case table's column that holds each case's class."""
    decision: DecisionSettings = DecisionSettings()
    covariates: tuple[Name, ...] = ()
    """Columns of the case table, such as `age`, that the model uses beside the image."""

    @field_validator("covariates", mode="before")
    @classmethod
    def _listed(cls, stated: object) -> object:
        if isinstance(stated, str):
            raise ValueError(f"Write them as a list: [{stated}]")
        return () if stated is None else stated

    @model_validator(mode="after")
    def _known_class(self) -> Self:
        if self.decision.class_ and not self.favoured_class:
            raise ValueError(f"Make `decision.class` one of {', '.join(self.classes)}")
        if self.label_column in ("case_id", "patient_id", "site", "file"):
            raise ValueError("Name under `label` the column that holds each case's class")
        if len(set(map(key, self.covariates))) < len(self.covariates):
            raise ValueError("List each of the `covariates` once")
        return self

    @property
    def label_column(self) -> str:
        return key(self.label or "label")

    @property
    def has_question(self) -> bool:
        return self.label is not None

    @property
    def favoured_class(self) -> str | None:
        """The class that `decision` names, as `classes` spells it."""
        return next((name for name in self.classes if key(name) == key(self.decision.class_ or "")), None)
