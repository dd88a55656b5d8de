"""What the benchmarks share: the reference data, building a study, and printing a result against its target."""

import argparse
import json
import os
import platform
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from PIL import Image
from ruamel.yaml import YAML

from mastos.core.process import disable_telemetry

disable_telemetry()
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
# A benchmark's models stay in its own study.
os.environ.pop("MLFLOW_TRACKING_URI", None)

RELEASE = "8b801ef"
TASK = "mammo_subtype"
MIAS_PIXEL_MM = 0.2


def reference(*parts: str) -> Path:
    default = Path(__file__).parents[2] / "shared" / "data"
    path = Path(os.environ.get("MASTOS_REFERENCE_DATA", default)).resolve().joinpath(*parts)
    if not path.exists():
        sys.exit(f"{path} is missing. Point MASTOS_REFERENCE_DATA at the reference data (docs/benchmarks.md).")
    return path


def work_folder(description: str | None) -> Path:
    return arguments(argparse.ArgumentParser(description=description)).work


def arguments(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """The parser's own, and `work`, which exists."""
    parser.add_argument("--work", type=Path, help="A new folder for the studies. Default: a temporary one.")
    given = parser.parse_args()
    given.work = (given.work or Path(tempfile.mkdtemp(prefix="mastos-benchmark-"))).resolve()
    given.work.mkdir(parents=True, exist_ok=True)
    print(f"Working in {given.work}, on {os.cpu_count()} cores ({platform.machine()}).", flush=True)
    return given


def call(folder: Path, *command: object, allowed: tuple[int, ...] = (0,)) -> tuple[str, float]:
    """A command's output and its seconds."""
    start = time.perf_counter()
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode not in allowed:
        sys.exit(f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout, time.perf_counter() - start


def measured(*command: object) -> tuple[float, float]:
    """A command's seconds, and the peak memory of all its processes together, in GB."""
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(list(map(str, command)), stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(own.memory_info().rss for own in (process, *process.children(recursive=True))))
            time.sleep(0.1)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{command} exited with {process.returncode}:\n{log.read()}")
    return time.perf_counter() - start, peak / 1e9


def use_release(folder: Path) -> None:
    """Unpack release 0.1.0 from git's history, and make it the `mastos` that commands find."""
    folder.mkdir()
    call(Path(__file__).parents[1], "git", "archive", "--output", folder / "source.tar", RELEASE)
    call(folder, "tar", "--extract", "--file", "source.tar")
    call(folder, sys.executable, "-m", "compileall", "-q", "src")
    script = "from mastos.cli.main import main\nif __name__ == '__main__':\n    main()\n"
    (folder / "mastos").write_text(f"#!{sys.executable}\n{script}")
    (folder / "mastos").chmod(0o755)
    os.environ |= {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": str(folder / "src")}


class Study:
    def __init__(self, root: Path, demo: bool = False, task: str = TASK) -> None:
        self.task = task
        call(root.parent, "mastos", "init", root, "--task", task, *["--demo"] * demo)
        self.root, self.data, self.outputs = root, root / "data" / task, root / "outputs" / task
        self.policy = root / "validation" / "policies" / f"{task}.yaml"

    def set(self, changes: dict[str, Any]) -> None:
        """Keys are dotted paths within the task's section of params.yaml."""
        yaml = YAML(typ="safe", pure=True)
        params = yaml.load(self.root / "params.yaml")
        for path, value in changes.items():
            *parents, name = path.split(".")
            section = params[self.task]
            for parent in parents:
                section = section[parent]
            section[name] = value
        yaml.dump(params, self.root / "params.yaml")

    def repro(self, *targets: str) -> tuple[str, float]:
        return call(self.root, "dvc", "repro", *targets)

    def read(self, name: str) -> Any:
        return json.loads((self.outputs / name).read_text())

    def predictions(self, name: str = "predictions.csv") -> pd.DataFrame:
        return pd.read_csv(self.outputs / name, dtype={"site": str, "label": str}, keep_default_na=False, na_values="")


def against(name: str, value: float, target: str, met: bool) -> bool:
    print(f"{name}: {value:.4g} (target {target}): {'met' if met else 'MISSED'}", flush=True)
    return met


def print_comparison(study: Study) -> None:
    """A mammogram study's models against each other, out-of-fold."""
    analysis = study.read("analysis.json")
    for line in analysis["classifiers"]:
        print("{classifier}: {value:.3f} ({low:.3f} to {high:.3f})".format(**line))
    for line in analysis["delong"]:
        print("{first} − {second}: {difference:+.3f}, p = {p:.2g}".format(**line))


def mini_mias(folder: Path) -> pd.DataFrame:
    """Unpack mini-MIAS into `folder` with full-size masks. One row a lesion, with its mask's tight box."""
    source = reference("mammograms", "mini_mias")
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(source / "all-mias_masses.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    rows = []
    for roi in pd.read_csv(source / "roi_offsets.csv").itertuples():
        crop = np.asarray(Image.open(source / "roi_masks" / f"{roi.roi}_bin.bmp").convert("L")) > 127
        mask = np.zeros((1024, 1024), dtype=bool)
        mask[roi.row0 : roi.row0 + crop.shape[0], roi.col0 : roi.col0 + crop.shape[1]] = crop
        Image.fromarray(mask).save(folder / f"{roi.roi}-mask.png")
        y, x = np.nonzero(mask)
        rows.append(
            {"case_id": roi.roi, "patient_id": f"mias-{(int(roi.image[3:]) + 1) // 2}", "site": "mini_mias"}
            | {"file": folder / f"{roi.image}.pgm", "mask": folder / f"{roi.roi}-mask.png", "spacing_mm": MIAS_PIXEL_MM}
            | {"label": {"B": "benign", "M": "malignant"}[roi.severity], "label_rule": "pathology"}
            | {"box_x": x.min(), "box_y": y.min(), "box_width": np.ptp(x) + 1, "box_height": np.ptp(y) + 1}
        )
    return pd.DataFrame(rows)
