"""What a user expects of a model and of the cohort that is to validate it."""

from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, field_validator

from mastos.cohort.names import key
from mastos.cohort.settings import IN_A_SET
from mastos.core.errors import bad_input
from mastos.core.settings import Settings

MOST_PATIENTS, MOST_SITES, MOST_CLASSES, MOST_READERS = 10_000, 50, 10, 10
_SUM_SLACK = 0.021

OF_ANY = frozenset({"sites", "groups"})
OF_RESAMPLED_CLASSIFIERS = OF_ANY | {"shares"}
OF_CLASSIFIERS = OF_RESAMPLED_CLASSIFIERS | {"auroc", "auroc_sd", "calls", "set_coverage", "failure_rate"}
OF_CLASSIFIERS |= {"internal_auroc", "internal_patients"}
OF_SCORERS = OF_ANY | {"icc", "against", "readers", "reader_icc", "bias", "bias_sd", "quartiles", "errors"}
OF_SCORERS |= {"failure_rate"}


def _equal_if_a_count(stated: Any) -> Any:
    if isinstance(stated, Real):
        if not (isinstance(stated, Integral) and 1 <= int(stated) <= MOST_SITES):
            raise ValueError(f"Give how many there are, from 1 to {MOST_SITES}, or the size of each")
        return (1,) * int(stated)
    return stated


def _as_fractions(sizes: tuple[float, ...]) -> tuple[float, ...]:
    if not 1 <= len(sizes) <= MOST_SITES:
        raise ValueError(f"Give from 1 to {MOST_SITES} sizes")
    return tuple(size / sum(sizes) for size in sizes)


Sizes = Annotated[
    tuple[Annotated[float, Field(gt=0, le=1e9)], ...], BeforeValidator(_equal_if_a_count), AfterValidator(_as_fractions)
]
"""Parts of a cohort, as fractions. They are stated as a number of equal parts, or by their relative sizes."""


class Expectations(Settings):
    """The figures from which cohorts are simulated. `mastos.plan` describes each."""

    auroc: float | None = Field(default=None, ge=0.5, le=0.999)
    icc: float | None = Field(default=None, ge=0.2, le=0.999)
    shares: tuple[tuple[str, PositiveFloat], ...] | None = None
    """Each class's name, which is empty if none was given, and its fraction of the patients."""
    sites: Sizes = (1.0,)
    groups: dict[str, Sizes] = {}  # noqa: RUF012 (pydantic copies it)
    failure_rate: float = Field(default=0, ge=0, le=0.5)
    auroc_sd: float = Field(default=0, ge=0, le=0.2)
    calls: Literal["even", "most-probable"] = "even"
    set_coverage: float = Field(default=0.9, ge=0.5, lt=1)
    internal_auroc: float | None = Field(default=None, ge=0.5, le=0.999)
    internal_patients: int | None = Field(default=None, ge=20, le=MOST_PATIENTS)
    readers: int = Field(default=2, ge=1, le=MOST_READERS)
    against: Literal["each", "mean"] = "each"
    reader_icc: float | None = Field(default=None, ge=0.2, le=0.999)
    bias: float = Field(default=0, ge=-20, le=20)
    bias_sd: float = Field(default=0, ge=0, le=20)
    quartiles: tuple[float, float] = (10, 30)
    errors: Literal["growing", "constant"] = "growing"

    @field_validator("shares", mode="before")
    @classmethod
    def _with_names(cls, stated: Any) -> Any:
        if isinstance(stated, Real):
            share = float(stated) / 100 if float(stated) > 1 else float(stated)
            stated = (1 - share, share)
        if isinstance(stated, Mapping) or hasattr(stated, "to_dict"):
            return [(str(name).strip(), share) for name, share in stated.items()]
        return [("", share) for share in stated] if isinstance(stated, Iterable) else stated

    @field_validator("shares")
    @classmethod
    def _are_a_whole(cls, shares: tuple[tuple[str, float], ...]) -> tuple[tuple[str, float], ...]:
        names, total = [name for name, _ in shares if name], sum(share for _, share in shares)
        if not 2 <= len(shares) <= MOST_CLASSES:
            raise ValueError(f"Give the shares of 2 to {MOST_CLASSES} classes")
        if min(abs(total - 1), abs(total / 100 - 1)) > _SUM_SLACK:
            raise ValueError(f"They sum to {total:g}. Give every class's share, so that they sum to 1 or to 100")
        if names and (len(set(map(key, names))) < len(shares) or any(IN_A_SET in name for name in names)):
            raise ValueError(f"Name each class once, without {IN_A_SET}")
        if min(share for _, share in shares) / total < 1 / MOST_PATIENTS:
            raise ValueError(f"Each class needs a share of at least one in {MOST_PATIENTS:,}")
        return tuple((name, share / total) for name, share in shares)

    @field_validator("groups")
    @classmethod
    def _by_column(cls, groups: dict[str, tuple[float, ...]]) -> dict[str, tuple[float, ...]]:
        return {key(column): sizes for column, sizes in groups.items()}

    @field_validator("quartiles")
    @classmethod
    def _are_percentages(cls, quartiles: tuple[float, float]) -> tuple[float, float]:
        if not 1 <= quartiles[0] <= quartiles[1] - 2 <= 97:
            raise ValueError("Give the lower and the upper one in percent, from 1 to 99 and at least 2 apart")
        return quartiles

    def allow_only(self, options: frozenset[str], subject: str, remedy: str = "Leave it out.") -> None:
        """Raise InputError if anything else was stated, since it would have no effect on the plan."""
        if stray := sorted(self.model_fields_set - options):
            found = ", ".join(f"--{name.replace('_', '-')}" for name in stray)
            raise bad_input(f"options that apply to {subject}", found, remedy)
