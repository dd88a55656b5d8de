"""Fitting Ki67's networks: on every annotated development case, and without each fold."""

import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from mastos.core.curves import Curve, collecting_curves, load_curves, save_curves
from mastos.core.errors import bad_input
from mastos.core.files import atomic, read_json, write_json
from mastos.core.hashing import hash_value
from mastos.core.workers import run_each
from mastos.pathology.ki67.counted import Counted
from mastos.pathology.ki67.counts import model_counter
from mastos.pathology.ki67.model import describe
from mastos.pathology.ki67.nuclei.counting import ALGORITHM_VERSION
from mastos.pathology.ki67.nuclei.patches import Patch
from mastos.pathology.ki67.patches import cut_patches, read_patches
from mastos.pathology.ki67.scores import score_cases
from mastos.pathology.ki67.settings import NETWORK_FILES, Params
from mastos.study.code import code_of, name_of
from mastos.study.pipeline import folder_hash
from mastos.study.store import CaseStore, Inputs, prune
from mastos.study.task import Fitted
from mastos.study.workspace import Workspace

ALL_CASES = "all"

_IDENTITY, _CURVES = "identity.json", "curves.json"
_TITLES = {"single_pass": "Single-pass network", "knet": "K-Net", "scnet": "SCNet", "psvit": "PS-ViT"}

Train = Callable[[Path, Sequence[Patch]], None]
"""It writes into the folder what it learns from the patches."""


def unseen_by(workspace: Workspace[Params], fold: str) -> Path:
    """Return the folder of the detector that did not learn from this fold. One without annotations taught none."""
    detectors = workspace.output("networks", workspace.params.model)
    return without if (without := detectors / f"without-{fold}").exists() else detectors / ALL_CASES


def fold_store(workspace: Workspace[Params], fold: str, synthetic: bool) -> CaseStore[Counted]:
    """Return the store of a development fold's counts, by the detector that did not learn from it."""
    counter = model_counter(workspace.params, unseen_by(workspace, fold), synthetic)
    return CaseStore(workspace.output("slides", "development"), counter, workspace.hash_memo)


def fit(workspace: Workspace[Params], baseline: Inputs[Counted]) -> Fitted:
    """Train the chosen networks, as far as they are not kept from an earlier run, and count each fold."""
    params, rows = workspace.params, baseline.rows
    readable = rows[[not entry.reason for entry in baseline.entries]]
    learnt_from = readable[:0] if params.model == "deconvolution" else readable
    patches = cut_patches(learnt_from, params.mpp, workspace.output("patches"), workspace.hash_memo)
    (folder := workspace.output("networks")).mkdir(parents=True, exist_ok=True)
    networks = [] if params.model == "deconvolution" else _Networks(workspace, patches).train()
    prune(folder, networks)
    write_json(folder / "model.json", params.model)

    folds = [fold_store(workspace, fold, baseline.synthetic).fill(own) for fold, own in rows.groupby("fold")]
    entries = {number: entry for own in folds for number, entry in zip(own.rows.index, own.entries, strict=True)}
    counted = Inputs(rows, [entries[number] for number in rows.index], folds[0].extractor)

    def write_files(bundle: Path) -> None:
        for name in NETWORK_FILES[params.model]:
            if (path := folder / params.model / ALL_CASES / name).exists():
                shutil.copyfile(path, bundle / name)

    preprocessing = {"algorithm_version": ALGORITHM_VERSION}
    curves = [curve for name in networks for curve in load_curves(folder / name / _CURVES)]
    answers = score_cases(counted, params.score)
    return Fitted(describe(params), write_files, answers, preprocessing, curves=curves, inputs=counted)


@dataclass(frozen=True)
class _Networks:
    """Each network is kept with its identity, so that only its own patches, settings and code train it again."""

    workspace: Workspace[Params]
    patches: pd.DataFrame

    def train(self) -> list[str]:
        """Return the names of the networks that the chosen model needs, once all are there."""
        params, root, seed = self.workspace.params, self.workspace.root, self.workspace.seed
        if params.model == "single_pass":
            from mastos.pathology.ki67.single_pass.files import learn

            settings = params.single_pass.model_dump(mode="json")
            self._keep("single_pass", partial(learn, params.single_pass, root, seed), settings, [learn])
            return ["single_pass"]
        from mastos.pathology.ki67.cascade.files import PARTS, Part, join

        parts = {}
        for part in PARTS:
            own = getattr(params.cascade, part.name)
            learn_part = partial(part.learn, own, params.mpp, root, seed)
            parts[part.name] = self._keep(part.name, learn_part, own.model_dump(mode="json"), [Part, part.make])
        self._keep("cascade", partial(join, self.workspace.output("networks"), seed), parts, [join])
        return [*parts, "cascade"]

    def _keep(self, name: str, train: Train, settings: dict[str, Any], definitions: list[Any]) -> str:
        workspace, code = self.workspace, code_of(map(name_of, [*definitions, read_patches]))
        weights = folder_hash(settings["backbone"], workspace.root) if "backbone" in settings else None
        learnt_from = self.patches.to_numpy().tolist()
        identity = hash_value([learnt_from, settings, workspace.seed, weights, code.sha256, code.libraries])
        folder = workspace.output("networks", name)
        if (folder / _CURVES).exists() and read_json(folder / _IDENTITY) == identity:
            print(f"Kept {name}, whose patches, settings and code are unchanged.")
            return identity
        sets = self._training_sets()
        with atomic(folder) as temporary:
            write_json(temporary / _IDENTITY, identity)
            jobs = [(temporary / own, patches) for own, patches in sets.items()]
            done = dict(zip(sets, run_each(partial(_run, train), jobs, f"{name} networks", "training"), strict=True))
            curves = [
                replace(curve, model=_TITLES[name], run=own.replace("without-", "fold ").replace("all", "all cases"))
                for own, (_, found) in done.items()
                for curve in found
            ]
            save_curves(temporary / _CURVES, curves)
        print(f"Trained {name}: " + ", ".join(f"{own} in {seconds:.0f} s" for own, (seconds, _) in done.items()) + ".")
        return identity

    def _training_sets(self) -> dict[str, Sequence[Patch]]:
        patches, store = self.patches, self.workspace.output("patches")
        sets = {ALL_CASES: patches}
        sets |= {f"without-{fold}": patches[patches["fold"] != fold] for fold in sorted(set(patches["fold"]))}
        for name, own in sets.items():
            if not (own["positive"].any() and own["negative"].any()):
                where = "" if name == ALL_CASES else " outside one fold"
                found = f"{own['positive'].sum()} and {own['negative'].sum()}{where}"
                remedy = "Mark both classes for more patients, or set `ki67.model: deconvolution`."
                raise bad_input("marked positive and negative cells to learn from", found, remedy, self.workspace.data)
        return {name: read_patches([store / patch for patch in own["patch"]]) for name, own in sets.items()}


def _run(train: Train, job: tuple[Path, Sequence[Patch]]) -> tuple[float, list[Curve]]:
    """Return the seconds that one training took, and its learning curve."""
    start = time.perf_counter()
    with collecting_curves() as curves:
        train(*job)
    return time.perf_counter() - start, curves
