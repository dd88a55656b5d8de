"""Ki67 on BCData's real fields through `dvc repro`: accuracy in four folds.

It leaves its study, for ki67_damage.py, with a bundle that was trained on all the fields.
"""

import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from common import Study, against, call, reference, work_folder
from ki67_fields import Field, tallied

from mastos.pathology.ki67.accuracy import summary
from mastos.pathology.ki67.single_pass.files import in_pytorch, read_detector
from mastos.stats.agreement import icc

MPP = 0.25


def in_full_precision(study: Study) -> dict[str, float]:
    """The same networks in PyTorch's fp32, which the default's int8 must not fall behind."""
    tallies = []
    for fold, rows in pd.read_csv(study.outputs / "manifests" / "development.csv").groupby("fold"):
        folder = study.outputs / "networks" / "single_pass" / f"without-{fold}"
        detector = replace(read_detector(folder), logits=in_pytorch(folder))
        tallies += tallied(
            detector, [Field(Path(r.file), study.root / r.annotations, MPP, True) for r in rows.itertuples()]
        )
    return summary(tallies)


def main() -> bool:
    study = Study(work_folder(__doc__) / "bcdata", task="ki67")
    call(
        study.root,
        "mastos",
        "import",
        "bcdata",
        reference("ki67", "bcdata"),
        "--mpp",
        MPP,
        "--out",
        study.data / "cases.csv",
    )
    cases = pd.read_csv(study.data / "cases.csv")
    cases["site"] = [f"mod_{int(Path(file).stem) % 4}" for file in cases["file"]]
    cases.to_csv(study.data / "cases.csv", index=False)
    study.set({"split.folds": 4, "split.keep_whole": "site"})
    longest = max(map(int, re.findall(r"without-\d in (\d+) s", study.repro()[0])))

    table, figures = (
        study.predictions().set_index("case_id"),
        {entry["of"]: entry for entry in study.read("analysis.json")["marks"]},
    )
    for of, column in (("model", "score"), ("baseline", "baseline_score")):
        agreement = icc(table[[column, "reader_annotations"]].to_numpy(), np.arange(len(table)))
        figures[of]["icc"] = agreement.value
        print(of, {name: round(value, 3) for name, value in figures[of].items() if isinstance(value, float)}, agreement)
    print(
        "Score error by fold:",
        (table["score"] - table["reader_annotations"]).abs().groupby(table["site"]).mean().round(2).to_dict(),
    )
    model = figures["model"]
    met = [
        against(name, model[name], f"{least}", model[name] >= least)
        for name, least in (("f1_positive", 0.86), ("f1_negative", 0.78), ("icc", 0.975))
    ]
    met += [against("Mean score error", model["score_error"], "3.0 at most", model["score_error"] <= 3)]
    met += [against("Longest training of a fold, s", longest, "300 at most", longest <= 300)]
    plain, runs_in = in_full_precision(study), study.read("model/single_pass.json")["precision"]
    for name in ("f1_positive", "f1_negative"):
        change = model[name] - plain[name]
        met += [against(f"{name} in {runs_in}, less that in fp32", change, "within 0.01", abs(change) <= 0.01)]
    met += [against("Withheld fields", withheld := (table["status"] != "ok").sum(), "none", not withheld)]
    print(f"The bundle that was trained on all {len(table)} fields: {study.outputs / 'model'}")
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
