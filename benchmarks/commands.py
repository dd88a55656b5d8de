"""How long the synthetic demo takes, and then each command, API call and served request on it.

Each is given in CPU-seconds, its workers' included, and as a multiple of a Python that only imports pandas. The demo,
`predict` and `dvc repro` are also held against release 0.1.0, on its own demo.
"""

import resource
import shlex
import statistics
import sys
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path

import pandas as pd
from common import against, call, reference, use_release, work_folder

import mastos

SLIDE, FILM = "north/synthetic-north-001.tiff", "north/synthetic-north-001-CC.dcm"
PREDICTED = {
    "ki67": f"data/ki67/{SLIDE}",
    "slide_subtype": f"data/slide_subtype/{SLIDE}",
    "mammo_subtype": f"data/mammo_subtype/{FILM} --box 84,175,74,71",
    "mammo_grade": f"data/mammo_grade/{FILM} --box 77,117,59,62",
}
DEMO, REPRO = "The demo, in seconds by the clock", "dvc repro"
MOST_SHARE = {DEMO: 0.67, REPRO: 0.41} | {f"mastos predict {task}": 0.5 for task in PREDICTED}
"""Of the release's time."""
POLICY = "--policy validation/policies/mammo_subtype.yaml"
OTHERS = (
    "mastos --help",
    "dvc status",
    "mastos sync",
    "mastos check",
    "mastos doctor",
    "mastos history ki67",
    "mastos compare mammo_subtype",
    "mastos gate mammo_subtype",
    f"mastos evaluate outputs/mammo_subtype/predictions.csv {POLICY} --out OUT",
    f"mastos plan {POLICY} --auroc 0.85 --shares 70,30 --sites 3 --out OUT",
    "mastos report mammo_subtype --out OUT",
    "mastos patients outputs/slide_subtype outputs/ki67 outputs/mammo_subtype --out OUT",
    "mastos export ki67 --out OUT.zip",
    "mastos predict mammo_subtype data/mammo_subtype/cases.csv --out OUT",
)
_runs = count()


def cpu_seconds(study: Path, command: str, times: int = 1) -> float:
    """Return the median of so many runs. Exit codes 1 and 2 are a refusal and a withheld case."""

    def once() -> float:
        words = [word.replace("OUT", f"{study.parent}/out-{next(_runs)}") for word in shlex.split(command)]
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        call(study, *words, allowed=(0, 1, 2) if " predict " in command else (0, 1))
        assert " predict " not in command or Path(words[-1], "predictions.csv").exists()
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    return statistics.median(once() for _ in range(times))


def in_this_process(title: str, function: Callable[[], object]) -> None:
    function()
    start = time.process_time()
    function()
    print(f"{title}, once the model is loaded: {time.process_time() - start:.2f} CPU-seconds", flush=True)


def calls_and_requests(study: Path) -> None:
    from mastos.registry.serving import Served

    for task in PREDICTED:
        row = pd.read_csv(study / "data" / task / "cases.csv").head(1).dropna(axis=1).filter(regex="^(file|box_)")
        row["file"] = f"{study}/data/{task}/" + row["file"]
        model = mastos.load_model(f"models:/demo-{task}@champion", study=study)
        served = Served(model.bundle.folder, model.evidence)
        in_this_process(f"{task}: predict in Python", lambda model=model, row=row: model.predict(row))
        in_this_process(f"{task}: a served request", lambda served=served, row=row: served.predict(row))


def first_steps(study: Path) -> dict[str, float]:
    """Make the demo. Return its time, and that of each small `predict` and of a `dvc repro` with nothing to do."""
    study.mkdir()
    steps = (("mastos", "init", ".", "--demo"), ("dvc", "repro"), ("mastos", "promote"))
    times = {DEMO: sum(call(study, *step)[1] for step in steps)}
    for task, case in PREDICTED.items():
        times[f"mastos predict {task}"] = cpu_seconds(study, f"mastos predict {task} {case} --out OUT", 5)
    return times | {REPRO: cpu_seconds(study, REPRO, 5)}


def main() -> bool:
    work = work_folder(__doc__)
    own = first_steps(study := work / "demo")
    unit = cpu_seconds(study, f"{sys.executable} -c 'import pandas'", 5)
    biopsy = reference("slides", "breast_biopsy", "lobular_he.tiff")
    for command in (*OTHERS, f"mastos predict slide_subtype {biopsy} --out OUT"):
        seconds = cpu_seconds(study, command)
        print(f"{command.replace(str(biopsy), 'BIOPSY')[:70]} ({seconds / unit:.1f} ×): {seconds:.1f}", flush=True)
    calls_and_requests(study)
    use_release(work / "release")
    met = []
    for name, released in first_steps(work / "released").items():
        share, most = own[name] / released, MOST_SHARE[name]
        met.append(against(f"{name}: {own[name]:.1f} of the release's {released:.1f}", share, f"{most}", share <= most))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
