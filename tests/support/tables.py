import json

import numpy as np
import pandas as pd
from scipy import special, stats

from mastos.validation.policy import Policy
from mastos.validation.predictions import read_predictions
from mastos.validation.verdict import decide


def _ids(count, site):
    names = [f"{site}-{index}" for index in range(count)]
    return pd.DataFrame({"case_id": names, "patient_id": names, "site": site})


def classifier(count, auroc=0.9, site="A", seed=0, share=0.5):
    """Synthetic, calibrated predictions with a known true AUROC."""
    random = np.random.default_rng([seed, *site.encode()])
    positive = np.arange(count) < round(count * share)
    gap = np.sqrt(2) * stats.norm.ppf(auroc)
    p = special.expit(max(abs(gap), 0.5) * (random.normal(size=count) + gap * positive - gap / 2))
    return _ids(count, site).assign(label=np.where(positive, "malignant", "benign"), p_benign=1 - p, p_malignant=p)


def three_classes(counts, site="A", seed=0):
    random = np.random.default_rng([seed, *site.encode()])
    label = np.repeat(range(3), counts)
    p = special.softmax(random.normal(size=(len(label), 3)) + 2.5 * np.eye(3)[label], axis=1)
    return _ids(len(label), site).assign(label=np.array(list("xyz"))[label], p_x=p[:, 0], p_y=p[:, 1], p_z=p[:, 2])


def scorer(count, offset=0.0, noise=2.0, site="A", seed=0):
    random = np.random.default_rng([seed, *site.encode()])
    truth = random.uniform(8, 80, count)
    a, b, model = (np.clip(truth + random.normal(0, sd, count), 0, 100) for sd in (2, 2, noise))
    return _ids(count, site).assign(score=np.clip(model + offset, 0, 100), reader_a=a, reader_b=b)


class Harness:
    def __init__(self, folder):
        self.folder = folder

    def write(self, frame, name="predictions.csv"):
        (pd.concat(frame) if isinstance(frame, list) else frame).to_csv(self.folder / name, index=False)
        return self.folder / name

    def policy(self, *checks, **options):
        (self.folder / "policy.yaml").write_text(json.dumps({"checks": checks, **options}))
        return self.folder / "policy.yaml"

    def judge(self, frame, *checks, training=None, champion=None, **options):
        policy = Policy.model_validate({"checks": checks, **options})
        table = read_predictions(self.write(frame), policy.patient_ids_per_site, policy.groups)
        return decide(table, policy, training, champion)


def find(verdict, check, group="all", **fields):
    (result,) = (
        result
        for result in verdict.checks
        if (result.check, result.group) == (check, group) and all(getattr(result, k) == v for k, v in fields.items())
    )
    return result
