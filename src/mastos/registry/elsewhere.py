"""`mastos.add_evidence`: taking what other hospitals sent back into the history, and reading it from there."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from mastos.cohort.files import tissue_hashes
from mastos.cohort.names import bare
from mastos.cohort.tables import File
from mastos.core.errors import Problem, bad_input, raise_all
from mastos.registry import history
from mastos.registry.connection import Registry, connect
from mastos.registry.models import BUNDLE_TAG, aliased, version_or_champion, versions
from mastos.report import elsewhere as said
from mastos.report.text import printable
from mastos.study.held_out import held_out_of
from mastos.study.index import ELSEWHERE, refresh_index
from mastos.study.kit import travelling
from mastos.study.study import Endpoint, collecting, read_study
from mastos.validation.elsewhere import Evidence
from mastos.validation.evidence_file import EVIDENCE_FILE, EvidenceFile, cohort_hash, read_evidence
from mastos.validation.policy import read_policy

_EARLIER_POLICY = "It was judged by the policy of an earlier export, which the study had changed when the file came."


@dataclass(frozen=True)
class Elsewhere:
    """All that other hospitals have sent back about one model. It prints as text."""

    title: str
    evidence: list[Evidence] = field(repr=False)
    added: list[Path]
    repeated: list[Path]
    """The files whose findings the history already had."""
    page: Path

    @property
    def table(self) -> pd.DataFrame:
        """A row for each hospital, the failed ones first, and then the pooled figure and the prediction interval."""
        return said.table(self.evidence)

    def __str__(self) -> str:
        return "\n".join([*map(printable, said.warning(self.evidence)), said.terminal(self.title, self.evidence)])


def _of_champion(events: list[history.Event], champion: Any | None) -> list[Evidence]:
    return history.evidence_in(events, champion.tags.get(BUNDLE_TAG, "")) if champion else []


def history_with_evidence(lines: list[str], events: list[history.Event], champion: Any | None) -> list[str]:
    """Return the history's lines, with the champion's failures elsewhere before them and all its hospitals after."""
    if not (evidence := _of_champion(events, champion)):
        return lines
    return [*map(printable, said.warning(evidence)), *lines, "", said.terminal("The champion", evidence), ""]


def follow_the_champion(registry: Registry, endpoint: Endpoint, events: list[history.Event]) -> None:
    """Make the study's page of other hospitals that of the champion, or remove it if that has no evidence."""
    champion, page = aliased(registry, endpoint.model_name), endpoint.output(ELSEWHERE)
    if evidence := _of_champion(events, champion):
        said.write_elsewhere(page, _title(endpoint, champion), evidence)
    elif page.exists():
        page.unlink()
    else:
        return
    refresh_index(read_study(endpoint.root))


def _title(endpoint: Endpoint, model: Any) -> str:
    return f"Version {model.version} of {endpoint.model_name}"


def add_evidence(
    name: str, files: File | Iterable[File], *, version: int | None = None, study: File | None = None
) -> Elsewhere:
    """Take evidence from other hospitals into the history, and pool it with what is there. No champion changes.

    Args:
        name: A task or an endpoint.
        files: One evidence.json or several. If any is refused, none is taken.
        version: The registered version that they are about, if it is no longer the champion.
        study: The study's folder. By default it is the study that holds the working folder.

    Returns:
        Every hospital's result for that model, with their pooled figure.

    Raises:
        InputError: If a file was changed, or is about another model, question or policy.
        MachineError: If the registry cannot be reached.

    Example:
        >>> mastos.add_evidence("er", ["a8/evidence.json", "e9/evidence.json"]).table
    """
    opened = read_study(None if study is None else Path(study))
    endpoint, problems, sent = opened.endpoint(name), list[Problem](), dict[Path, EvidenceFile]()
    for path in map(Path, [files] if isinstance(files, str | os.PathLike) else files):
        with collecting(problems):
            sent[path] = read_evidence(path / EVIDENCE_FILE if path.is_dir() else path)
    raise_all(problems)
    if not sent:
        raise bad_input(f"files such as {EVIDENCE_FILE}", "none", "Give some.")
    policy = travelling(read_policy(endpoint.policy)).sha256
    with connect(endpoint.root) as registry:
        model, events = (
            version_or_champion(registry, endpoint.model_name, version),
            history.recorded(registry, endpoint),
        )
        bundle = model.tags.get(BUNDLE_TAG, "")
        policies = {policy, *(event.policy for event in events if event.policy)}
        raise_all(
            own for path, file in sent.items() for own in _refusals(registry, endpoint, model, policies, path, file)
        )
        held_out, added = _held_out_sites(endpoint, events, bundle), []
        known = {own.file.id for own in history.evidence_in(events, bundle)}
        for path, file in sent.items():
            if file.id not in known:
                marks = {own.site: {bare(own.site), own.cohort_sha256, file.cohort_sha256} for own in file.sites}
                sites = tuple(site for site, own in marks.items() if own & held_out)
                evidence = Evidence(file, sites, "" if file.policy_sha256 == policy else _EARLIER_POLICY)
                history.record_evidence(registry, endpoint, str(model.version), evidence)
                known.add(file.id)
                added.append(path)
        everything = history.evidence_in(history.recorded(registry, endpoint), bundle)
        champion = aliased(registry, endpoint.model_name)
    title = _title(endpoint, model)
    is_champion = champion is not None and champion.tags.get(BUNDLE_TAG) == bundle
    page = endpoint.output(ELSEWHERE if is_champion else f"version-{model.version}-{ELSEWHERE}")
    said.write_elsewhere(page, title, everything)
    refresh_index(opened)
    return Elsewhere(title, everything, added, [path for path in sent if path not in added], page)


def _refusals(
    registry: Registry, endpoint: Endpoint, model: Any, policies: set[str], path: Path, file: EvidenceFile
) -> Iterator[Problem]:
    expected = f"evidence about version {model.version} of {endpoint.model_name}, model {model.tags.get(BUNDLE_TAG)}"
    if file.name != endpoint.name:
        found = f"evidence for another question: {file.name!r}, {file.question.title!r}"
        yield Problem(expected, found, "Add it under that name, in the study that sent the kit.", path)
    elif file.model != model.tags.get(BUNDLE_TAG):
        known = [own for own in versions(registry, endpoint.model_name) if own.tags.get(BUNDLE_TAG) == file.model]
        remedy = "It says nothing about this one. Send that hospital a new kit with `mastos export`"
        remedy += f", or file it under its own model with --version {known[0].version}." if known else "."
        yield Problem(expected, f"evidence about another model, {file.model!r}", remedy, path)
    elif file.policy_sha256 not in policies:
        remedy = "Ask the hospital to validate again, with the kit as it was exported."
        yield Problem("a verdict by a policy that this study sent out", "one by another policy", remedy, path)
    elif file.synthetic and model.tags.get("synthetic") != "true":
        remedy = "It says nothing about patients. Ask for a validation on real cases."
        yield Problem("evidence from real cases", "evidence from synthetic ones", remedy, path)


def _held_out_sites(endpoint: Endpoint, events: list[history.Event], bundle: str) -> set[str]:
    """Return the sites that the study holds out or judged this bundle on, by their names and their files' hashes."""
    rows, looks = held_out_of(endpoint).rows, [event.look for event in events if event.look]
    names = {*rows["site"], *(site for own in looks if own.bundle == bundle for site in own.patients_by_site)}
    hashes = tissue_hashes(rows)
    cohorts = [hashes, *(own for _, own in hashes.groupby(rows["site"]))]
    return {*map(bare, names), *(cohort_hash(bundle, own) for own in cohorts)}
