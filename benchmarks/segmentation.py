"""Dice on mini-MIAS, from boxes whose four sides are each moved out by 0 to 40% of the lesion's width or height."""

import sys

import numpy as np
import pandas as pd
from common import TASK, Study, against, mini_mias, work_folder
from PIL import Image

BOXES_A_LESION = 3
BOX = ["box_x", "box_y", "box_width", "box_height"]


def prompts(lesions: pd.DataFrame) -> pd.DataFrame:
    """Loose boxes, the tight box, and a seed point near the middle, for each lesion."""
    random = np.random.default_rng(2024)
    loose = pd.concat([lesions] * BOXES_A_LESION, ignore_index=True).assign(prompt="loose box")
    for start, length in (("box_x", "box_width"), ("box_y", "box_height")):
        before, after = random.uniform(0, 0.4, (2, len(loose))) * loose[length].to_numpy()
        loose[start], loose[length] = loose[start] - before, loose[length] + before + after
    x, y = random.uniform(0.4, 0.6, (2, len(lesions)))
    seeds = lesions.assign(
        seed_x=lesions["box_x"] + x * lesions["box_width"], seed_y=lesions["box_y"] + y * lesions["box_height"]
    )
    rows = pd.concat([loose, lesions.assign(prompt="tight box"), seeds.drop(columns=BOX).assign(prompt="seed point")])
    return rows.reset_index(drop=True).assign(case_id=lambda frame: frame["case_id"] + "-" + frame.index.astype(str))


def main() -> bool:
    work = work_folder(__doc__)
    study, rows = Study(work / "segmentation"), prompts(mini_mias(work / "mini_mias"))
    rows.drop(columns="mask").to_csv(study.data / "cases.csv", index=False)
    # The method's constants were chosen on the even-numbered patients.
    rows["half"] = np.where(rows["patient_id"].str[5:].astype(int) % 2, "untouched", "tuned on")
    methods = ["contour", "region_growing", "ellipse"]
    for method in methods:
        study.set({"classes": ["benign", "malignant"], "features.segmentation.method": method})
        study.repro(f"pipelines/{TASK}/dvc.yaml:features@development")
        overlays = study.predictions("features/development.csv").set_index("case_id")["overlay"]
        scores = []
        for row in rows.itertuples():
            truth = np.asarray(Image.open(row.mask))
            found = np.zeros_like(truth)  # A lesion that could not be outlined scores 0.
            if pd.notna(name := overlays[row.case_id]):
                found = np.asarray(
                    Image.open((study.outputs / "lesions" / "development" / name).with_suffix(".mask.png"))
                )
            scores.append(2 * (truth & found).sum() / (truth.sum() + found.sum()))
        rows[method] = scores
    print(
        rows.groupby(["prompt", "half"])[methods].mean().round(3),
        rows.groupby("prompt")[methods].mean().round(3),
        sep="\n",
    )
    untouched = rows.query("prompt == 'loose box' and half == 'untouched'")
    dice, count = untouched["contour"].mean(), len(untouched) // BOXES_A_LESION
    return against(f"Dice from loose boxes, on the {count} untouched lesions", dice, "0.85", dice >= 0.85)


if __name__ == "__main__":
    sys.exit(not main())
