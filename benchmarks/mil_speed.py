"""The CPU time of the `train` stage for ER status on TCGA's bags, against release 0.1.0, each with its defaults."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from common import Study, against, use_release, work_folder
from tcga_folds import CLASSES, EXTERNAL, tcga_cases


def training_seconds(root: Path) -> float:
    """Return the CPU-seconds of the stage and of its workers. No held-out case is predicted."""
    study, rows = Study(root, task="slide_subtype"), tcga_cases().query("er != ''")
    cases = rows[["case_id", "patient_id", "site", "file", "encoder"]].assign(label=rows["er"], label_rule="ihc")
    cases.to_csv(study.data / "cases.csv", index=False)
    study.set({"external_sites": EXTERNAL, "classes": CLASSES["er"]})
    study.repro(f"pipelines/{study.task}/dvc.yaml:features@development")
    folder, seconds = root / "pipelines" / study.task, {}
    stage = psutil.Popen(["mastos", "stage", study.task, "train"], cwd=folder, stdout=subprocess.DEVNULL)
    while stage.poll() is None:
        with suppress(psutil.NoSuchProcess):
            seconds |= {own.pid: sum(own.cpu_times()[:2]) for own in (stage, *stage.children(recursive=True))}
        time.sleep(0.1)
    if stage.returncode:
        sys.exit(f"Training failed in {root}.")
    return sum(seconds.values())


if __name__ == "__main__":
    work = work_folder(__doc__)
    print(f"This Mastos: {(own := training_seconds(work / 'current')):.0f} CPU-seconds.", flush=True)
    use_release(work / "release")
    print(f"Release 0.1.0: {(released := training_seconds(work / 'released')):.0f} CPU-seconds.")
    sys.exit(not against("Share of the CPU time", own / released, "0.25 at most", own <= released / 4))
