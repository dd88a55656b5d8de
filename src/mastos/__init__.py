"""Mastos trains breast-imaging models on your own cohorts, and promotes them only on external evidence.

Each name below is imported when it is first used, so that importing the package costs no time.
"""

import importlib
from typing import TYPE_CHECKING

_MODULES = {
    "cohort.labels": ("labels",),
    "cohort.settings": ("ClassifiedCohortSettings", "ScoredCohortSettings"),
    "core.bundle": ("Bundle",),
    "core.curves": ("Curve",),
    "core.errors": ("InputError", "MachineError", "bad_input"),
    "mammography.api": ("radiomics",),
    "pathology.subtype.encode": ("Bag", "encode"),
    "pathology.subtype.mil.aggregators": ("Aggregator", "Pooled"),
    "registry.comparison": ("Comparison", "compare"),
    "registry.elsewhere": ("Elsewhere", "add_evidence"),
    "registry.exporting": ("Export", "export"),
    "registry.loading": ("load_model",),
    "registry.monitoring": ("Monitoring", "monitor"),
    "registry.reporting": ("write_report",),
    "study.inference": ("Predictor",),
    "study.planning": ("Plan", "plan"),
    "study.results": ("Evaluation", "evaluate", "open_study"),
    "study.store": ("Entry", "Extractor", "Inputs"),
    "study.task": ("Answers", "Fitted", "Holding", "Model", "ScoringTask", "Task"),
    "study.validating": ("Validation", "validate"),
    "study.workspace": ("Workspace",),
    "view.patients.pages": ("patients",),
}
__all__ = sorted(name for names in _MODULES.values() for name in names)

if TYPE_CHECKING:
    from mastos.cohort.labels import labels as labels
    from mastos.cohort.settings import ClassifiedCohortSettings as ClassifiedCohortSettings
    from mastos.cohort.settings import ScoredCohortSettings as ScoredCohortSettings
    from mastos.core.bundle import Bundle as Bundle
    from mastos.core.curves import Curve as Curve
    from mastos.core.errors import InputError as InputError
    from mastos.core.errors import MachineError as MachineError
    from mastos.core.errors import bad_input as bad_input
    from mastos.mammography.api import radiomics as radiomics
    from mastos.pathology.subtype.encode import Bag as Bag
    from mastos.pathology.subtype.encode import encode as encode
    from mastos.pathology.subtype.mil.aggregators import Aggregator as Aggregator
    from mastos.pathology.subtype.mil.aggregators import Pooled as Pooled
    from mastos.registry.comparison import Comparison as Comparison
    from mastos.registry.comparison import compare as compare
    from mastos.registry.elsewhere import Elsewhere as Elsewhere
    from mastos.registry.elsewhere import add_evidence as add_evidence
    from mastos.registry.exporting import Export as Export
    from mastos.registry.exporting import export as export
    from mastos.registry.loading import load_model as load_model
    from mastos.registry.monitoring import Monitoring as Monitoring
    from mastos.registry.monitoring import monitor as monitor
    from mastos.registry.reporting import write_report as write_report
    from mastos.study.inference import Predictor as Predictor
    from mastos.study.planning import Plan as Plan
    from mastos.study.planning import plan as plan
    from mastos.study.results import Evaluation as Evaluation
    from mastos.study.results import evaluate as evaluate
    from mastos.study.results import open_study as open_study
    from mastos.study.store import Entry as Entry
    from mastos.study.store import Extractor as Extractor
    from mastos.study.store import Inputs as Inputs
    from mastos.study.task import Answers as Answers
    from mastos.study.task import Fitted as Fitted
    from mastos.study.task import Holding as Holding
    from mastos.study.task import Model as Model
    from mastos.study.task import ScoringTask as ScoringTask
    from mastos.study.task import Task as Task
    from mastos.study.validating import Validation as Validation
    from mastos.study.validating import validate as validate
    from mastos.study.workspace import Workspace as Workspace
    from mastos.view.patients.pages import patients as patients
else:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                importlib.import_module("mastos.core.process").disable_telemetry()
                return getattr(importlib.import_module(f"mastos.{module}"), name)
        raise AttributeError(f"module 'mastos' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
