"""With 851 features, 128 patients and shuffled labels, any leak between folds would show as skill."""

import sys

import numpy as np
import pandas as pd
from common import TASK, Study, against, reference, work_folder
from sklearn.metrics import roc_auc_score

SHUFFLES = 20


def main() -> bool:
    study = Study(work_folder(__doc__) / "shuffled")
    table = pd.read_csv(reference("tables", "mri_radiomics", "Petrillo2023.csv.gz"))
    table.drop(columns="Target").rename(columns={"ID": "case_id"}).to_csv(study.data / "features.csv", index=False)
    study.set({"classes": ["class_0", "class_1"], "feature_table": "features.csv"})
    areas = []
    for seed in range(SHUFFLES):
        labels = np.random.default_rng(seed).permutation("class_" + table["Target"].astype(str))
        cases = pd.DataFrame({"case_id": table["ID"], "patient_id": table["ID"], "site": "one", "label": labels})
        cases.to_csv(study.data / "cases.csv", index=False)
        study.repro(f"pipelines/{TASK}/dvc.yaml:train")
        rows = study.predictions("internal.csv")
        areas.append(roc_auc_score(rows["label"] == "class_1", rows["p_class_1"]))
        print(f"shuffle {seed + 1}: {areas[-1]:.3f}", flush=True)
    mean = float(np.mean(areas))
    return against(
        f"Mean out-of-fold AUROC (SD {np.std(areas, ddof=1):.3f})", mean, "0.45 to 0.55", 0.45 <= mean <= 0.55
    )


if __name__ == "__main__":
    sys.exit(not main())
