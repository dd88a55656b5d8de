"""The contents of monitor.json. They go to the history and to CI summaries, so they are aggregates only.

Folders go by their numbers, since a name may be a patient's, and no figure is given for fewer than five patients.
"""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from mastos.core.arrays import Floats, Ints
from mastos.core.bundle import Bundle
from mastos.report import wording
from mastos.report.monitoring import words
from mastos.stats.intervals import Estimate, defined
from mastos.stats.sequential import FEWEST, HORIZON
from mastos.validation.monitoring.bars import identity
from mastos.validation.monitoring.cases import NO_SITE
from mastos.validation.monitoring.changes import Track
from mastos.validation.monitoring.outcome import FALSE_ALARM_RATE, Outcome
from mastos.validation.results import Result

FORMAT_VERSION = 1
MovedFeatures = Callable[[Floats], pd.Series]
"""From a move of the cases' coordinates to that of each feature."""
_FEATURES_NAMED = 3


@dataclass(frozen=True)
class Subject:
    """The champion that was watched, and what is to be said about its validation and its folders."""

    name: str
    model_name: str
    version: str
    bundle: Bundle
    previous: str | None
    """The version that a rollback would restore."""
    notes: list[str]


def record_of(outcome: Outcome, subject: Subject, moved: MovedFeatures | None) -> dict[str, Any]:
    """Return all that monitoring found, for JSON. `moved` is None for a model without a summary of its input."""
    cases, card = outcome.cases, subject.bundle.card
    later = cases.folder > 0
    record: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "alarm": outcome.first_alarm is not None,
        "action": outcome.action,
        "first_alarm": outcome.first_alarm,
        "name": subject.name,
        "registered_model": subject.model_name,
        "version": subject.version,
        "previous_version": subject.previous,
        "model": subject.bundle.id,
        "question": card.question.title,
        "synthetic": bool(card.provenance.synthetic or (cases.table.frame["synthetic"].str.lower() == "true").any()),
        "false_alarm_rate": FALSE_ALARM_RATE,
        "per_folders": HORIZON,
        "validation_patients": len(cases.one_each(cases.is_held_out)),
        "folders": [
            {"cases": int(own.sum()), "with_truth": int((own & cases.is_judged).sum())}
            for own in (cases.folder == number + 1 for number in range(cases.folders))
        ],
        "patients": len(cases.one_each(later)),
        "tested": any(np.isfinite(track.evidence).any() for track in outcome.tracks),
        "worse_at": outcome.worse_at,
        "alarms": sorted(_alarms(outcome, moved), key=lambda alarm: alarm["noticed"]),
        "streams": [_stream(outcome, track) for track in outcome.tracks if (cases.folder[track.rows] > 0).any()],
        "checks": list(_checks(outcome)),
    }
    record["notes"] = [*subject.notes, *_notes(outcome, record, has_summary=moved is not None)]
    return record | words.sentences(record)


def _figure(track: Track, rows: Ints, others: Ints) -> dict[str, Any]:
    found = track.stream.figure(rows, others) if len(rows) >= FEWEST else Estimate()
    ends = {"estimate": found.value, "low": found.low, "high": found.high}
    return {name: defined(round(value, 6)) for name, value in ends.items()} | {"patients": len(rows)}


def _about(track: Track) -> dict[str, Any]:
    stream, group = track.stream, track.group
    about = {"stream": stream.name, "title": stream.title, "kind": stream.kind, "unit": stream.unit}
    return about | {"site": group.site, "sites": len(group.sites), "compared_with": group.baseline or "their own"}


def _stream(outcome: Outcome, track: Track) -> dict[str, Any]:
    folder = outcome.cases.folder[track.rows]
    baseline, each = track.rows[folder == 0], range(1, outcome.cases.folders + 1)
    return _about(track) | {
        "is_headline": track.stream.is_headline,
        "validation": _figure(track, baseline, baseline),
        "so_far": _figure(track, track.rows[folder > 0], baseline),
        "by_folder": [_figure(track, track.rows[folder == number], baseline) for number in each],
        "evidence": [defined(round(value + 0.0, 3)) for value in track.evidence],
        "alarm": track.change.noticed if track.change else None,
    }


