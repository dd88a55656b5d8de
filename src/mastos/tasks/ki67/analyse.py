"""The analyse stage: the model and the baseline against the marks, and against each reader at each site."""

from typing import Any

from mastos.cohort.split import annotated
from mastos.cohort.tables import read_stored
from mastos.imaging.slides.opening import open_slide
from mastos.runtime.files import write_json
from mastos.tasks.ki67.accuracy import Tally, summary, tally
from mastos.tasks.ki67.counts import read_counted
from mastos.tasks.ki67.inputs import MARKS, marks_of
from mastos.tasks.ki67.settings import params_of
from mastos.tasks.manifests import read_manifest
from mastos.tasks.predictions import OK
from mastos.tasks.slides import slide_input
from mastos.tasks.store import require_unchanged
from mastos.tasks.study import COHORTS, StudyTask
from mastos.validation.context import agreement_beside
from mastos.validation.predictions import read_predictions


def run(study_task: StudyTask) -> None:
    params, table = params_of(study_task), read_predictions(study_task.output("predictions.csv"))
    flags = table.external.frame["flags"].str.split("; ").explode()
    analysis = {
        "kind": "nuclei",
        "readers_scored": params.score.readers_scored,
        "match_um": params.explain.match_um,
        "flags": flags[flags != ""].value_counts().to_dict(),
        "marks": [figures for cohort in COHORTS for figures in _against_marks(study_task, cohort)],
        "readers": agreement_beside(table, "baseline_score"),
    }
    write_json(study_task.output("analysis.json"), analysis)


def _against_marks(run: StudyTask, cohort: str) -> list[dict[str, Any]]:
    stores = {"model": run.output("slides", cohort), "baseline": run.output("baseline", cohort)}
    listed = {"model": read_stored(stores["model"] / "slides.csv")}
    listed["baseline"] = read_stored(run.output("features", f"{cohort}.csv"))
    rows = read_manifest(run, cohort)[(listed["model"]["status"] == OK) & (listed["baseline"]["status"] == OK)]
    tallies: dict[str, list[Tally]] = {name: [] for name in stores}
    for index, row in annotated(rows).to_dict("index").items():
        require_unchanged(row, ("file", "region", *MARKS), run.hash_memo)
        given = slide_input(row)
        with open_slide(given.file, given.mpp) as slide:
            marks = marks_of(slide, row)
        for name, store in stores.items():
            tallies[name].append(
                tally(read_counted(store, listed[name]["key"][index]), marks, params_of(run).explain.match_um)
            )
    return [{"cohort": cohort, "of": name} | summary(own) for name, own in tallies.items() if own]
