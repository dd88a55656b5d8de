"""False alarms and delays of `mastos monitor`: on simulated results, and on the Duke table's change of scanner maker.

Every run goes through `watch`, which is all that the command decides by, with the default policy. The Duke models are
trained, promoted and run by the real commands, and one run in each direction is also the command's own.
"""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from common import TASK, Study, against, arguments, call, reference
from scipy import special, stats

import mastos
from mastos.cohort.tables import read_stored
from mastos.stats.auroc import auroc
from mastos.study.late_truth import Truth
from mastos.study.monitored import read_results
from mastos.study.task import DEFAULTS
from mastos.validation.monitoring import COMPONENT
from mastos.validation.monitoring.cases import FOLDER, Cases
from mastos.validation.monitoring.outcome import Outcome, watch
from mastos.validation.policy import Policy, read_policy

CLASSES = ("negative", "positive")
POLICIES = {True: read_policy(DEFAULTS / "classifier.yaml"), False: read_policy(DEFAULTS / "scorer.yaml")}
BATCH, COMPONENTS = 50, 24


@dataclass(frozen=True)
class World:
    """Where simulated patients come from. Sites differ in their input, their mix and the model's accuracy there."""

    validated: int
    prevalence: float = 0.5
    sites: int = 1
    with_truth: float = 1
    is_uneven: bool = False
    classifies: bool = True

    def patients(
        self, rng: np.random.Generator, count: int, area: float = 0.85, by_labels: bool = False
    ) -> pd.DataFrame:
        """A lower AUROC comes from a weaker signal or, `by_labels`, from labels that no longer follow the scores."""
        site = rng.integers(self.sites, size=count)
        lean = site - (self.sites - 1) / 2
        prevalence = self.prevalence + 0.1 * lean
        positive = rng.random(count) < prevalence
        usual = np.sqrt(2) * stats.norm.ppf(0.85)
        gap = np.sqrt(2) * stats.norm.ppf((0.85 if by_labels else area) + 0.02 * lean)
        signal = rng.normal(size=count) + gap * (positive - 0.5)
        if by_labels:
            positive = np.where(rng.random(count) < (0.85 - area) / 0.35, rng.random(count) < prevalence, positive)
        places = rng.normal(size=(count, COMPONENTS)) / np.sqrt(rng.chisquare(4, (count, 1)) / 4)
        places[:, 0], places[:, 1] = signal, places[:, 1] + lean
        status = rng.choice(["ok", "failed", "withheld"], count, p=[0.98, 0.01, 0.01])
        columns = {"case_id": [f"{n:x}" for n in rng.integers(2**62, size=count)], "site": site.astype(str)}
        columns |= {"status": status, "flags": np.where(rng.random(count) < 0.03, "flagged", "")}
        columns |= {"unfamiliarity": np.sqrt(np.square(places).mean(axis=1)).round(2), "cohort": "external"}
        columns |= {f"{COMPONENT}{number + 1}": own for number, own in enumerate(places.T)}
        if self.classifies:
            p = np.where(status == "ok", special.expit(usual * signal + special.logit(self.prevalence)), np.nan)
            called = np.where(p > self.prevalence, "positive", "negative")
            sets = np.where(np.abs(signal) < 0.55, "negative|positive", called)
            columns |= {"p_negative": 1 - p, "p_positive": p, "label": np.array(CLASSES)[positive.astype(int)]}
            columns |= {"predicted": np.where(p >= 0, called, ""), "prediction_set": np.where(p >= 0, sets, "")}
        else:
            true = rng.normal(-1.3 + 0.3 * lean, 1)
            score, *readers = (100 * special.expit(true + 0.15 * rng.standard_t(3, count)) for _ in range(3))
            columns |= {"score": np.where(status == "ok", score, np.nan)}
            columns |= {f"reader_{name}": own.round() for name, own in zip("ab", readers, strict=True)}
        return pd.DataFrame(columns)

    def run(self, rng: np.random.Generator, good: int, bad: int = 0, by_labels: bool = False) -> Outcome:
        """Without a fall, the validation has passed the gate's AUROC, since that makes false alarms likelier."""
        validation = self.patients(rng, self.validated)
        while self.classifies and not bad and not passes(validation):
            validation = self.patients(rng, self.validated)
        sizes = rng.choice([1, 3, 8, 20, 50, 200], good + bad) if self.is_uneven else np.full(good + bad, BATCH)
        before, after = self.patients(rng, sizes[:good].sum()), self.patients(rng, sizes[good:].sum(), 0.65, by_labels)
        results = pd.concat([own for own in (before, after) if len(own)], ignore_index=True)
        truth = ["label"] if self.classifies else ["reader_a"]
        results.loc[rng.random(len(results)) >= self.with_truth, truth] = np.nan
        classes = CLASSES if self.classifies else ()
        return watched(validation, results.drop(columns="reader_b", errors="ignore"), sizes, classes)


