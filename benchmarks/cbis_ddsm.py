"""Benign against malignant masses: train on CBIS-DDSM, and judge on its official test split and mini-MIAS."""

import sys

import pandas as pd
from common import Study, against, call, mini_mias, reference, work_folder
from sklearn.metrics import roc_auc_score

# The copy is stretched to 800 × 800 px. A typical DDSM film of about 15 × 26 cm gives these nominal sizes.
SPACING = ("--spacing-mm", 0.19, "--spacing-y-mm", 0.32)


def main() -> bool:
    work = work_folder(__doc__)
    study = Study(work / "cbis")
    table = study.data / "cases.csv"
    print(
        call(work, "mastos", "import", "cbis-ddsm", reference("mammograms", "cbis_ddsm"), "--out", table, *SPACING)[0]
    )
    # Like CBIS-DDSM, mini-MIAS enters with boxes, so that one method outlines every lesion.
    mias = mini_mias(work / "mini_mias").drop(columns="mask")
    pd.concat([pd.read_csv(table), mias]).to_csv(table, index=False)
    study.set({"classes": ["benign", "malignant"], "external_sites": ["cbis_test", "mini_mias"]})
    seconds = study.repro()[1]

    print((study.outputs / "summary.md").read_text())
    reported = study.read("verdict.json")["reported"]
    for cohort in ("internal", "external"):
        for line in reported[cohort][1:]:
            print("{group}: {estimate:.3f} ({low:.3f} to {high:.3f}), {patients} patients".format(**line))
    print(f"{study.read('model/bundle.json')['description']}. {seconds:.0f} s. Report: {study.outputs / 'report.html'}")
    test = study.predictions().query("site == 'cbis_test'")
    area = roc_auc_score(test["label"] == "malignant", test["p_malignant"])
    return against(f"AUROC on the official test split ({len(test)} breasts)", area, "0.68", area >= 0.68)


if __name__ == "__main__":
    sys.exit(not main())
