"""Runs the manual's examples after `make demo`, with Mastos installed from its wheel in a new environment.

They run in a copy of the demo, among synthetic files under the names that the manual uses. A page's `sh` blocks share
one shell, and its `python` blocks one process. A block that needs more says why, in a comment `<!-- not run: ... -->`
on the line before it. The example notebook runs last.
"""

import os
import re
import shutil
import site
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

CHECKOUT = Path(__file__).parents[1].resolve()
BLOCK = re.compile(r"(<!-- not run: [^\n]+ -->\n)? *```(sh|python)\n(.*?)```", re.DOTALL)


def install_wheel(work: Path) -> Path:
    """The new environment borrows the gigabytes of libraries from this one, but not Mastos."""
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", work], cwd=CHECKOUT, check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv := work / "venv"], check=True)
    python = venv / "bin" / "python"
    pip = [sys.executable, "-m", "pip", "--python", python]
    subprocess.run([*pip, "install", "--quiet", "--no-deps", *work.glob("*.whl")], check=True)
    (next(venv.glob("lib/*/site-packages")) / "libraries.pth").write_text(site.getsitepackages()[0])
    subprocess.run([*pip, "check"], check=True)
    where = subprocess.check_output([python, "-c", "import mastos; print(mastos.__file__)"], cwd=work, text=True)
    assert where.startswith(str(venv)), where
    return venv / "bin"


def copy_demo(study: Path) -> None:
    unwanted = shutil.ignore_patterns(".venv", ".tools", "src", "tests", ".*_cache", ".hypothesis")
    shutil.copytree(CHECKOUT, study, ignore=unwanted)
    data, cases = study / "data", pd.read_csv(study / "data" / "mammo_subtype" / "cases.csv")
    masked, boxed = cases[cases["mask"].notna()].iloc[0], cases[cases["file"].str.endswith(".dcm")].iloc[0]
    samples = {
        "new/he.svs": data / "slide_subtype/west/synthetic-west-002.tiff",
        "slide.svs": data / "ki67/west/synthetic-west-001.tiff",
        "tumour.geojson": data / "ki67/west/synthetic-west-001.geojson",
        "ki67/synthetic-west-002.svs": data / "ki67/west/synthetic-west-002.tiff",
        "scan.dcm": data / "mammo_subtype" / boxed["file"],
        "scan.pgm": data / "mammo_subtype" / masked["file"],
        "lesion.pgm": data / "mammo_subtype" / masked["mask"],
        "predictions.csv": study / "outputs/mammo_subtype/predictions.csv",
        "policy.yaml": study / "validation/policies/mammo_subtype.yaml",
    }
    for name, source in samples.items():
        (study / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(source, study / name)
    (study / "hospital").mkdir()
    for task, count in (("mammo_subtype", 60), ("ki67", 12)):
        rows = pd.read_csv(data / task / "cases.csv", dtype=str).query("site == 'west'").head(count)
        paths = rows.columns.intersection(["file", "mask", "annotations", "region"])
        rows[paths] = f"{data / task}/" + rows[paths]
        rows.to_csv(study / "hospital" / f"{task}.csv", index=False)
    (study / "cases.csv").write_text("file,mask,spacing_mm\nscan.pgm,lesion.pgm,0.25\n")
    (study / "receptors.csv").write_text("patient_id,er,pr,her2,ki67\nsynthetic-west-002,90%,80%,0,8\n")


def run_page(page: Path, study: Path, environment: dict[str, str]) -> None:
    blocks = [(language, code) for excuse, language, code in BLOCK.findall(page.read_text()) if not excuse]
    for wanted, interpreter in (("sh", ["bash", "-ex"]), ("python", ["python"])):
        if code := "".join(code for language, code in blocks if language == wanted):
            print(f"== {page.name} ({wanted})", flush=True)
            (script := study.parent / f"page.{wanted}").write_text(code)
            subprocess.run([*interpreter, script], cwd=study, env=environment, check=True)


def validate_elsewhere(study: Path, folder: Path, environment: dict[str, str]) -> None:
    """The Ki67 kit that the manual exported gives, outside the study, the scores that the study was judged on."""
    print("== another hospital", flush=True)
    folder.mkdir()
    command = ["mastos", "validate", study / "ki67-kit.zip", study / "hospital" / "ki67.csv", "--out", "results"]
    assert subprocess.run(command, cwd=folder, env=environment, check=False).returncode in (0, 1)
    there, here = (pd.read_csv(own / "predictions.csv") for own in (folder / "results", study / "outputs" / "ki67"))
    assert there["score"].tolist() == here.set_index("case_id").loc[there["case_id"], "score"].tolist()
    subprocess.run(["mastos", "evidence", "add", "ki67", folder / "results"], cwd=study, env=environment, check=True)


def run_notebook(notebook: Path, jupyter: Path, environment: dict[str, str]) -> None:
    """The kernel is the `python` on the PATH, and listens on loopback. All of Jupyter's files go into `jupyter`."""
    print(f"== {notebook.name}", flush=True)
    (own := jupyter / "share" / "jupyter").mkdir(parents=True)
    folders = ("JUPYTER_PATH", "JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    environment = environment | dict.fromkeys(folders, str(own))
    subprocess.run(["python", "-m", "ipykernel", "install", "--prefix", jupyter], env=environment, check=True)
    subprocess.run([Path(sys.executable).with_name("jupyter-execute"), notebook], env=environment, check=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        path = f"{install_wheel(work)}{os.pathsep}{os.environ['PATH']}"
        environment = {name: value for name, value in os.environ.items() if name not in ("CI", "GITHUB_ACTIONS")}
        environment |= {"PATH": path, "MASTOS_CACHE": str(work / "cache")}
        copy_demo(study := work / "demo")
        for page in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]:
            run_page(page, study, environment)
        validate_elsewhere(study, work / "hospital", environment)
        run_notebook(study / "examples" / "tour.ipynb", work / "jupyter", environment)


if __name__ == "__main__":
    main()