def passes(validation: pd.DataFrame) -> bool:
    rows = validation[validation["status"] == "ok"]
    return (
        auroc((rows["label"] == "positive").to_numpy(), rows["p_positive"].to_numpy(), np.arange(len(rows))).low > 0.7
    )


def watched(
    validation: pd.DataFrame, results: pd.DataFrame, sizes: Sequence[int], classes: tuple[str, ...] = CLASSES
) -> Outcome:
    numbered = results.assign(**{FOLDER: np.repeat(np.arange(len(sizes)) + 1, sizes)})
    policy: Policy = POLICIES[bool(classes)]
    return watch(Cases.of(validation, numbered, classes, len(sizes)), policy)


def share(name: str, hits: list[bool], target: str, is_met: Callable[[float], bool]) -> bool:
    ends = stats.binomtest(sum(hits), len(hits)).proportion_ci()
    name = f"{name}, {sum(hits)} of {len(hits)} runs ({ends.low:.1%} to {ends.high:.1%})"
    return against(name, float(np.mean(hits)), target, is_met(float(np.mean(hits))))


def false_alarms(seed: int, runs: int) -> list[bool]:
    worlds = {
        "one site, 100 validated": World(100),
        "one site, 300 validated, 30% positive": World(300, 0.3),
        "three sites, batches of 1 to 200, 40% labelled, 200 validated": World(200, 0.4, 3, 0.4, is_uneven=True),
        "a scorer, 30% read, 100 validated": World(100, with_truth=0.3, classifies=False),
    }
    met = []
    for number, (name, world) in enumerate(worlds.items()):
        hits = [
            world.run(np.random.default_rng([seed, 0, number, run]), 24).first_alarm is not None for run in range(runs)
        ]
        met.append(share(f"False alarms in 24 batches: {name}", hits, "at most 0.05", lambda rate: rate <= 0.05))
    return met


def falls(seed: int, runs: int) -> list[bool]:
    """An alarm from before the fall is no success, and nor is one that only the input or the calls raised."""
    met = []
    settings = [(World(size), 0) for size in (100, 200, 300)] + [(World(200, 0.3), 0), (World(100), 6)]
    for number, (world, good) in enumerate(settings):
        for by_labels in (False, True):
            hits = []
            for run in range(runs):
                outcome = world.run(np.random.default_rng([seed, 1, number, by_labels, run]), good, 6, by_labels)
                kinds = {track.stream.kind for track in outcome.changed}
                by_truth = bool(kinds & {"performance", "calibration"} or outcome.bars.missed)
                hits.append(by_truth and (outcome.first_alarm or 0) > good)
            name = f"AUROC 0.85 to 0.65 by {'other labels' if by_labels else 'a weaker signal'} after {good} batches"
            name += f", {world.validated} validated, {world.prevalence:.0%} positive: noticed within six"
            met.append(share(name, hits, "0.90", lambda rate: rate >= 0.9))
    return met


