"""A simulated classifier with a given AUROC."""

from dataclasses import dataclass
from itertools import compress, permutations

import numpy as np
import scipy
from scipy import special

from mastos.cohort.settings import IN_A_SET
from mastos.core.arrays import Floats, Ints
from mastos.core.bundle import Decision
from mastos.core.errors import bad_input
from mastos.stats.auroc import auroc_value
from mastos.stats.conformal import class_thresholds
from mastos.validation.planning.cases import Cases, Random, in_percent, population
from mastos.validation.predictions import CALLS, SETS

_CASES_A_CLASS = 2**12


def _probabilities(evidence: Floats, gap: float, shares: Floats) -> Floats:
    """Return each class's true probability, where a class's evidence is standard normal, and `gap` higher if true."""
    return special.softmax(gap * evidence + np.log(shares), axis=1)


def _population(gap: float, shares: Floats, noise: Floats) -> list[Floats]:
    """Return for each class the probabilities that its cases get."""
    return [_probabilities(noise + gap * own, gap, shares) for own in np.eye(len(shares))]


def _gap_for(auroc: float, shares: Floats, learnt: Floats) -> float:
    """Return the gap at which the mean AUROC of each class against the rest is this one."""
    # That is exact for two classes. A model without any signal still needs probabilities that differ.
    of_two = max(float(special.ndtri(auroc)), 1e-6)
    if len(shares) == 2 or auroc < 0.501:
        return of_two
    noise, is_first = population(len(shares), _CASES_A_CLASS), np.repeat([True, False], _CASES_A_CLASS)

    def excess(gap: float) -> float:
        of_class, total = _population(gap, learnt, noise), 0.0
        for own, other in permutations(range(len(shares)), 2):
            scores = np.concatenate([of_class[own][:, own], of_class[other][:, own]])
            total += shares[other] / (1 - shares[own]) * auroc_value(is_first, scores)
        return total / len(shares) - auroc

    return float(scipy.optimize.brentq(excess, of_two / 2, 2 * of_two, xtol=1e-4))


@dataclass(frozen=True)
class Classifier:
    """A model that tells any two classes apart equally well."""

    names: tuple[str, ...]
    shares: Floats
    learnt: Floats
    """The classes' shares that its probabilities are calibrated to."""
    auroc: float
    auroc_sd: float
    decision: Decision
    gap: float
    set_coverage: float | None
    set_thresholds: tuple[float, ...] | None

    @classmethod
    def of(
        cls,
        shares: dict[str, float],
        auroc: float,
        decision: Decision,
        auroc_sd: float = 0,
        set_coverage: float | None = None,
        learnt: Floats | None = None,
    ) -> "Classifier":
        """Return the model with this AUROC. With `set_coverage` it also gives prediction sets.

        A trained model has `learnt` its development cohort's shares. Any other is calibrated to the new cohort's.
        """
        if auroc_sd and auroc_sd >= (most := min(1 - auroc, 4 * (auroc - 0.5))):
            remedy = "The sites' AUROCs cannot spread so widely around that mean. Lower it."
            raise bad_input(f"an --auroc-sd under {most:.3g} at an AUROC of {auroc:g}", f"{auroc_sd:g}", remedy)
        fractions, thresholds = np.array(list(shares.values())), None
        learnt = fractions if learnt is None else learnt
        gap = _gap_for(auroc, fractions, learnt)
        if set_coverage:
            cases = np.vstack(_population(gap, learnt, population(len(shares), _CASES_A_CLASS)))
            thresholds = class_thresholds(cases, np.repeat(range(len(shares)), _CASES_A_CLASS), set_coverage)
        return cls(tuple(shares), fractions, learnt, auroc, auroc_sd, decision, gap, set_coverage, thresholds)

    def draw(self, random: Random, site: Ints) -> Cases:
        """Return one case for each patient, with the model's call."""
        truth = np.eye(len(self.names), dtype=bool)[random.choice(len(self.names), len(site), p=self.shares)]
        signal = self._gaps_of_sites(random, site.max() + 1)[site, None] * truth
        # The model does not know where it does worse, so it is overconfident there.
        predicted = _probabilities(random.normal(size=truth.shape) + signal, self.gap, self.learnt)
        called, cases = self.decision.call(predicted), np.arange(len(site))
        columns = {CALLS: np.array(self.names)[called]}
        if self.set_thresholds:
            members = predicted >= self.set_thresholds
            members[cases, called] = True
            columns[SETS] = np.array([IN_A_SET.join(compress(self.names, own)) for own in members.tolist()])
        return Cases(cases, predicted, truth, columns)

    def _gaps_of_sites(self, random: Random, sites: int) -> Floats:
        if not self.auroc_sd:
            return np.full(sites, self.gap)
        weight = self.auroc * (1 - self.auroc) / self.auroc_sd**2 - 1
        aurocs = random.beta(self.auroc * weight, (1 - self.auroc) * weight, sites).clip(1e-9, 1 - 1e-9)
        return self.gap * special.ndtri(aurocs) / special.ndtri(self.auroc)

    def assumptions(self) -> list[str]:
        """Return what the cases take for granted, as sentences."""
        figure = f"The model's true AUROC is {self.auroc:g}"
        if len(self.names) > 2:
            figure += ", as the mean of each class against the rest, and it tells any two classes apart equally well"
        sites = "The model does equally well at every site. If sites differ (--auroc-sd), more patients are needed."
        if self.auroc_sd:
            sites = f"Each cohort has new sites, whose AUROCs vary with a standard deviation of {self.auroc_sd:g}."
        calibrated = "its probabilities are calibrated"
        if not np.allclose(self.learnt, self.shares):
            calibrated += f" to the shares in development, which are {in_percent(self.learnt)}"
        said = [
            f"{figure}. Its scores are normal, and {calibrated}.",
            f"The classes' shares are, at every site: {in_percent(self.shares, self.names)}.",
            self.decision.describe(),
            sites,
        ]
        if self.set_coverage:
            said.append(f"Its prediction sets hold the call, and cover at least {self.set_coverage:.1%} of each class.")
        return [*said, "Each patient has one case."]
