"""The gate stage: judge a study's predictions against its policy, and write verdict and report."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from mastos.cohort.feature_table import PREFIX, feature_columns
from mastos.cohort.tables import as_floats, read_stored
from mastos.core.bundle import Bundle, open_bundle
from mastos.core.files import read_json
from mastos.report.covariates import covariate_cautions, covariate_section
from mastos.report.evaluation import StudyFacts, write_evaluation
from mastos.report.text import terminal_summary
from mastos.report.wording import headline
from mastos.study.cohort_reuse import cohort_reuse, under_other_names
from mastos.study.curves import read_curves
from mastos.study.held_out import held_out_of
from mastos.study.index import refresh_index
from mastos.study.looks import SHARED, Look, by_stage, ledger_of, write_looks
from mastos.study.study import Endpoint, read_study
from mastos.study.workspace import COHORTS
from mastos.validation.champion import Champion
from mastos.validation.context import feature_shift
from mastos.validation.elsewhere import Evidence
from mastos.validation.parts import Parts, compare_parts
from mastos.validation.policy import Policy, read_policy
from mastos.validation.predictions import Predictions, read_predictions
from mastos.validation.safeguards import Training
from mastos.validation.verdict import Verdict, decide


@dataclass(frozen=True)
class Judged:
    """An endpoint's predictions with their verdict."""

    endpoint: Endpoint
    bundle: Bundle
    table: Predictions
    verdict: Verdict

    @cached_property
    def parts(self) -> list[Parts]:
        """How the image alone, the covariates alone and both do. Nothing for a model without covariates."""
        return compare_parts(self.table) if self.bundle.card.covariates else []

    def look(self, way: dict[str, Any]) -> Look:
        """Return this judgement as a look. `way` holds the fields that say how it was taken."""
        patients = {site: rows.patients for site, rows in self.table.external.groups("site").items()}
        facts = way | judgement(self.verdict)
        return held_out_of(self.endpoint).look(bundle=self.bundle.id, patients_by_site=patients, **facts)

    def write(self, folder: Path, notes: list[str], elsewhere: Sequence[Evidence] = ()) -> None:
        """Write the verdict and the report into this folder, with what other hospitals have sent about the model."""
        flow, analysis = (read_json(self.endpoint.output(name)) for name in ("manifests/summary.json", "analysis.json"))
        section = self.endpoint.task.report_section(self.endpoint.name, analysis)
        if model := self.bundle.card.covariate_model:
            section += covariate_section(model, self.bundle.card.classes, self.parts)
            notes = [*covariate_cautions(self.parts), *notes]
        shift, curves = _shift(self.endpoint, self.table), read_curves(self.endpoint)
        facts = StudyFacts(self.endpoint.model_name, self.bundle, flow, section, shift, notes, curves, elsewhere)
        write_evaluation(folder, self.table, self.verdict, facts)


def judgement(verdict: Verdict) -> dict[str, Any]:
    """Return what a look keeps of its verdict."""
    stored = verdict.to_json()
    kept = {name: stored[name] for name in ("policy", "verdict", "evidence", "synthetic")}
    return kept | {"headline": headline(verdict)}


def judge(
    endpoint: Endpoint, policy: Policy, champion: Champion | None = None, predictions: Path | None = None
) -> Judged:
    """Judge the study's predictions, or the part of them that is in the file `predictions`."""
    table = read_predictions(predictions or endpoint.output("predictions.csv"), groups=policy.groups)
    training = Training.of_manifest(endpoint.manifest("development"))
    return Judged(endpoint, open_bundle(endpoint.output("model")), table, decide(table, policy, training, champion))


def _shift(endpoint: Endpoint, table: Predictions) -> list[dict[str, Any]]:
    measured = pd.concat([read_stored(endpoint.output("features", f"{cohort}.csv")) for cohort in COHORTS]).fillna("")
    measured = measured[(measured["status"] == "ok") & (measured.get("variant", "0") == "0")]
    features = as_floats(measured[feature_columns(measured)]).groupby(measured["case_id"].to_numpy()).mean()
    cases = table.frame.set_index("case_id")
    features = features[features.index.isin(cases.index)]
    cases = cases.loc[features.index]
    return feature_shift(
        features.rename(columns=lambda name: name.removeprefix(PREFIX)), cases["site"], cases["cohort"] == "internal"
    )


def run(endpoint: Endpoint) -> None:
    """Judge the endpoint, record the look, and write its verdict and report."""
    judged = judge(endpoint, read_policy(endpoint.policy))
    look = judged.look(by_stage("gate"))
    looks = (ledger := ledger_of(endpoint)).record(look)
    write_looks(endpoint.output(SHARED), looks)
    notes = [*cohort_reuse(looks, look.cohort), *under_other_names(looks, ledger.others())]
    judged.write(endpoint.output(), notes)
    refresh_index(read_study(endpoint.root))
    print(terminal_summary(endpoint.model_name, judged.verdict, [*covariate_cautions(judged.parts), *notes]))
