"""Four PAM50 classes from TCGA-BRCA's H&E feature table: by site-wise folds, then through to a champion."""

import sys
from pathlib import Path

import pandas as pd
from common import TASK, Study, against, call, reference, work_folder
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

CLASSES = {"BRCA_LumA": "luminal_a", "BRCA_LumB": "luminal_b", "BRCA_Her2": "her2_enriched", "BRCA_Basal": "basal"}


def build(root: Path, external: list[str]) -> Study:
    study = Study(root)
    labels = pd.read_csv(reference("tables", "tcga_brca", "labels.csv"), keep_default_na=False)
    cases = pd.DataFrame({"case_id": labels["bcr_patient_barcode"], "patient_id": labels["bcr_patient_barcode"]})
    cases = cases.assign(site=labels["site"], label=labels["pam50"].map(CLASSES), label_rule="pam50")
    cases["exclude_reason"] = cases["label"].isna().map({True: "normal-like", False: ""})
    cases.to_csv(study.data / "cases.csv", index=False)
    features = pd.read_csv(reference("tables", "tcga_brca", "brca_hifs.csv.gz")).drop(columns="published_split")
    features.rename(columns={"bcr_patient_barcode": "case_id"}).to_csv(study.data / "features.csv", index=False)
    study.set({"classes": list(CLASSES.values()), "feature_table": "features.csv", "external_sites": external})
    study.set({"split.keep_whole": "site"})
    return study


def macro(labels: pd.Series, probabilities: pd.DataFrame) -> float:
    return sum(roc_auc_score(labels == name, probabilities[f"p_{name}"]) for name in CLASSES.values()) / len(CLASSES)


def by_site(work: Path) -> bool:
    study = build(work / "tcga-folds", [])
    study.repro()
    rows = study.predictions()
    print(f"Withheld as unfamiliar: {(rows['status'] != 'ok').sum()} of {len(rows)}.")
    rows = rows[rows["status"] == "ok"]
    assert (rows.groupby("site")["fold"].nunique() == 1).all()
    features = pd.read_csv(study.data / "features.csv", index_col="case_id").loc[rows["case_id"]]
    for cost in (1, 0.01):
        plain = make_pipeline(StandardScaler(), LogisticRegression(C=cost, max_iter=5000))
        guessed = cross_val_predict(
            plain, features, rows["label"], cv=PredefinedSplit(rows["fold"]), method="predict_proba"
        )
        baseline = pd.DataFrame(guessed, columns=[f"p_{name}" for name in sorted(CLASSES.values())])
        print(f"Plain logistic regression (C = {cost}) on the same folds: {macro(rows['label'], baseline):.3f}")
    analysis = study.read("analysis.json")
    print(pd.DataFrame(analysis["classifiers"]).groupby("classifier")["value"].mean().round(3).to_dict())
    folds = [macro(fold["label"], fold) for _, fold in rows.groupby("fold")]
    print(f"Chosen: {analysis['chosen_by_fold']}. Mean of the five folds' own AUROCs: {sum(folds) / len(folds):.3f}")
    area = macro(rows["label"], rows)
    return against(f"Pooled out-of-fold macro AUROC ({len(rows)} patients)", area, "0.79", area >= 0.79)


def to_champion(work: Path) -> bool:
    study = build(work / "tcga", ["BH", "A2"])
    study.policy.write_text("checks:\n  - {check: auroc, at_least: 0.70}\n")
    study.repro()
    print(call(study.root, "mastos", "promote", TASK, allowed=(0, 1))[0])
    verdict = study.read("verdict.json")
    if verdict["verdict"] == "pass":
        uri = f"models:/tcga-{TASK}@champion"
        call(study.root, "mastos", "predict", TASK, study.data / "cases.csv", "--model", uri, "--out", work / "served")
        served = pd.read_csv(work / "served" / "predictions.csv", index_col="case_id").filter(like="p_")
        judged = study.predictions().query("cohort == 'external'").set_index("case_id")[served.columns]
        pd.testing.assert_frame_equal(served.loc[judged.index], judged, atol=1e-9)
        print(f"{uri} gives the judged predictions for all {len(judged)} external patients.")
    low = verdict["checks"][0]["low"]
    return against("Lower bound of the macro AUROC at BH and A2", low, "0.70, and a pass", verdict["verdict"] == "pass")


if __name__ == "__main__":
    folder = work_folder(__doc__)
    sys.exit(not all([by_site(folder), to_champion(folder)]))
