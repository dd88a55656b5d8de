"""The headline figure across sites: its pooled value, how much sites differ, and what to expect at the next one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mastos.stats.intervals import FISHER, LOGIT, Estimate, Z, defined
from mastos.stats.pooling import FEWEST_TO_POOL, FEWEST_TO_PREDICT, RandomEffects, random_effects

FEWEST_PATIENTS = 10
POOLED_FIGURE, NEXT_SITE = "pooled", "next_site"
# A site's interval is the wider of two. In simulation, the true variance is 75 to 97% of the one that it implies.
_LEAST_TRUE_SHARE = 0.75
# For each headline figure: the scale on which it is pooled, that scale's name, and the least value.
_SCALES = {"auroc": (LOGIT, "logit scale", 0.0), "icc": (FISHER, "scale of Fisher's z", -1.0)}


@dataclass(frozen=True)
class Pool:
    """The random-effects summary of the sites that have a figure."""

    check: str
    title: str
    sites: int
    patients: int
    left_out: int
    """The sites with too few patients, or without a figure."""
    effects: RandomEffects

    def figures(self) -> list[dict[str, Any]]:
        """Return the pooled figure and, where there are enough sites, the prediction interval, as a report has them."""
        scale, scale_name, _ = _SCALES[self.check]
        effects = self.effects
        note = (
            f"This is the random-effects mean of {self.sites} sites. Their heterogeneity: I² is "
            f"{effects.i_squared:.0%}, and τ is {np.sqrt(effects.between_variance):.2f} on the {scale_name}."
        )
        if self.left_out:
            note += f" It leaves out {self.left_out} with under {FEWEST_PATIENTS} patients or without a figure."
        lines = [(POOLED_FIGURE, "pooled over sites", effects.mean, note)]
        if self.sites >= FEWEST_TO_PREDICT:
            said = f"At 19 of 20 further hospitals like these, the true {self.title} would lie in this interval."
            lines.append((NEXT_SITE, "the next hospital", effects.next_site, said))
        else:
            said = " Two sites cannot show how much hospitals differ, so the interval is very wide."
            said += f" A prediction interval needs {FEWEST_TO_PREDICT} sites."
            lines[0] = (*lines[0][:3], note + said)
        spread = {"sites": self.sites, "i_squared": effects.i_squared, "tau_squared": effects.between_variance}
        return [
            {"check": check, "title": self.title, "group": group, "subject": None, "patients": self.patients}
            | {"estimate": defined(scale.back(own.value)), "low": defined(scale.back(own.low))}
            | {"high": defined(scale.back(own.high)), "note": text}
            | spread
            for check, group, own, text in lines
        ]


def can_be_pooled(figure: Mapping[str, Any]) -> bool:
    """Return whether a site's figure has an interval, and enough patients for that to mean something."""
    ends = [figure[name] for name in ("estimate", "low", "high", "patients")]
    return None not in ends and figure["patients"] >= FEWEST_PATIENTS and figure["low"] < figure["high"]


def pool(figures: Sequence[Mapping[str, Any]]) -> Pool | None:
    """Pool each site's AUROC or ICC, or return None if fewer than two sites have one."""
    usable = [figure for figure in figures if can_be_pooled(figure)]
    if len(usable) < FEWEST_TO_POOL:
        return None
    values, errors = np.transpose([_on_scale(figure) for figure in usable])
    patients, first = sum(figure["patients"] for figure in usable), usable[0]
    effects = random_effects(values, errors**2, _LEAST_TRUE_SHARE)
    return Pool(first["check"], first["title"], len(usable), patients, len(figures) - len(usable), effects)


def _on_scale(figure: Mapping[str, Any]) -> tuple[float, float]:
    """Return a figure on its scale, with the standard error that its interval implies.

    The scale has no place for a perfect figure. It counts as half a pair of patients short of that, and only the arm
    of its interval that points inwards counts.
    """
    scale, _, least = _SCALES[figure["check"]]
    step = 2 / figure["patients"] ** 2
    stated = Estimate(figure["estimate"], figure["low"], figure["high"])
    value = float(
        scale.forward(stated.value if least < stated.value < 1 else np.clip(stated.value, least + step, 1 - step))
    )
    arms = [abs(scale.forward(end) - value) for end in (stated.low, stated.high) if least < end < 1]
    widest = abs(scale.forward(1 - step))
    return value, float(np.mean(arms or [widest])) / Z
