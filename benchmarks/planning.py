"""Does a plan keep its word? Fresh synthetic cohorts of the planned size, judged through `mastos.evaluate`.

They come from policy_power.py, which shares no code with the planner's own simulation.
"""

import argparse
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import policy_power
from policy_power import FOUR, Random
from scipy import special, stats

import mastos
from mastos.core.workers import run_each
from mastos.study.task import find_task

BAND = (0.75, 0.88)
# The quartiles of policy_power.py's true scores.
QUARTILES = tuple(100 * special.expit(-1.45 + stats.norm.ppf([0.25, 0.75])))
BATCH = 50


def with_calls(predicted: np.ndarray, truth: np.ndarray, shares: tuple[float, ...]) -> pd.DataFrame:
    names = np.array(list("abcd"[: len(shares)]))
    frame = pd.DataFrame(predicted, columns=[f"p_{name}" for name in names])
    return frame.assign(label=names[truth.argmax(axis=1)], predicted=names[(predicted / shares).argmax(axis=1)])


def classifier(random: Random, count: int, shares: tuple[float, ...], auroc: float) -> pd.DataFrame:
    return with_calls(*policy_power.calibrated(random, count, shares, policy_power.gap_for(shares, auroc)), shares)


def skewed_classifier(random: Random, count: int, shares: tuple[float, ...], auroc: float) -> pd.DataFrame:
    """Calibrated too, but with exponential scores: some positive cases are obvious, and no negative one is."""
    positive, scale = random.random(count) < shares[1], auroc / (1 - auroc)
    odds = random.exponential(np.where(positive, scale, 1)) * (1 - 1 / scale) - np.log(scale) + special.logit(shares[1])
    return with_calls(special.expit(np.column_stack([-odds, odds])), np.column_stack([~positive, positive]), shares)


def scorer(random: Random, count: int, icc: float, readers: int = 2, growing: bool = True) -> pd.DataFrame:
    drawn = policy_power.ratings(random, count, policy_power.noise_for(icc, growing), growing)
    ratings = {f"reader_{number}": drawn[:, number].round() for number in range(1, readers + 1)}
    return pd.DataFrame({"score": drawn[:, 0].round(1), **ratings})


@dataclass(frozen=True)
class Setting:
    task: str
    options: dict[str, Any]
    fresh: Callable[[Random, int], pd.DataFrame]
    as_assumed: bool = True


def classes(shares: tuple[float, ...], auroc: float, sites: Any, fresh: Any = classifier) -> Setting:
    options = {"auroc": auroc, "shares": shares, "sites": sites}
    return Setting("slide_subtype", options, partial(fresh, shares=shares, auroc=auroc), fresh is classifier)


def ki67(icc: float, sites: Any, readers: int = 2, errors: str = "growing", assumed: str | None = None) -> Setting:
    options = {"icc": icc, "sites": sites, "readers": readers, "errors": assumed or errors, "quartiles": QUARTILES}
    return Setting("ki67", options, partial(scorer, icc=icc, readers=readers, growing=errors == "growing"), not assumed)


SETTINGS = {
    "Two classes of 70 and 30%, AUROC 0.85, three sites": classes((0.7, 0.3), 0.85, 3),
    "Two even classes, AUROC 0.80, sites as 4 : 2 : 1": classes((0.5, 0.5), 0.8, (4, 2, 1)),
    "Four classes of 50, 25, 15 and 10%, AUROC 0.85, three sites": classes(FOUR, 0.85, 3),
    "Ki67, ICC 0.95, two readers, three sites": ki67(0.95, 3),
    "Ki67, ICC 0.92, one reader, errors of one size, two sites": ki67(0.92, 2, readers=1, errors="constant"),
    "The first row, but the real scores are skewed": classes((0.7, 0.3), 0.85, 3, skewed_classifier),
    "The fourth row, but the real errors are of one size": ki67(0.95, 3, errors="constant", assumed="growing"),
}


def passes(name: str, sites: list[int], seed: int, numbers: range) -> int:
    setting, passed = SETTINGS[name], 0
    policy, ids = find_task(setting.task).policy, [f"synthetic-{number}" for number in range(sum(sites))]
    site = np.repeat([f"site {number}" for number in range(len(sites))], sites)
    for number in numbers:
        table = setting.fresh(np.random.default_rng([seed, list(SETTINGS).index(name), number]), len(ids))
        passed += bool(mastos.evaluate(table.assign(case_id=ids, patient_id=ids, site=site, synthetic=True), policy))
    return passed


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=1000, help="Fresh cohorts for each setting.")
    parser.add_argument("--seed", type=int, default=20)
    parser.add_argument("--only", default="", help="Only the settings whose name holds this text.")
    arguments, kept = parser.parse_args(), True
    print("| Setting | Planned patients | Planned chance | Fresh cohorts that pass | Seconds to plan |")
    print("| --- | --- | --- | --- | --- |")
    for name, setting in SETTINGS.items():
        if arguments.only not in name:
            continue
        start = time.monotonic()
        plan = mastos.plan(find_task(setting.task).policy, seed=arguments.seed, **setting.options)
        seconds, count = time.monotonic() - start, arguments.cohorts
        batches = [range(first, min(first + BATCH, count)) for first in range(0, count, BATCH)]
        passed = sum(run_each(partial(passes, name, plan.record["patients_by_site"], arguments.seed), batches, name))
        low, high = stats.binomtest(passed, count).proportion_ci()
        fresh = f"{passed / count:.1%} ({low:.1%} to {high:.1%})"
        print(f"| {name} | {plan.patients} | {plan.chance:.1%} | {fresh} | {seconds:.0f} |", flush=True)
        kept &= not setting.as_assumed or BAND[0] <= passed / count <= BAND[1]
    return kept


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
