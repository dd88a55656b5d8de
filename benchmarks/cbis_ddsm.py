"""Benign against malignant masses: train on CBIS-DDSM, and judge on its official test split and mini-MIAS."""

import argparse
import sys

import pandas as pd
from common import Study, against, arguments, call, mini_mias, print_comparison, reference
from sklearn.metrics import roc_auc_score

# The copy is stretched to 800 × 800 px. A typical DDSM film of about 15 × 26 cm gives these nominal sizes.
SPACING = ("--spacing-mm", 0.19, "--spacing-y-mm", 0.32)
TARGETS = {"mammo_subtype": 0.68, "mammo_grade": 0.80}


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=TARGETS, default="mammo_subtype", help="Whose default model to train.")
    given = arguments(parser)
    work, study = given.work, Study(given.work / "cbis", task=given.task)
    table = study.data / "cases.csv"
    print(
        call(work, "mastos", "import", "cbis-ddsm", reference("mammograms", "cbis_ddsm"), "--out", table, *SPACING)[0]
    )
    # Like CBIS-DDSM, mini-MIAS enters with boxes, so that one method outlines every lesion.
    mias = mini_mias(work / "mini_mias").drop(columns="mask")
    pd.concat([pd.read_csv(table), mias]).to_csv(table, index=False)
    study.set({"classes": ["benign", "malignant"], "external_sites": ["cbis_test", "mini_mias"]})
    study.repro(f"pipelines/{study.task}/dvc.yaml:features")
    minutes = study.repro(f"pipelines/{study.task}/dvc.yaml:train")[1] / 60
    study.repro()

    print((study.outputs / "summary.md").read_text())
    reported = study.read("verdict.json")["reported"]
    for cohort in ("internal", "external"):
        for line in reported[cohort][1:]:
            print("{group}: {estimate:.3f} ({low:.3f} to {high:.3f}), {patients} patients".format(**line))
    print(f"{study.read('model/bundle.json')['description']}. Report: {study.outputs / 'report.html'}")
    print_comparison(study)
    print(study.predictions().groupby(["site", "status"]).size())
    test, least = study.predictions().query("site == 'cbis_test'").dropna(subset="p_malignant"), TARGETS[study.task]
    area = roc_auc_score(test["label"] == "malignant", test["p_malignant"])
    met = against(f"AUROC on the official test split ({len(test)} breasts)", area, f"{least}", area >= least)
    return against("Training, in minutes", minutes, "20 at most", minutes <= 20) and met


if __name__ == "__main__":
    sys.exit(not main())
