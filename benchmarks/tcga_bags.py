"""The main job on real labels: PAM50 from TCGA-BRCA's bags, through `dvc repro`, with BH and A2 held out."""

import sys

import pandas as pd
from common import Study, call, reference, work_folder
from sklearn.metrics import recall_score, roc_auc_score

from mastos.cohort.settings import SUBTYPES

EXTERNAL = ["BH", "A2"]


def main() -> bool:
    study, source = Study(work_folder(__doc__) / "tcga", task="slide_subtype"), reference("bags", "tcga_brca")
    rows = pd.read_csv(source / "cases.csv", dtype=str, keep_default_na=False)
    cases = rows[["case_id", "patient_id", "site", "age"]].assign(
        file=[source / file for file in rows["file"]],
        label=rows["subtype"],
        label_rule="pam50",
        encoder="hipt",
        exclude_reason=(rows["subtype"] == "").map({True: "no PAM50 subtype", False: ""}),
    )
    cases.to_csv(study.data / "cases.csv", index=False)
    study.set({"external_sites": EXTERNAL})
    print(call(study.root, "mastos", "check")[0].splitlines()[0])
    print(f"dvc repro took {study.repro()[1] / 60:.1f} minutes.")
    print((study.outputs / "summary.md").read_text())

    # The gate's figures against scikit-learn's, from the same predictions.
    metrics, agree = study.read("metrics.json"), True
    for cohort, own in study.predictions().groupby("cohort"):
        plain = sum(roc_auc_score(own["label"] == name, own[f"p_{name}"]) for name in SUBTYPES) / len(SUBTYPES)
        agree &= abs(plain - metrics[cohort]["auroc"]) < 1e-3
        print(
            "{}: macro AUROC {auroc:.3f} ({low:.3f} to {high:.3f}), {patients} patients".format(
                cohort, **metrics[cohort]
            )
        )
        recalls = recall_score(own["label"], own["predicted"], labels=list(SUBTYPES), average=None)
        for name, recall, count in zip(SUBTYPES, recalls, own["label"].value_counts()[list(SUBTYPES)], strict=True):
            print(f"  {name}: {recall * count:.0f} of {count} called rightly")
    print(f"The verdict is {metrics['verdict']}. scikit-learn's AUROCs {'agree' if agree else 'DISAGREE'}.")
    return agree


if __name__ == "__main__":
    sys.exit(not main())
