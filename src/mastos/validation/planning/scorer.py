"""A simulated scorer and its readers, with a given ICC."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy
from scipy import special

from mastos.core.arrays import Floats, Ints
from mastos.core.errors import bad_input
from mastos.stats.agreement import absolute_agreement
from mastos.validation.planning.cases import Cases, Random, population
from mastos.validation.planning.expectations import Expectations

_POPULATION = 2**14
_MOST_ERROR = 6.0
# A constant error of 1 is this many points, so that both kinds of error are searched over the same range.
_POINTS = 20


@dataclass(frozen=True)
class Scorer:
    """A model and readers who each err on their own around a case's true percentage."""

    expected: Expectations
    model_error: float = 0
    reader_error: float = 0
    offset: float = 0
    """The points that are added to the model's scores, so that it has the expected bias."""

    @classmethod
    def of(cls, expected: Expectations) -> "Scorer":
        """Return the scorer with the expected ICC and bias. Raise InputError if the figures contradict each other."""
        assert expected.icc is not None
        # The true score, the site's bias, and the errors of the model and of at least two readers.
        points = population(3 + max(expected.readers, 2), _POPULATION)

        def ratings(scorer: Scorer) -> Floats:
            return scorer._ratings(points[:, 0], points[:, 1], points[:, 2:])

        def icc_of_readers(error: float) -> float:
            return float(absolute_agreement(ratings(cls(expected, reader_error=error))[:, 1:3]))

        def with_bias(scorer: Scorer) -> Scorer:
            # Scores end at 0 and 100, so an offset moves their mean by less than itself.
            for _ in range(6):
                drawn = ratings(scorer)
                bias = float(drawn[:, 0].mean() - drawn[:, 1:].mean())
                scorer = replace(scorer, offset=scorer.offset + expected.bias - bias)
            return scorer

        def with_error(error: float) -> Scorer:
            return with_bias(cls(expected, error, error if of_readers is None else of_readers))

        def icc_of_model(error: float) -> float:
            drawn = ratings(with_error(error))
            reference = drawn[:, 1 : 1 + (expected.readers if expected.against == "mean" else 1)].mean(axis=1)
            return float(absolute_agreement(np.column_stack([drawn[:, 0], reference])))

        of_readers = _error_for(icc_of_readers, expected.reader_icc, "--reader-icc") if expected.reader_icc else None
        return with_error(_error_for(icc_of_model, expected.icc, "--icc"))

    @property
    def names(self) -> tuple[str, ...]:
        """The readers."""
        return tuple(str(number + 1) for number in range(self.expected.readers))

    def _ratings(self, level: Floats, site_bias: Floats, noise: Floats) -> Floats:
        """Turn standard normal draws into the model's scores, in the first column, and the readers' after them."""
        low, high = special.logit(np.array(self.expected.quartiles) / 100)
        log_odds = ((low + high) / 2 + (high - low) / (2 * special.ndtri(0.75)) * level)[:, None]
        errors = noise * [self.model_error, *[self.reader_error] * (noise.shape[1] - 1)]
        if self.expected.errors == "growing":
            scores = 100 * special.expit(log_odds + errors)
        else:
            scores = 100 * special.expit(log_odds) + _POINTS * errors
        model = scores[:, 0] + self.offset + self.expected.bias_sd * site_bias
        return np.column_stack([model.round(1), scores[:, 1:].round()]).clip(0, 100)

    def draw(self, random: Random, site: Ints) -> Cases:
        """Return one case for each patient, scored by the model and by every reader."""
        level, site_bias = random.normal(size=len(site)), random.normal(size=site.max() + 1)[site]
        drawn = self._ratings(level, site_bias, random.normal(size=(len(site), 1 + self.expected.readers)))
        return Cases(np.arange(len(site)), drawn[:, :1], drawn[:, 1:])

    def assumptions(self) -> list[str]:
        """Return what the cases take for granted, as sentences."""
        expected = self.expected
        reference = "the readers' mean" if expected.against == "mean" else "one reader"
        readers = "One reader scores" if expected.readers == 1 else f"{expected.readers} readers each score"
        precision = "A reader errs as much as the model does."
        if expected.reader_icc:
            precision = f"Two readers have an ICC of {expected.reader_icc:g} with each other."
        errors = "Errors are normal in the log odds, so in points they are smallest near 0 and 100%."
        if expected.errors == "constant":
            errors = "Errors are normal, and as large at a low score as at a high one."
        sites = "The model does equally well at every site. If sites differ (--bias-sd), more patients are needed."
        if expected.bias_sd:
            sites = f"Each cohort has new sites, whose biases vary with a standard deviation of {expected.bias_sd:g}."
        low, high = expected.quartiles
        return [
            f"The model's true ICC against {reference} is {expected.icc:g}, and its bias is {expected.bias:g} points.",
            f"{readers} every case, in whole percent and without a bias. {precision}",
            f"Half of the true scores lie between {low:.3g} and {high:.3g}%, and their log odds are normal.",
            errors,
            sites,
            "Each patient has one case.",
        ]


def _error_for(icc_at: Callable[[float], float], icc: float, option: str) -> float:
    """Return the size of the errors at which the ICC is this one."""
    best, worst = icc_at(0), icc_at(_MOST_ERROR)
    if not worst < icc < best:
        expected = f"an {option} between {max(worst, 0):.3f} and {best:.3f}, which the other figures allow"
        remedy = "Bias, the readers' own errors and a narrow spread of scores all limit the ICC. Correct one of them."
        raise bad_input(expected, f"{icc:g}", remedy)
    return float(scipy.optimize.brentq(lambda error: icc_at(error) - icc, 0, _MOST_ERROR, xtol=1e-4))
