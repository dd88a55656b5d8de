"""An ER model of TCGA-BRCA's bags is promoted on BH and A2, exported, and validated at A8 and E9 outside its study."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
from common import Study, against, call, work_folder
from sklearn.metrics import roc_auc_score
from tcga_folds import CLASSES, EXTERNAL, tcga_cases

import mastos

ELSEWHERE = ("A8", "E9")
TITLE = "ER status from H&E slides"


def main() -> bool:
    work, cases = work_folder(__doc__), tcga_cases()
    study = Study(work / "tcga", task="slide_subtype")
    cases[~cases["site"].isin(ELSEWHERE)].to_csv(study.data / "cases.csv", index=False)
    study.set({"external_sites": EXTERNAL, "label": "er", "classes": CLASSES["er"], "title": TITLE})
    study.repro()
    for command in (("promote",), ("export", study.task, "--out", work / "kit.zip")):
        said, seconds = call(study.root, "mastos", *command)
        print(f"{said}mastos {command[0]} took {seconds:.1f} s.\n")
    met = [validates(work / site, work / "kit.zip", cases[cases["site"] == site], study) for site in ELSEWHERE]
    files = [work / site / "results" / "evidence.json" for site in ELSEWHERE]
    said, seconds = call(study.root, "mastos", "evidence", "add", study.task, *files)
    print(f"{said}mastos evidence add took {seconds:.1f} s.")
    said, seconds = call(study.root, "mastos", "report", study.task, "--out", work / "paper")
    print(f"{said}mastos report took {seconds:.1f} s.")
    return all(met)


def validates(folder: Path, kit: Path, rows: pd.DataFrame, study: Study) -> bool:
    """Validate in an empty folder, and return whether that agrees with `evaluate` and sends nothing of a case."""
    (folder / "bags").mkdir(parents=True)
    rows = rows.assign(file=[shutil.copy(file, folder / "bags") for file in rows["file"]])
    rows.to_csv(folder / "cases.csv", index=False)
    said, seconds = call(folder, "mastos", "validate", kit, "cases.csv", "--out", "results", allowed=(0, 1))
    print(f"{said}mastos validate took {seconds:.1f} s for {len(rows)} bags.")

    model = mastos.load_model(f"models:/tcga-{study.task}@champion", study=study.root)
    predictions = model.predict(rows[rows["er"] != ""])
    expected = mastos.evaluate(predictions, study.policy).checks.query("check != 'leakage'")
    text = (folder / "results" / "evidence.json").read_text()
    sent, local = json.loads(text), json.loads((folder / "results" / "verdict.json").read_text())
    gaps = [abs(sent["overall"]["estimate"] - roc_auc_score(predictions["label"], predictions["p_positive"]))]
    for checks in (local["checks"], [own for own in sent["checks"] if not own["suppressed"]]):
        keys, figures = ["title", "subject", "group"], ["estimate", "low", "high"]
        both = pd.DataFrame(checks).query("check != 'leakage'").merge(expected, "left", keys, suffixes=("", "_"))
        gaps += [(both[name].fillna(9) - both[f"{name}_"].fillna(9)).abs().max() for name in figures]
    private = {*rows["patient_id"], *(Path(file).stem for file in rows["file"]), *rows["race"]} - {""}
    private |= {f"{value:.6f}"[:-1] for value in predictions["p_positive"].dropna()}
    leaked = sum(value in text for value in private)
    return all(
        [
            against(f"{folder.name}: the largest difference from `evaluate`", max(gaps), "0", max(gaps) < 1e-9),
            against(
                f"{folder.name}: of {len(private)} IDs, names and values, in evidence.json", leaked, "0", not leaked
            ),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main())
