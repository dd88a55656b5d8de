"""How many patients the gate will need: `mastos.plan`. It reads no held-out result, and so takes no look."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from pydantic import Field

from mastos.cohort.tables import ID_COLUMNS, File, as_file, read_table
from mastos.core import compute
from mastos.core.bundle import open_bundle
from mastos.core.errors import bad_input
from mastos.core.settings import Settings, validate
from mastos.report.planning import claim_folder, notebook_plan, plan_record, terminal_plan, write_plan
from mastos.study.command_looks import held_out_in
from mastos.study.predictions import study_predictions
from mastos.study.study import Endpoint, read_study
from mastos.validation.planning.design import Known, design_cohorts
from mastos.validation.planning.expectations import Expectations
from mastos.validation.planning.search import find_size
from mastos.validation.policy import Policy, read_policy
from mastos.validation.predictions import Predictions, predictions_in

_OPTIONS = "the options"


class _Simulation(Settings):
    power: float = Field(ge=0.5, le=0.95)
    seed: int = Field(ge=0, lt=2**32)
    cohorts: int | None = Field(ge=40, le=10_000)


@dataclass(frozen=True)
class Plan:
    """The size of a validation cohort, with its power curve. It prints as text, and displays itself in a notebook."""

    record: dict[str, Any] = field(repr=False)
    """The plan as plan.json holds it."""

    @property
    def patients(self) -> int | None:
        """The held-out patients that give the power, or None if no number does."""
        return self.record["patients"]

    @property
    def chance(self) -> float | None:
        """The chance of a pass with that many patients."""
        return self.record["chance"]

    @property
    def hardest_check(self) -> str | None:
        """The check that needs the most patients, or that no number of them satisfies."""
        return self.record["hardest_check"]

    @property
    def assumptions(self) -> list[str]:
        """All that the simulated cohorts take for granted."""
        return self.record["assumptions"]

    @property
    def curve(self) -> pd.DataFrame:
        """A row for each size, with the chance of a pass and its 95% interval."""
        return pd.DataFrame(self.record["curve"])

    def __repr__(self) -> str:
        return f"<Mastos plan: {self.record['conclusion']}>"

    def __str__(self) -> str:
        return terminal_plan(self.record)

    def _repr_html_(self) -> str:
        return notebook_plan(self.record)


def plan(
    policy: Mapping[str, Any] | File | None = None,
    *,
    name: str | None = None,
    predictions: pd.DataFrame | File | None = None,
    auroc: float | None = None,
    icc: float | None = None,
    shares: Mapping[str, float] | Sequence[float] | float | None = None,
    sites: int | Sequence[float] | None = None,
    groups: Mapping[str, int | Sequence[float]] | None = None,
    failure_rate: float | None = None,
    auroc_sd: float | None = None,
    calls: Literal["even", "most-probable"] | None = None,
    set_coverage: float | None = None,
    internal_auroc: float | None = None,
    internal_patients: int | None = None,
    readers: int | None = None,
    against: Literal["each", "mean"] | None = None,
    reader_icc: float | None = None,
    bias: float | None = None,
    bias_sd: float | None = None,
    quartiles: Sequence[float] | None = None,
    errors: Literal["growing", "constant"] | None = None,
    power: float = 0.8,
    seed: int = 0,
    cohorts: int | None = None,
    out: File | None = None,
) -> Plan:
    """Find how many held-out patients a model needs to pass a policy, by running the gate on simulated cohorts.

    Args:
        policy: A policy's YAML file, or its contents. With `name`, the default is that endpoint's.
        name: A task or an endpoint of the study around the working folder, whose out-of-fold predictions are resampled.
        predictions: A predictions table to resample instead. Only its rows with the `cohort` `internal` are used.
        auroc: A classifier's expected AUROC. A model is then simulated, and any predictions only fill in defaults.
        icc: The same for a scorer's ICC.
        shares: The classes' shares, with or without their names. One number is the share of the second of two.
        sites: The number of sites of equal size, or their relative sizes.
        groups: The same for each covariate that the policy groups by.
        failure_rate: The fraction of cases that get no answer.
        auroc_sd: The standard deviation of the true AUROC between sites.
        calls: Whether the model treats classes evenly, as Mastos's do, or calls the most probable one.
        set_coverage: The share of each class that its prediction sets cover.
        internal_auroc: The out-of-fold AUROC, for a policy with `auroc_drop`.
        internal_patients: The number of patients behind that figure.
        readers: The number of readers who score each case.
        against: Whether `icc` is against each reader, or against their mean.
        reader_icc: The ICC of two readers with each other. By default a reader errs as much as the model.
        bias: The model's score less the readers', in points.
        bias_sd: The standard deviation of that bias between sites.
        quartiles: The lower and the upper quartile of the true scores, in percent.
        errors: Whether errors grow with the score, as in counting, or are of one size.
        power: The chance of a pass to plan for.
        seed: The same seed gives the same plan.
        cohorts: About how many cohorts to simulate near the answer. More take longer, and narrow its interval.
        out: A folder for plan.json, a page and the power curve.

    Returns:
        The number of patients, the check that needs the most, the power curve and the assumptions.

    Raises:
        InputError: If the policy or a figure is faulty, or if an option would have no effect.

    Example:
        >>> mastos.plan("policy.yaml", auroc=0.85, shares=[0.7, 0.3], sites=3).hardest_check
        'AUROC by site'
    """
    stated = {key: value for key, value in locals().items() if key in Expectations.model_fields and value is not None}
    expected = validate(Expectations, stated, _OPTIONS)
    simulation = validate(_Simulation, {"power": power, "seed": seed, "cohorts": cohorts}, _OPTIONS)
    if name is not None and predictions is not None:
        raise bad_input("an endpoint's name or a predictions table", "both", "Leave one out.")
    endpoint = None if name is None else read_study().endpoint(name)
    rules = _policy(policy, endpoint)
    known = _known_of(endpoint, rules) if endpoint else Known()
    if predictions is not None:
        known = Known(_out_of_fold(predictions, rules, must_check=True))
    design = design_cohorts(rules, expected, known)
    if out is not None:
        claim_folder(Path(out))
    with compute.locally():
        found = find_size(design, rules, simulation.power, simulation.seed, simulation.cohorts)
    record = plan_record(found, design, rules, simulation.seed)
    if out is not None:
        write_plan(Path(out), record)
    return Plan(record)


def _policy(stated: Mapping[str, Any] | File | None, endpoint: Endpoint | None) -> Policy:
    if isinstance(stated, Mapping):
        return validate(Policy, dict(stated), "the policy")
    if stated is not None:
        return read_policy(Path(stated))
    if endpoint is None:
        raise bad_input("a policy", "none", "Give --policy, or in a study the name of a task or an endpoint.")
    return read_policy(endpoint.policy)


def _known_of(endpoint: Endpoint, policy: Policy) -> Known:
    """Return what params.yaml says, and once the model is trained, its rule and its out-of-fold predictions."""
    params = endpoint.params
    known = Known(classes=params.classes, held_out_sites=len(params.external_sites))
    if not endpoint.output("internal.csv").exists():
        return known
    bundle = open_bundle(endpoint.output("model"))
    table = _out_of_fold(study_predictions(endpoint, pd.DataFrame(), bundle), policy, must_check=False)
    coverage = bundle.card.uncertainty.coverage if bundle.card.uncertainty else None
    table = replace(table, path=endpoint.output("internal.csv"))
    return replace(known, out_of_fold=table, decision=bundle.card.decision, set_coverage=coverage)


def _out_of_fold(predictions: pd.DataFrame | File, policy: Policy, must_check: bool) -> Predictions:
    """Return a table's internal rows. The others are dropped as text, before any of their figures is read."""
    with as_file(predictions, "predictions") as path:
        table = read_table(path, ID_COLUMNS)
        table = table.where(table.text("cohort").str.casefold() == "internal")
        if table.frame.empty:
            remedy = "Mark out-of-fold rows so. Held-out results must not shape the plan for their own validation."
            raise bad_input("rows with `internal` in a column `cohort`", "none", remedy, path)
        groups = tuple(column for column in policy.groups if column in table.frame)
        rows = predictions_in(table, policy.patient_ids_per_site, groups)
        if must_check and (matches := held_out_in(rows, [path])):
            found = f"held-out patients of {matches[0][0].name} among the internal rows"
            raise bad_input("out-of-fold predictions", found, "Mark them external, or give the endpoint's name.", path)
    return replace(rows, path=Path("the DataFrame `predictions`")) if isinstance(predictions, pd.DataFrame) else rows
