"""`mastos.monitor`: the champion's results in use, held against its validation."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from mastos.cohort.tables import File, Table, read_table
from mastos.core.bundle import Card
from mastos.core.compute import scratch_folder
from mastos.core.errors import bad_input
from mastos.registry import history
from mastos.registry.connection import connect
from mastos.registry.models import download, version_or_champion
from mastos.registry.promotion import previous_champion
from mastos.registry.reference import reference_of
from mastos.report.monitoring.files import claim_folder, write_monitoring
from mastos.report.monitoring.record import Subject, record_of
from mastos.report.monitoring.words import markdown, terminal
from mastos.study.familiarity import KnownInput
from mastos.study.late_truth import Truth
from mastos.study.monitored import read_results
from mastos.study.study import Endpoint, Study, read_study
from mastos.study.user_cases import table_from_frame
from mastos.validation.monitoring.cases import Cases
from mastos.validation.monitoring.outcome import watch
from mastos.validation.policy import read_policy


@dataclass(frozen=True)
class Monitoring:
    """What monitoring found. It prints as text, and holds aggregates only."""

    record: dict[str, Any] = field(repr=False)
    """All that monitor.json holds."""
    page: Path | None = None

    @property
    def alarm(self) -> bool:
        """Whether anything has changed by more than chance explains."""
        return self.record["alarm"]

    @property
    def action(self) -> str:
        """One of `none`, `validate` and `roll back`."""
        return self.record["action"]

    @property
    def alarms(self) -> pd.DataFrame:
        """A row for each alarm, with its stream, its site, its folders, and the figure before and since."""
        return pd.DataFrame(self.record["alarms"])

    @property
    def markdown(self) -> str:
        """The summary for a workflow's page."""
        return markdown(self.record)

    def __str__(self) -> str:
        return terminal(self.record)


def monitor(
    name: str,
    results: File | Iterable[File],
    *,
    labels: pd.DataFrame | File | Iterable[pd.DataFrame | File] = (),
    out: File | None = None,
    study: File | None = None,
) -> Monitoring:
    """Compare the champion's results in use with its validation, and record the aggregates in its history.

    Args:
        name: A task or an endpoint.
        results: The folders that `mastos predict` wrote, oldest first.
        labels: One table or several, by `case_id`, with the labels or the readers' scores that came later.
        out: A folder for monitor.json and the page.
        study: The study's folder. By default it is the study that holds the working folder.

    Returns:
        Whether there is an alarm, what changed and what to do.

    Raises:
        InputError: If there is no champion, none of the results are its own, or a folder or a table is faulty.
        MachineError: If the registry cannot be reached.

    Example:
        >>> mastos.monitor("er", ["results/2027-01", "results/2027-02"], labels="ihc.xlsx").alarm
        False
    """
    opened = read_study(None if study is None else Path(study))
    endpoint = opened.endpoint(name)
    if not (folders := [Path(folder) for folder in _several(results)]):
        raise bad_input("folders that `mastos predict` wrote", "none", "Give some.")
    if out is not None:
        claim_folder(Path(out), endpoint.model_name)
    policy, late = read_policy(endpoint.policy), [_table(table) for table in _several(labels)]
    with scratch_folder() as scratch:
        with connect(endpoint.root) as registry:
            version = version_or_champion(registry, endpoint.model_name)
            bundle, previous = download(registry, version, scratch), previous_champion(registry, endpoint, version)
        validation, notes = reference_of(endpoint, version, bundle)
        new, left_out = read_results(folders, late, bundle, _truth_of(opened, endpoint, bundle.card), validation)
        known = KnownInput.read(bundle)
    outcome = watch(Cases.of(validation, new, bundle.card.classes, len(folders)), policy)
    subject = Subject(endpoint.name, endpoint.model_name, str(version.version), bundle, previous, [*notes, *left_out])
    record = record_of(outcome, subject, known.moved_features if known else None)
    page = None if out is None else write_monitoring(Path(out), record, folders)
    with connect(endpoint.root) as registry:
        history.record_monitoring(registry, endpoint, record, " ".join([record["basis"], *record["changes"]]))
    return Monitoring(record, page)


def _several(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | os.PathLike | pd.DataFrame) else list(given)


def _table(given: pd.DataFrame | File) -> Table:
    if isinstance(given, pd.DataFrame):
        return table_from_frame(given)
    return read_table(Path(given), (), hints=("case_id", "patient_id"))


def _truth_of(study: Study, endpoint: Endpoint, card: Card) -> Truth:
    """An endpoint's labels may also come as `label`, unless another question with such classes has that column."""
    is_taken = any(
        other.params.label_column == "label" and not set(other.params.classes).isdisjoint(card.classes)
        for other in study.endpoints_of(endpoint.task_name)
    )
    # `mastos labels` writes a column `subtype`.
    others = ["subtype"] if card.question.label == "label" else [] if is_taken else ["label"]
    return Truth(card.classes, (card.question.label, *others), endpoint.task.graded)
