"""How often the prediction interval holds the next hospital's true AUROC or ICC, in simulated cohorts."""

import argparse
import sys

import numpy as np
from common import against
from scipy import special

from mastos.stats.agreement import icc
from mastos.stats.auroc import auroc
from mastos.stats.intervals import FISHER, LOGIT
from mastos.validation.pooling import pool

# Each figure's scale, and its mean over all hospitals.
FIGURES = {"auroc": (LOGIT, 0.82), "icc": (FISHER, 0.88)}
SITES = (5, 10, 20)
SPREADS = (0.05, 0.1, 0.3, 0.6)


def measured(check: str, truth: float, random: np.random.Generator) -> dict:
    """Draw one hospital of 30 to 300 patients whose true figure is given, and measure it as the gate does."""
    patients = np.arange(round(np.exp(random.uniform(np.log(30), np.log(300)))))
    if check == "auroc":
        positive = patients < max(5, random.binomial(len(patients), random.uniform(0.15, 0.5)))
        scores = random.normal(size=len(patients)) + np.sqrt(2) * special.ndtri(truth) * positive
        found = auroc(positive, scores, patients)
    else:
        errors = random.normal(size=(len(patients), 2)) * np.sqrt(1 / truth - 1)
        found = icc(random.gamma(3, 3**-0.5, (len(patients), 1)) + errors, patients)
    ends = {"estimate": found.value, "low": found.low, "high": found.high}
    return {"check": check, "title": check, "patients": len(patients)} | ends


def coverage(check: str, sites: int, tau: float, runs: int, seed: int) -> float:
    """Return the mean share of all further hospitals whose true figure the interval holds."""
    (scale, mean), random, shares = FIGURES[check], np.random.default_rng([seed, sites, round(100 * tau)]), []
    centre = scale.forward(mean)
    for _ in range(runs):
        truths = np.maximum(scale.back(random.normal(centre, tau, sites)), 0.01)
        interval = pool([measured(check, truth, random) for truth in truths]).effects.next_site
        shares.append(special.ndtr((interval.high - centre) / tau) - special.ndtr((interval.low - centre) / tau))
    return float(np.mean(shares))


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    given, met = parser.parse_args(), []
    for check in FIGURES:
        for sites in SITES:
            for tau in SPREADS:
                share = coverage(check, sites, tau, given.runs, given.seed)
                met.append(against(f"{check}, {sites} sites, τ = {tau}", share, "0.92", share >= 0.92))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
