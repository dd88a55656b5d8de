"""Real Ki67 fields under simulated damage: does the score stay within three points, or is it withheld?

Give it the study that ki67_bcdata.py leaves. Each field is counted by a network that never saw it.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from common import against, arguments, reference
from damage import DAMAGE, MILD
from PIL import Image

from mastos.core.hashing import hash_file
from mastos.pathology.ki67.counts import model_counter
from mastos.pathology.ki67.scores import score_cases
from mastos.pathology.ki67.settings import Params
from mastos.study.store import CaseStore

CHANGES = {"clean": {"": lambda *field: field}, "mild": MILD} | DAMAGE
TUNED, UNTOUCHED = "fields that the checks were tuned on", "other fields"


def fields(outputs: Path) -> list[tuple[Path, float, Path, str]]:
    """Each field with its nominal scale, its network's folder, and whether it had a part in the tuning."""
    networks, rows = outputs / "networks" / "single_pass", pd.read_csv(outputs / "manifests" / "development.csv")
    listed = [(Path(row.file), 0.25, networks / f"without-{row.fold}", TUNED) for row in rows.itertuples()]
    pilot, deepliif = reference("ki67", "nuclei_masks"), reference("ki67", "deepliif")
    listed += [(pilot / f"{n}.tif", 0.35, networks / "all", TUNED if n % 2 else UNTOUCHED) for n in range(1, 7)]
    others = sorted([*deepliif.glob("test_cli/*.png"), *deepliif.glob("train/*.png")])
    return listed + [(path, 0.25, networks / "all", UNTOUCHED) for path in others]


def spoilt(path: Path, mpp: float, folder: Path) -> pd.DataFrame:
    """Write the field under every change, and return their rows. A DeepLIIF strip starts with its field."""
    pixels, rows = np.asarray(Image.open(path).convert("RGB")), []
    for kind, changes in CHANGES.items():
        for name, change in changes.items():
            changed, stated = change(pixels[:, : len(pixels)], mpp)
            Image.fromarray(changed).save(file := folder / f"{len(rows)}.png", compress_level=1)
            row = {"case_id": str(len(rows)), "file": str(file), "file_sha256": hash_file(file), "mpp": stated}
            rows.append(row | {"kind": kind, "change": name, "field": path.name})
    return pd.DataFrame(rows)


def scored(rows: pd.DataFrame, model: str, network: Path, folder: Path) -> pd.DataFrame:
    """The rows with how far each score lies from the clean field's, and with why any has none."""
    counter = replace(model_counter(params := Params(model=model), network, synthetic=False), hot_spot_cells=None)
    answers = score_cases(CaseStore(folder, counter).fill(rows), params.score)
    scores = rows["case_id"].map(answers.values.loc[answers.answered, "score"])
    return rows.assign(
        model=model, move=(scores - scores[0]).abs(), none=scores.isna(), why=rows["case_id"].map(answers.withheld)
    )


def report(table: pd.DataFrame) -> bool:
    table, met = table.assign(safe=table["none"] | (table["move"] <= 3)), []
    figures = {
        "cases": ("safe", "size"),
        "safe": ("safe", "mean"),
        "withheld": ("none", "mean"),
        "move": ("move", "mean"),
    }
    print(table.groupby(["model", "kind", "change"], sort=False).agg(**figures).round(3).to_string())
    print(table.groupby(["model", "kind"], sort=False).agg(**figures).round(3).to_string())
    for (model, group), own in table.groupby(["model", "group"]):
        damaged, sound = own[own["kind"].isin(list(DAMAGE))], own[~own["kind"].isin(list(DAMAGE))]
        title, safe, lost = f"{model}, {own['field'].nunique()} {group}", damaged["safe"].mean(), sound["none"].sum()
        met.append(against(f"{title}: within 3 points or withheld, of {len(damaged)}", safe, "0.95", safe >= 0.95))
        met.append(against(f"{title}: clean or mildly changed and withheld, of {len(sound)}", lost, "none", not lost))
        for row in sound[sound["none"]].itertuples():
            print(f"  {row.field}, {row.change or row.kind}: {row.why}")
    return all(met)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    given, tables = arguments(parser), []
    for path, mpp, network, group in fields(given.study / "outputs" / "ki67"):
        rows = spoilt(path, mpp, given.work).assign(group=group, field=f"{path.parent.name}/{path.name}")
        tables += [scored(rows, model, network, given.work / "counts") for model in ("single_pass", "deconvolution")]
    (table := pd.concat(tables)).to_csv(given.work / "damage.csv", index=False)
    return report(table)


if __name__ == "__main__":
    sys.exit(not main())