def duke_champion(root: Path, maker: str, trained: int, validated: int, seed: int) -> tuple[Study, pd.DataFrame]:
    """Return a study with a champion for ER from one maker's scanners, and a case table of all the other patients."""
    labels = pd.read_csv(reference("tables", "duke_mri", "labels.csv")).sample(frac=1, random_state=seed)
    features = pd.read_csv(reference("tables", "duke_mri", "radiomics_segmented.csv")).drop(columns="sequence")
    features = features.rename(columns={"patient": "case_id"})
    cases = pd.DataFrame({"case_id": labels["patient_id"], "patient_id": labels["patient_id"], "site": "clinic"})
    cases = cases.assign(label=np.array(CLASSES)[labels["er"]], maker=labels["manufacturer"])
    own = cases[cases["maker"] == maker].iloc[: trained + validated]
    study = Study(root)
    own.assign(site=["training"] * trained + ["clinic"] * validated).to_csv(study.data / "cases.csv", index=False)
    features.to_csv(study.data / "features.csv", index=False)
    study.set({"classes": list(CLASSES), "feature_table": "features.csv", "external_sites": ["clinic"]})
    study.set({"model.classifiers": ["logistic"]})
    # These features hardly show ER, and only the input is in question here.
    study.policy.write_text("min_coverage: 0.9\nchecks:\n  - {check: auroc, at_least: 0.1}\n")
    study.repro()
    call(root, "mastos", "promote", TASK)
    return study, cases.drop(own.index).drop(columns="label").merge(features, on="case_id")


def duke(work: Path, seed: int, runs: int) -> list[bool]:
    """The site's name stays the same and no label is given, so only the features can show the change."""
    met = []
    for maker, trained, validated in (("GE", 250, 150), ("Siemens", 144, 100)):
        study, rest = duke_champion(work / f"duke-{maker}", maker, trained, validated, seed)
        model = mastos.load_model(f"models:/{study.root.name}-{TASK}@champion", study=study.root)
        model.predict(rest, out=work / f"rest-{maker}")
        (kept,) = (t for t in map(read_stored, study.root.glob("champions/*.csv")) if f"{COMPONENT}1" in t)
        results, _ = read_results([work / f"rest-{maker}"], [], model.bundle, Truth(CLASSES, ("label",)), kept)
        same, other = results[results["maker"] == maker], results[results["maker"] != maker]
        alike = pd.concat([kept[kept["cohort"] == "external"], same.assign(cohort="external")], ignore_index=True)

        at_once, later, false = [], [], []
        for run in range(runs):
            rng = np.random.default_rng([seed, 2, run])
            changed, shuffled = other.sample(2 * BATCH, random_state=rng), alike.sample(frac=1, random_state=rng)
            # Each run draws its own 100 validated patients from those of this maker that were not trained on.
            validation, unchanged = shuffled[:100], shuffled[100:].drop(columns="label")
            at_once.append(watched(validation, changed, [BATCH] * 2).first_alarm is not None)
            both = pd.concat([unchanged[:BATCH], changed])
            later.append((watched(validation, both, [BATCH] * 3).first_alarm or 0) > 1)
            sizes = rng.multinomial(len(unchanged) - 24, np.full(24, 1 / 24)) + 1
            false.append(watched(validation, unchanged, sizes).first_alarm is not None)
        name = f"Duke, from {maker} to the other maker, noticed within two batches"
        met.append(share(f"{name} of the start", at_once, "0.90", lambda rate: rate >= 0.9))
        met.append(share(f"{name} after an unchanged one", later, "0.90", lambda rate: rate >= 0.9))
        name = f"Duke, false alarms on {len(alike) - 100} more {maker} patients in 24 batches"
        met.append(share(name, false, "at most 0.05", lambda rate: rate <= 0.05))

        folders = [work / f"{maker}-{number}" for number in (1, 2, 3)]
        drawn = rest[rest["maker"] != maker].sample(2 * BATCH, random_state=seed)
        for folder, rows in zip(
            folders, [rest[rest["maker"] == maker][:BATCH], drawn[:BATCH], drawn[BATCH:]], strict=True
        ):
            model.predict(rows, out=folder)
        out = work / f"monitor-{maker}"
        call(study.root, "mastos", "monitor", TASK, *folders, "--out", out, allowed=(0, 1))
        record = json.loads((out / "monitor.json").read_text())
        print(*record["changes"], sep="\n")
        first = record["first_alarm"] or 0
        met.append(against("The command's own first alarm, at folder", first, "2 or 3", first in (2, 3)))
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=["false-alarms", "falls", "duke"])
    given = arguments(parser)
    parts = {
        "false-alarms": lambda: false_alarms(given.seed, given.runs),
        "falls": lambda: falls(given.seed, given.runs),
        "duke": lambda: duke(given.work, given.seed, given.runs),
    }
    targets = [met for name, part in parts.items() if given.only in (None, name) for met in part()]
    sys.exit(not all(targets))
