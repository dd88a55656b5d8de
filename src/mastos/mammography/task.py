"""The tasks `mammo_subtype` and `mammo_grade`, which differ only in their defaults."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from mastos.cohort.feature_table import features_for, rounded_hashes
from mastos.cohort.tables import Table
from mastos.core.bundle import Bundle, Card
from mastos.core.errors import Problem, raise_all
from mastos.core.methods import Methods
from mastos.mammography import pages
from mastos.mammography.inputs import BOX, NUMBERS, SEED, read_lesions
from mastos.mammography.settings import ClassifierSettings, GradeParams, Params
from mastos.study.store import PAGE, Inputs, Row
from mastos.study.task import DEFAULTS, CrossSite, Fitted, Option, Task
from mastos.study.workspace import Workspace

if TYPE_CHECKING:
    from mastos.mammography.extraction import Features, LesionExtractor, TableExtractor
    from mastos.mammography.model import LesionModel

_DEFAULTS = Path(__file__).with_name("defaults")


class MammoSubtype(Task[Params, "Features"]):
    """A class for each lesion from its radiomic features, alone or joined with a CNN."""

    params_type: type[Params] = Params
    source = "mammograms"
    path_columns = ("file", "mask")
    input_columns = ("lesion_type", *NUMBERS)
    options: ClassVar = {
        "spacing_mm": Option(("spacing_mm",)),
        "lesion_type": Option(("lesion_type",)),
        "segment": Option(("mask_segment",)),
        "mask": Option(("mask",), per_image=True),
        "box": Option(BOX, per_image=True),
        "seed": Option(SEED, per_image=True),
    }
    feature_params, table_params = ("feature_table", "features"), ("feature_table",)
    alternative_params = ("model", "fusion")
    store, evidence = "lesions", "explanations"
    params_file = _DEFAULTS / "subtype.yaml"
    expectations = (DEFAULTS / "cases.json", _DEFAULTS / "mammograms.json")
    demo_params: ClassVar[dict[str, Any]] = {"external_sites": ["west", "island"]}

    def read_inputs(self, workspace: Workspace[Params], table: Table, problems: list[Problem]) -> pd.DataFrame:
        if name := workspace.params.feature_table:
            # Blanking the image columns keeps a table that also lists its images from needing them.
            unused = table.frame.columns.intersection([*self.path_columns, *self.input_columns])
            return features_for(table, workspace.data / name, problems).assign(**dict.fromkeys(unused, ""))
        remedy = "Name each row's mammogram there, or set `feature_table` in params.yaml."
        raise_all(table.missing_columns(["file"], remedy))
        return read_lesions(table, problems)

    def suites(self, params: Params) -> list[str]:
        return ["cases.json"] if params.feature_table else super().suites(params)

    def source_hashes(self, rows: pd.DataFrame) -> list[str]:
        return rounded_hashes(rows)

    def source_of(self, params: Params) -> str:
        return "a feature table" if params.feature_table else self.source

    def idle_params(self, params: Params) -> dict[str, Any]:
        if params.method == "fusion":
            return {"model": ClassifierSettings.model_fields.keys() - {"min_stability"}}
        return {"fusion": True}

    def feature_settings(self, params: Params) -> dict[str, Any]:
        crop = params.fusion.crop.model_dump() if params.method == "fusion" else None
        return super().feature_settings(params) | {"crop": crop}

    def networks(self, params: Params) -> tuple[str, ...]:
        return (params.fusion.backbone,) if params.method == "fusion" else ()

    def model_code(self, params: Params) -> tuple[str, ...]:
        return (f"mastos.mammography.{params.method}_method",)

    def extractor(self, workspace: Workspace[Params], cohort: str) -> "LesionExtractor | TableExtractor":
        from mastos.mammography.extraction import LesionExtractor, TableExtractor

        if (params := workspace.params).feature_table:
            return TableExtractor()
        unperturbed = params.features.model_copy(update={"perturbation_mm": None})
        crop = params.fusion.crop if params.method == "fusion" else None
        return LesionExtractor(params.features if cohort == "development" else unperturbed, crop)

    def fit(self, workspace: Workspace[Params], inputs: Inputs["Features"]) -> Fitted:
        from mastos.mammography.model import fit

        return fit(workspace, inputs, self.extractor(workspace, "development").recipe)

    def cross_site(self, workspace: Workspace[Params], inputs: Inputs["Features"]) -> CrossSite:
        from mastos.mammography.extraction import measured
        from mastos.mammography.model import method_named
        from mastos.mammography.usable import Usable

        # Held-out lesions have no perturbed masks, so the stability filter plays no part here.
        usable = Usable(inputs.rows, measured(inputs).query("variant == 0"), workspace.params)
        return method_named(workspace.params.method).cross_site(workspace, usable)

    def load(self, bundle: Bundle) -> "LesionModel":
        from mastos.mammography.model import LesionModel

        return LesionModel(bundle)

    def report_section(self, name: str, analysis: dict[str, Any]) -> str:
        return pages.report_section(name, analysis)

    def methods(self, card: Card) -> Methods:
        return pages.methods(card)

    def galleries(self, workspace: Workspace[Params]) -> dict[str, Path]:
        return {
            "Held-out outlines": workspace.task_output("lesions", "external", PAGE),
            "Development outlines": workspace.task_output("lesions", "development", PAGE),
            "Held-out explanations": workspace.output("explanations", "external", pages.EXPLANATIONS),
            "Development explanations": workspace.output("explanations", "development", pages.EXPLANATIONS),
        }

    def side_of(self, row: Row) -> str:
        from mastos.mammography.images.dicom import stated_side

        return stated_side(Path(row["file"])) if row.get("file") else ""

    def viewer(self) -> Any:
        from mastos.mammography.viewer import MammogramViewer

        return MammogramViewer

    def write_demo(self, folder: Path, seed: int) -> None:
        from mastos.mammography.demo.subtype import write_cohort

        write_cohort(folder, seed)


class MammoGrade(MammoSubtype):
    """Histological grade, by default with wavelet features and the CNN."""

    params_type = GradeParams
    graded = True
    params_file = _DEFAULTS / "grade.yaml"
    demo_params: ClassVar = MammoSubtype.demo_params | {"split.folds": 3, "fusion.min_steps": 50, "fusion.batch": 12}

    def write_demo(self, folder: Path, seed: int) -> None:
        from mastos.mammography.demo.grade import write_cohort

        write_cohort(folder, seed)
