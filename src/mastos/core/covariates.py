"""What a bundle keeps of its clinical covariates: aggregates over the development cases, and no patient's value."""

from typing import Self

from pydantic import PositiveFloat, model_validator

from mastos.core.settings import Settings

IMAGE_ALONE, COVARIATES_ALONE = "image_alone_", "covariates_alone_"
"""With a class's name, the columns of a predictions table that hold its probability by either part of the model."""


class Measurement(Settings):
    """How a covariate's numbers were spread in development. All four figures are rounded."""

    mean: float
    sd: PositiveFloat
    low: float
    high: float
    """With `low`, a range that holds every development case."""
    unit: str = ""
    """The unit that the table wrote after its numbers, if it wrote one."""

    @property
    def plausible(self) -> tuple[float, float]:
        """The range beyond which a number is taken for a mistake, such as an age in months."""
        margin = (self.high - self.low) / 2
        low = self.low - margin
        return max(low, self.low / 2) if self.low >= 0 else low, self.high + margin


class Covariate(Settings):
    """One column of the case table that a model uses. It holds either a `measurement` or `categories`."""

    name: str
    """As params.yaml spells it, and as a request to a server must."""
    column: str
    """Its name in manifests and predictions."""
    measurement: Measurement | None = None
    categories: dict[str, float] = {}  # noqa: RUF012 (pydantic copies it)
    """The share of each category that enough patients had. Rarer ones are not named."""
    had_rare_categories: bool = False
    had_missing_values: bool = False


class Coefficients(Settings):
    """A logistic regression on the covariates and, unless its `weight` is 0, on the image's log probabilities."""

    weight: float
    effects: tuple[tuple[float, ...], ...]
    """A row for each measurement and each category, with a column for each class."""
    intercepts: tuple[float, ...]


class CovariateModel(Settings):
    """The model that joins a classifier's probabilities with its covariates."""

    covariates: tuple[Covariate, ...]
    joined: Coefficients
    alone: Coefficients
    """The model of the covariates without the image, which the report compares with."""

    @model_validator(mode="after")
    def _fits_its_covariates(self) -> Self:
        widths = [1 if own.measurement else len(own.categories) for own in self.covariates]
        count = len(self.joined.intercepts)
        for part in (self.joined, self.alone):
            if not all(widths) or [len(row) for row in (*part.effects, part.intercepts)] != [count] * (sum(widths) + 1):
                raise ValueError("Each measurement and each category must have an effect on each class")
        return self
