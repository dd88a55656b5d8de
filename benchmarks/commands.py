"""How long the synthetic demo takes, and then each command, API call and served request on it.

Each is given in CPU-seconds, its workers' included, and as a multiple of a Python that only imports pandas.
"""

import argparse
import resource
import shlex
import statistics
import sys
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path

import pandas as pd
from common import against, arguments, call, reference

import mastos

SLIDE, FILM = "north/synthetic-north-001.tiff", "north/synthetic-north-001-CC.dcm"
PREDICTED = {
    "ki67": (f"data/ki67/{SLIDE}", 2.15),
    "slide_subtype": (f"data/slide_subtype/{SLIDE}", 3.35),
    "mammo_subtype": (f"data/mammo_subtype/{FILM} --box 84,175,74,71", 5.4),
    "mammo_grade": (f"data/mammo_grade/{FILM} --box 77,117,59,62", 5.2),
}
"""Each task's small case, and the CPU-seconds that it may take on an AMD EPYC."""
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


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--study", type=Path, help="A demo that is up to date, in place of a new one.")
    given, met = arguments(parser), []
    if not (study := given.study and given.study.resolve()):
        (study := given.work / "demo").mkdir()
        steps = (("mastos", "init", ".", "--demo"), ("dvc", "repro"), ("mastos", "promote"))
        minutes = sum(call(study, *step)[1] for step in steps) / 60
        met.append(against("The demo, in minutes", minutes, "5", minutes <= 5))
    unit = cpu_seconds(study, f"{sys.executable} -c 'import pandas'", 5)
    limited = {f"mastos predict {task} {case} --out OUT": most for task, (case, most) in PREDICTED.items()}
    for command, most in (limited | {"dvc repro": 4}).items():
        seconds = cpu_seconds(study, command, 3)
        met.append(
            against(f"{' '.join(command.split()[:3])} ({seconds / unit:.1f} ×)", seconds, f"{most}", seconds <= most)
        )
    biopsy = reference("slides", "breast_biopsy", "lobular_he.tiff")
    for command in (*OTHERS, f"mastos predict slide_subtype {biopsy} --out OUT"):
        seconds = cpu_seconds(study, command)
        print(f"{command.replace(str(biopsy), 'BIOPSY')[:70]} ({seconds / unit:.1f} ×): {seconds:.1f}", flush=True)
    calls_and_requests(study)
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
