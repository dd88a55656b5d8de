"""Slides assembled from real breast tiles, tumour in a tenth of half of them, through `dvc repro` from pixels."""

import json
import sys

import numpy as np
import pandas as pd
from common import Study, against, reference, work_folder
from PIL import Image
from sklearn.metrics import roc_auc_score

from mastos.demo.slides import write_pyramid

COLUMNS, ROWS, TUMOUR_TILES = 5, 4, 2
DEVELOPMENT, EXTERNAL = 56, 34
# In-situ carcinoma and giant cancer cells are neither `Tumor` nor free of it.
NEITHER = ("In-situ", "PGCC")


def assemble(study: Study) -> dict[str, set[tuple[int, int]]]:
    """No picture is used twice. Returns each slide's tumour cells, as column and row."""
    random, pictures = np.random.default_rng(0), sorted(reference("slides", "breast_tiles").glob("*/*.jpg"))
    distinct = {path.read_bytes(): path for path in pictures}.values()
    tumour = list(random.permutation([path for path in distinct if path.parent.name == "Tumor"]))
    other = list(random.permutation([path for path in distinct if path.parent.name not in ("Tumor", *NEITHER)]))
    rows, truth = [], {}
    for number in range(DEVELOPMENT + EXTERNAL):
        name, cells = f"mosaic-{number:02}", [(x, y) for x in range(COLUMNS) for y in range(ROWS)]
        truth[name] = {cells[index] for index in random.permutation(len(cells))[: TUMOUR_TILES * (number % 2)]}
        # Every other slide is stored as a 40× scan would be.
        side = 256 * (1 + number // 2 % 2)
        slide = Image.new("RGB", (side * (COLUMNS + 2), side * (ROWS + 2)), (240, 240, 240))
        for x, y in cells:
            picture = Image.open((tumour if (x, y) in truth[name] else other).pop()).convert("RGB")
            slide.paste(picture.resize((side, side), Image.Resampling.BICUBIC), (side * (x + 1), side * (y + 1)))
        write_pyramid(study.data / f"{name}.tiff", slide, 128 / side)
        rows.append(
            {"case_id": name, "patient_id": name, "site": "held_out" if number >= DEVELOPMENT else "development"}
            | {"file": f"{name}.tiff", "label": "tumour" if number % 2 else "other"}
        )
    pd.DataFrame(rows).to_csv(study.data / "cases.csv", index=False)
    return truth


def attention_auroc(study: Study, truth: dict[str, set[tuple[int, int]]], case: str) -> float:
    (path,) = (study.outputs / "attention").glob(f"{case}-*.geojson")
    tiles = json.loads(path.read_text())["features"]
    rings = np.array([tile["geometry"]["coordinates"][0] for tile in tiles])
    cells = rings[:, 0] // (rings[:, 2] - rings[:, 0]) - 1
    if lost := truth[case] - set(map(tuple, cells)):
        sys.exit(f"{case}: the tumour tiles {lost} were not taken for tissue.")
    attention = [tile["properties"]["measurements"]["Attention"] for tile in tiles]
    return roc_auc_score([tuple(cell) in truth[case] for cell in cells], attention)


def main() -> bool:
    study = Study(work_folder(__doc__) / "mosaics", task="slide_subtype")
    study.set({"classes": ["other", "tumour"], "external_sites": ["held_out"]})
    truth = assemble(study)
    print(f"dvc repro took {study.repro()[1]:.0f} s.")
    met = []
    for cohort, rows in study.predictions().groupby("cohort"):
        positive = rows["label"] == "tumour"
        area = roc_auc_score(positive, rows["p_tumour"])
        ranked = np.mean([attention_auroc(study, truth, case) for case in rows["case_id"][positive]])
        met += [against(f"{cohort}: slide AUROC", area, "0.95", area >= 0.95)]
        met += [against(f"{cohort}: AUROC of attention for tumour tiles", ranked, "0.90", ranked >= 0.90)]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
