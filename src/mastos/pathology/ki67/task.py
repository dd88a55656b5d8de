"""The task `ki67`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from mastos.cohort.feature_table import PREFIX
from mastos.cohort.scores import SAMPLED, SAMPLING_ERROR
from mastos.cohort.split import annotated
from mastos.cohort.tables import Table
from mastos.core.bundle import Bundle, Card, Question
from mastos.core.errors import Problem, bad_input
from mastos.core.methods import Methods
from mastos.pathology.ki67 import pages
from mastos.pathology.ki67.inputs import MARKS, read_inputs
from mastos.pathology.ki67.settings import SCORE_COLUMNS, Params
from mastos.pathology.slides.rows import SUITE, SlideTask
from mastos.report.scores import SCORED_BY
from mastos.study.features import stored_inputs
from mastos.study.store import PAGE, Inputs
from mastos.study.task import Fitted, ScoringTask
from mastos.study.workspace import Workspace
from mastos.validation.policy import CLINICAL_CUTOFFS

if TYPE_CHECKING:
    from mastos.pathology.ki67.counted import Counted
    from mastos.pathology.ki67.counts import Counter
    from mastos.pathology.ki67.model import Scorer

_DEFAULTS = Path(__file__).with_name("defaults")


class Ki67(SlideTask[Params, "Counted"], ScoringTask[Params, "Counted"]):
    """The Ki67 index from counted nuclei. Its features are the counts of a baseline that needs no training."""

    params_type = Params
    source = "Ki67 slides"
    path_columns = ("file", "region", *MARKS)
    writes = (*SCORE_COLUMNS, "baseline_score")
    describes = ("counted", "piece_scores", "left_out")
    numbers = (
        *("score", "score_low", "score_high", "global_score", "hot_spot_score", "positive_cells", "negative_cells"),
        *(SAMPLED, SAMPLING_ERROR),
    )
    model_options = ("sampling_margin",)
    served = ("scored_by", "category", *describes)
    cutoffs, marker = CLINICAL_CUTOFFS, "ki67"
    tolerance = 1e-6
    feature_params, question_params = ("windows", "deconvolution"), ("score",)
    alternative_params = ("single_pass", "cascade")
    store, evidence, models_extract = "baseline", "slides", True
    kept_by_training = ("patches", "networks")
    params_file, policy = _DEFAULTS / "params.yaml", _DEFAULTS / "policy.yaml"
    expectations = (_DEFAULTS / "ki67.json", SUITE)
    untrained = ("deconvolution",)
    demo_params: ClassVar = {
        "external_sites": ["west", "island"],
        "split.folds": 2,
        "single_pass.steps": 80,
        "single_pass.crop_px": 96,
        "cascade.knet.steps": 70,
        "cascade.scnet.steps": 300,
        "cascade.psvit.steps": 80,
    }

    def read_inputs(self, workspace: Workspace[Params], table: Table, problems: list[Problem]) -> pd.DataFrame:
        return read_inputs(table, problems)

    def check_rows(self, workspace: Workspace[Params], table: Table, rows: pd.DataFrame, external: pd.Series) -> None:
        if not (rows.filter(regex="^reader_") != "").any(axis=None) and annotated(rows).empty:
            raise bad_input("scores in a `reader_<name>` column, or `annotations`", "neither", "Add them.", table.path)
        unit, marked = workspace.params.split.keep_whole, rows[~external & (rows["annotations"] != "")]
        count = marked["site" if unit == "site" else "patient_id"].nunique()
        if workspace.params.model != "deconvolution" and count < 2:
            remedy = "Add them, or set `ki67.model: deconvolution`, which needs none."
            raise bad_input(f"`annotations` for two or more development {unit}s", str(count), remedy, table.path)

    def question(self, params: Params, rules: tuple[str, ...]) -> Question:
        scored = params.score.readers_scored
        title = params.title or f"Ki67, {SCORED_BY[scored]}"
        return Question(title=title, label="reader_*", rules=(scored,))

    def idle_params(self, params: Params) -> dict[str, Any]:
        return {name: True for name in self.alternative_params if name != params.model}

    def networks(self, params: Params) -> tuple[str, ...]:
        if params.model == "cascade":
            return params.cascade.knet.backbone, params.cascade.scnet.backbone
        return (params.single_pass.backbone,) if params.model == "single_pass" else ()

    def extractor(self, workspace: Workspace[Params], cohort: str) -> "Counter":
        from mastos.pathology.ki67.counts import baseline_counter

        return baseline_counter(workspace.params)

    def features_table(self, workspace: Workspace[Params], inputs: Inputs["Counted"]) -> pd.DataFrame:
        from mastos.pathology.ki67.references import marked_cells

        return inputs.table.join(marked_cells(inputs, workspace.hash_memo))

    def samples(self, inputs: Inputs["Counted"]) -> pd.DataFrame:
        # The white balance leaves nothing of the lamp for a model to see.
        return super().samples(inputs).drop(columns=f"{PREFIX}glass brightness", errors="ignore")

    def fit(self, workspace: Workspace[Params], inputs: Inputs["Counted"]) -> Fitted:
        from mastos.pathology.ki67.training import fit

        return fit(workspace, inputs)

    def load(self, bundle: Bundle) -> "Scorer":
        from mastos.pathology.ki67.model import Scorer

        return Scorer(bundle)

    def write_untrained(self, name: str, folder: Path) -> None:
        from mastos.pathology.ki67.model import write_baseline

        params = Params(model="deconvolution")
        write_baseline(folder, params, self.question(params, ()))

    def with_references(self, workspace: Workspace[Params], cohort: str, table: pd.DataFrame) -> pd.DataFrame:
        from mastos.pathology.ki67.references import with_references

        return with_references(workspace, cohort, stored_inputs(self, workspace, cohort), table)

    def explain(self, workspace: Workspace[Params], cohorts: dict[str, Inputs["Counted"]]) -> dict[str, Any]:
        from mastos.pathology.ki67.references import analyse

        return analyse(workspace, cohorts)

    def report_section(self, name: str, analysis: dict[str, Any]) -> str:
        return pages.report_section(name, analysis)

    def methods(self, card: Card) -> Methods:
        return pages.methods(card)

    def galleries(self, workspace: Workspace[Params]) -> dict[str, Path]:
        return {
            "Held-out counts": workspace.output("slides", "external", PAGE),
            "Development counts": workspace.output("slides", "development", PAGE),
        }

    def remarks(self, predictions: pd.DataFrame) -> list[str]:
        return pages.remarks(predictions)

    def viewer(self) -> Any:
        from mastos.pathology.ki67.review.viewer import Ki67Viewer

        return Ki67Viewer

    def write_demo(self, folder: Path, seed: int) -> None:
        from mastos.pathology.ki67.demo import write_cohort

        write_cohort(folder, seed)