def _alarms(outcome: Outcome, moved: MovedFeatures | None) -> Iterator[dict[str, Any]]:
    for track in outcome.tracks:
        if change := track.change:
            features = []
            if moved and track.stream.is_a_distance:
                places = outcome.cases.coordinates
                move = moved(places[change.since].mean(axis=0) - places[change.before].mean(axis=0))
                features = list(move.abs().nlargest(_FEATURES_NAMED).index)
            yield _about(track) | {
                "began": change.began,
                "noticed": change.noticed,
                "before": None
                if track.stream.is_a_distance
                else _figure(track, change.before, change.before)["estimate"],
                "since": _figure(track, change.since, change.before)["estimate"],
                "patients": len(change.since),
                "has_passed": bool(track.evidence[np.isfinite(track.evidence)][-1] < 0.5),
                "features": features,
            }
    for folder, result in outcome.bars.missed:
        yield {
            "stream": f"policy.{result.check}",
            "title": _title(result),
            "kind": "policy",
            "unit": "number",
            "site": result.group if result.by == "site" and result.group in outcome.worse_at else None,
            "began": None,
            "noticed": folder,
            "before": None,
            "since": result.estimate,
            "patients": result.patients,
            "bar": wording.bar(result),
        }


def _title(result: Result) -> str:
    return f"{wording.name(result)}, {wording.where(result)}" if result.by else wording.name(result)


def _checks(outcome: Outcome) -> Iterator[dict[str, Any]]:
    """Yield each of the policy's checks on all results so far, with its figures in validation and at each look."""
    bars = outcome.bars
    looks = {folder: {identity(result): result for result in own} for folder, own in bars.by_folder.items()}
    validation, missed = {identity(r): r for r in bars.validation}, {identity(r) for _, r in bars.missed}

    def figure(result: Result) -> dict[str, Any]:
        return {name: getattr(result, name) for name in ("estimate", "low", "high", "patients")}

    for result in bars.by_folder[max(looks)] if looks else []:
        own = identity(result)
        yield {name: value for name, value in asdict(result).items() if name not in ("note", "more_patients")} | {
            "name": _title(result),
            "bar": wording.bar(result),
            "alarm": own in missed,
            "validation": figure(validation[own]) if own in validation else None,
            "over_time": [{"folder": folder} | figure(found[own]) for folder, found in looks.items() if own in found],
        }


def _notes(outcome: Outcome, record: dict[str, Any], has_summary: bool) -> Iterator[str]:
    """Yield what a reader must know to weigh the outcome, above all what was not watched."""
    cases, table, policy = outcome.cases, outcome.cases.table, outcome.policy
    later = cases.folder > 0
    if record["synthetic"]:
        yield wording.SYNTHETIC
    if not has_summary:
        yield "This champion holds no summary of its input, so input drift is not watched. Train and promote it again."
    if later.any() and not (later & cases.is_judged).any():
        lacking = "a label" if table.classifies else "a reader's score"
        yield f"No answered case has {lacking} yet, so nothing here says whether the answers are right."
    groups = {track.group.site: track.group.baseline for track in outcome.tracks if track.group.site}
    if groups.pop(NO_SITE, None) and len(set(cases.site[cases.is_held_out])) > 1:
        yield "Results without a `site` are compared with all sites of the validation together, which may differ."
    for baseline, said in (
        ("other sites", "Sites that the champion was not validated at, and that are compared with those where it was"),
        ("out of fold", "Sites that it was trained at, and that are compared with their out-of-fold results"),
    ):
        if sites := [site for site, own in groups.items() if own == baseline]:
            yield f"{said}: {wording.listed(sites)}."
    if few := len(set(cases.site[later]) - {*groups, NO_SITE}):
        yield f"Sites with under {FEWEST} patients so far, which are not yet watched alone: {few}."
    if further := int(later.sum()) - record["patients"]:
        yield f"A patient counts once in a folder, so the tests pass over {wording.counted(further, 'further case')}."
    if later.sum() >= policy.min_patients and (share := 1 - table.failed[later].mean()) < policy.min_coverage:
        yield f"Only {share:.1%} of the cases have an answer, where the policy asks for {policy.min_coverage:.0%}."
    for copied in table.copied_readers:
        yield f"The scores of reader {copied.reader} at {copied.site} repeat the model's, and are set aside."
    if skipped := [f"{c.check} by {c.by or c.within}" if c.by or c.within else c.check for c in outcome.bars.skipped]:
        yield f"The results lack a column that these checks of the policy need: {wording.listed(skipped)}."
    if failing := [check["name"] for check in record["checks"] if check["status"] == "fail" and not check["alarm"]]:
        said = "miss their bar so far, but not yet by more than so many looks explain"
        yield f"These checks of the policy {said}: {wording.listed(failing)}."
