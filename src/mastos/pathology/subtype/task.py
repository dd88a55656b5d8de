"""The task `slide_subtype`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from mastos.cohort.consistency import one_value_each
from mastos.cohort.tables import Table, read_stored
from mastos.core import plugins
from mastos.core.arrays import Floats
from mastos.core.bundle import Bundle, Card, open_bundle
from mastos.core.errors import Problem, raise_all
from mastos.core.methods import Methods
from mastos.pathology.slides.rows import SUITE, SlideTask, scale_problems
from mastos.pathology.subtype import pages
from mastos.pathology.subtype.settings import Params
from mastos.study.store import PAGE, Inputs, prune
from mastos.study.study import collecting
from mastos.study.task import DEFAULTS, CrossSite, Fitted
from mastos.study.workspace import Workspace

if TYPE_CHECKING:
    from mastos.pathology.subtype.extraction import BagExtractor
    from mastos.pathology.subtype.model import BagModel

_NO_COVARIATES = {
    "case_id",
    "patient_id",
    "site",
    "label",
    "label_rule",
    "file_sha256",
    "fold",
    "evidence",
    "synthetic",
}


class SlideSubtype(SlideTask[Params, Floats]):
    """A class for each tumour from its H&E slides, by pooling the features of their tiles."""

    params_type = Params
    source = "H&E slides"
    path_columns = ("file", "region", "slide_file")
    input_columns = (*SlideTask.input_columns, "encoder")
    writes = describes = ("tiles", "unreadable_tiles", "left_out")
    feature_params = ("encoder", "tiles")
    preparation, store, results_store, explanations = "encoder", "bags", "bags", "attention"
    params_file = Path(__file__).with_name("defaults") / "params.yaml"
    expectations = (DEFAULTS / "cases.json", SUITE)
    demo_params: ClassVar = {"external_sites": ["west", "island"], "model.min_steps": 200, "model.max_epochs": 10}

    def read_inputs(self, workspace: Workspace[Params], table: Table, problems: list[Problem]) -> pd.DataFrame:
        from mastos.pathology.subtype.bags.card import planned_kind
        from mastos.pathology.subtype.inputs import kinds_of, one_kind, read_inputs

        inputs, params = read_inputs(table, problems), workspace.params
        problems += scale_problems(table)
        with collecting(problems):
            kind = one_kind(kinds_of(inputs, planned_kind(params.encoder, params.tiles)), table.path)
            if kind and not (kind.encoder and kind.tile_um):
                unknown = [name for name, known in (("`encoder`", kind.encoder), ("`mpp`", kind.tile_um)) if not known]
                print(f"These are {kind}. Fill in {' and '.join(unknown)}, so that unlike bags are refused.")
        return inputs

    def check_hashes(self, table: Table, rows: pd.DataFrame) -> None:
        # The gate and the folds know a file that is there twice, but not a slide that is there again as its bag.
        slides = pd.Series(self.source_hashes(rows), rows.index, dtype=str)
        disguised = slides.where(rows["file_sha256"].groupby(slides).transform("nunique") > 1, "").str[:12]
        remedy = "One row is a bag of the other's slide. Remove one, or correct the patient."
        raise_all(one_value_each(table, disguised, rows["patient_id"], "patient for the slide", remedy))

    def source_hashes(self, rows: pd.DataFrame) -> list[str]:
        from mastos.pathology.subtype.inputs import slide_hash

        return [slide_hash(row) for row in rows.to_dict("records")]

    def networks(self, params: Params) -> tuple[str, ...]:
        return (params.encoder.name,)

    def model_code(self, params: Params) -> tuple[str, ...]:
        entries = map(plugins.installed(plugins.AGGREGATORS).__getitem__, params.model.aggregators)
        return tuple(f"{entry.module}.{entry.attr}" for entry in entries)

    def prepare(self, workspaces: list[Workspace[Params]], folder: Path) -> None:
        from mastos.pathology.subtype.extraction import keep_encoder

        keep_encoder(workspaces, folder)

    def extractor(self, workspace: Workspace[Params], cohort: str) -> "BagExtractor":
        from mastos.pathology.subtype.extraction import BagExtractor

        return BagExtractor.of(workspace.task_output("encoder"), workspace.params.tiles)

    def fit(self, workspace: Workspace[Params], inputs: Inputs[Floats]) -> Fitted:
        from mastos.pathology.subtype.training import fit

        return fit(workspace, inputs, self.extractor(workspace, "development"))

    def samples(self, inputs: Inputs[Floats]) -> pd.DataFrame:
        from mastos.pathology.subtype.extraction import sampled_tiles

        return sampled_tiles(inputs)

    def cross_site(self, workspace: Workspace[Params], inputs: Inputs[Floats]) -> CrossSite:
        from mastos.pathology.subtype.training import cross_site

        return cross_site(workspace, inputs, self.extractor(workspace, "development"))

    def load(self, bundle: Bundle) -> "BagModel":
        from mastos.pathology.subtype.model import BagModel

        return BagModel(bundle)

    def explain(self, workspace: Workspace[Params], cohorts: dict[str, Inputs[Floats]]) -> dict[str, Any]:
        """Draw the heat maps and top tiles of every slide, and test the covariates."""
        from mastos.pathology.subtype.attention import Explainer
        from mastos.validation.covariates import covariate_tests

        bundle, folder = open_bundle(workspace.output("model")), workspace.output("attention")
        predictions = read_stored(workspace.output("predictions.csv"))
        model, settings = self.load(bundle), workspace.params.explain
        explainer = Explainer(bundle, model.ensemble, model.extractor, settings, folder, workspace.hash_memo)
        prune(folder, explainer.write(cohorts.values(), predictions))
        print(f"Heat maps: {folder / PAGE}")
        stated = {column for inputs in cohorts.values() for column in inputs.rows} - _NO_COVARIATES
        return {"covariates": covariate_tests(predictions, [column for column in predictions if column in stated])}

    def report_section(self, name: str, analysis: dict[str, Any]) -> str:
        return pages.report_section(name, analysis)

    def training_section(self, name: str, history: dict[str, Any]) -> str:
        return pages.report_section(name, history | {"covariates": None})

    def methods(self, card: Card) -> Methods:
        return pages.methods(card)

    def galleries(self, workspace: Workspace[Params]) -> dict[str, Path]:
        return {
            "Heat maps": workspace.output("attention", PAGE),
            "Held-out slides": workspace.task_output("bags", "external", PAGE),
            "Development slides": workspace.task_output("bags", "development", PAGE),
        }

    def viewer(self) -> Any:
        from mastos.pathology.subtype.viewer import SubtypeViewer

        return SubtypeViewer

    def write_demo(self, folder: Path, seed: int) -> None:
        from mastos.pathology.subtype.demo import write_cohort

        write_cohort(folder, seed)
