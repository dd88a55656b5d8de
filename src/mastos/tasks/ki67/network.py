"""The network stage: one network on every annotated development case, and one without each fold."""

import time
from functools import partial
from pathlib import Path

from mastos.cohort.tables import read_stored
from mastos.models.nuclei.settings import SinglePassSettings
from mastos.runtime.errors import bad_input
from mastos.runtime.files import atomic, write_json
from mastos.runtime.workers import run_each
from mastos.tasks.ki67.settings import ALL_CASES, params_of
from mastos.tasks.ki67.stored_patches import StoredPatches
from mastos.tasks.study import StudyTask


def _train(job: tuple[Path, list[Path]], name: str, settings: SinglePassSettings, seed: int) -> float:

    import torch

    from mastos.bundle.pretrained import downloading, stated_architecture
    from mastos.models.nuclei.network import SinglePass, pyramid_backbone
    from mastos.models.nuclei.training import train
    from mastos.tasks.ki67.single_pass import write_detector

    folder, paths = job
    with downloading(name):
        architecture, backbone = stated_architecture(name), pyramid_backbone(name, {}, pretrained=True)
    torch.manual_seed(seed)
    start = time.perf_counter()
    write_detector(folder, train(SinglePass(backbone), StoredPatches(paths), settings, seed), architecture)
    return time.perf_counter() - start


def run(study_task: StudyTask) -> None:
    params, store = params_of(study_task), study_task.output("patches")
    with atomic(study_task.output("networks")) as folder:
        write_json(folder / "model.json", params.model)
        if params.model == "deconvolution":
            return
        from mastos.bundle.pretrained import timm_name

        patches = read_stored(store / "index.csv").astype({"positive": int, "negative": int})
        sets = {ALL_CASES: patches} | {
            f"without-{fold}": patches[patches["fold"] != fold] for fold in sorted(set(patches["fold"]))
        }
        for name, own in sets.items():
            if not (own["positive"].any() and own["negative"].any()):
                found = f"{own['positive'].sum()} and {own['negative'].sum()}" + " outside one fold" * (
                    name != ALL_CASES
                )
                remedy = "Mark both classes for more patients, or set `ki67.model: deconvolution`."
                raise bad_input("marked positive and negative cells to learn from", found, remedy, study_task.data)
        jobs = [(folder / name, [store / patch for patch in own["patch"]]) for name, own in sets.items()]
        backbone = timm_name(params.single_pass.backbone, study_task.root)
        seconds = run_each(
            partial(_train, name=backbone, settings=params.single_pass, seed=study_task.study.seed), jobs, "networks"
        )
    print("Trained " + ", ".join(f"{name} in {taken:.0f} s" for name, taken in zip(sets, seconds, strict=True)) + ".")
