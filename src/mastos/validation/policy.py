"""The policy: which checks a model must pass, and their bars."""

from math import inf
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from mastos.cohort.names import key
from mastos.core.hashing import hash_value
from mastos.core.settings import Settings, read_yaml, validate

_IDS = ("case_id", "patient_id", "file", "file_sha256", "mask")
_BARS = ("at_least", "at_most", "between")
_BARS_BY_CHANCE = ("above_chance", "times_chance")
# For each check: the options that it takes besides a bar and those of every check, and the range of its values.
_CHECKS: dict[str, tuple[tuple[str, ...], float, float]] = {
    "auroc": (("class_", "within"), 0, 1),
    "auroc_drop": (("class_",), -1, 1),
    "balanced_accuracy": (_BARS_BY_CHANCE, 0, 1),
    "sensitivity": (("class_", "threshold", *_BARS_BY_CHANCE), 0, 1),
    "specificity": (("class_", "threshold"), 0, 1),
    "ppv": (("class_", "threshold"), 0, 1),
    "npv": (("class_", "threshold"), 0, 1),
    "net_benefit": (("class_", "threshold"), -1, 1),
    "calibration_in_the_large": (("class_",), -1, 1),
    "overconfidence": ((), -1, 1),
    "calibration_slope": (("class_",), -inf, inf),
    "brier": ((), 0, 2),
    "set_coverage": (("class_",), 0, 1),
    "set_size": ((), 0, inf),
    "single_class_share": ((), 0, 1),
    "single_class_accuracy": ((), 0, 1),
    "icc": (("against",), -1, 1),
    "bias": (("against",), -100, 100),
    "limits_of_agreement": (("against",), -200, 200),
    "kappa": (("against", "cutoffs", "weights"), -1, 1),
    "agreement": (("against", "cutoffs", "side"), 0, 1),
}
CHECKS_OF_CALLS = ("balanced_accuracy", "sensitivity", "specificity", "ppv", "npv")
CHECKS_OF_SETS = ("set_coverage", "set_size", "single_class_share", "single_class_accuracy")
CLINICAL_CUTOFFS = (5.0, 14.0, 20.0, 30.0)
PAIRS = "pairs"


class Check(Settings):
    """One entry of a policy: a measure, the groups to judge it in, and the bar that its interval must clear."""

    check: str
    by: str | None = None
    bands: tuple[float, ...] | None = None
    """Where to divide a column of numbers. By default in thirds, and if empty, not at all."""
    required: bool = True
    """If false, the check can fail a model, but does not hold one back while it is undecided."""
    at_least: float | None = None
    at_most: float | None = None
    between: tuple[float, float] | None = None
    above_chance: float | None = Field(default=None, ge=0, lt=0.5)
    """A bar this far above what guessing gives, which is one in the number of classes."""
    times_chance: float | None = Field(default=None, gt=0, lt=2)
    within: str | None = None
    class_: str | None = Field(default=None, alias="class")
    """One class, or `each`. For AUROC also `pairs`."""
    threshold: float | None = Field(default=None, gt=0, lt=1)
    against: Literal["each", "mean"] = "each"
    cutoffs: tuple[float, ...] = Field(default=CLINICAL_CUTOFFS, min_length=1)
    side: Literal["each"] | None = None
    """Judge the cases on either side of a cut-off apart."""
    weights: Literal["quadratic", "linear"] = "quadratic"

    @field_validator("check")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in _CHECKS:
            raise ValueError(f"The checks are {', '.join(_CHECKS)}")
        return name

    @field_validator("by", "within")
    @classmethod
    def _is_a_grouping(cls, column: str | None) -> str | None:
        if column and key(column) in _IDS:
            raise ValueError("An ID makes no groups. Name a column such as site")
        return column and key(column)

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        options, least, most = _CHECKS[self.check]
        if stray := self.model_fields_set - {"check", "by", "bands", "required", *_BARS, *options}:
            raise ValueError(f"{self.check} takes no `{min(stray).rstrip('_')}`")
        one_sided = [bar for bar in (self.at_least, self.at_most) if bar is not None]
        by_chance = [bar for bar in (self.above_chance, self.times_chance) if bar is not None]
        if bool(one_sided) + bool(self.between) + len(by_chance) != 1:
            names = [f"`{name}`" for name in (*_BARS, *_BARS_BY_CHANCE) if name in (*_BARS, *options)]
            raise ValueError(f"Give a bar: {', '.join(names[:-1])} or {names[-1]}")
        if not all(least <= bar <= most for bar in self.between or one_sided):
            raise ValueError(f"{self.check} lies between {least:g} and {most:g}, and so must its bar")
        if self.bar()[0] >= self.bar()[1]:
            raise ValueError("Put the lower bar first")
        if not all(0 < cutoff < 100 for cutoff in self.cutoffs):
            raise ValueError("Cut-offs are percentages, between 0 and 100")
        if self.bands is not None and not (self.by or self.within):
            raise ValueError("`bands` divides the column under `by` or `within`. Name one")
        if self.class_ == PAIRS and self.check != "auroc":
            raise ValueError("Only auroc takes `class: pairs`")
        if self.check == "net_benefit" and (self.threshold is None or self.class_ is None):
            raise ValueError("Give the `class` to act on, and as `threshold` the risk from which acting is worth it")
        return self

    def bar(self, classes: int = 2) -> tuple[float, float]:
        """Return the range that the whole interval must lie in, for a figure about that many classes."""
        if self.above_chance is not None:
            return 1 / classes + self.above_chance, inf
        if self.times_chance is not None:
            return self.times_chance / classes, inf
        low, high = self.at_least, self.at_most
        return self.between or (-inf if low is None else low, inf if high is None else high)


class Policy(Settings):
    """The checks that a model must pass, and the limits of the safeguards that are always on."""

    min_patients: int = Field(default=30, ge=2)
    min_coverage: float = Field(default=0.95, ge=0, le=1)
    champion_margin: float = Field(default=0.05, ge=0, lt=1)
    accept_local: bool = False
    patient_ids_per_site: bool = False
    checks: tuple[Check, ...]

    @field_validator("checks")
    @classmethod
    def _has_a_required_check(cls, checks: tuple[Check, ...]) -> tuple[Check, ...]:
        if not any(check.required for check in checks):
            raise ValueError("A policy with no checks that are required would pass anything. Add one")
        return checks

    @property
    def groups(self) -> tuple[str, ...]:
        """The columns by which the checks divide the cases."""
        return tuple(dict.fromkeys(column for check in self.checks for column in (check.by, check.within) if column))

    @property
    def judges_calls(self) -> bool:
        """Whether any check judges the classes that the model calls, and not only its probabilities."""
        return any(check.check in CHECKS_OF_CALLS and check.threshold is None for check in self.checks)

    @property
    def sha256(self) -> str:
        """A hash of what it asks, whatever the layout and the comments of its file."""
        return hash_value(self.as_written())

    def as_written(self) -> dict[str, Any]:
        """Return the policy for JSON or YAML, with all its limits, and of each check the keys that it was given."""
        checks = [check.model_dump(mode="json", by_alias=True, exclude_unset=True) for check in self.checks]
        return self.model_dump(mode="json", by_alias=True) | {"checks": checks}


def read_policy(path: Path) -> Policy:
    """Read a policy from YAML, and raise InputError with every fault in it."""
    return validate(Policy, read_yaml(path), path)
