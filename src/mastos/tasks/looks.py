"""Every look at the external cohort leaves a trace, because trying until one passes wears the cohort out."""

import datetime
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mastos.runtime.errors import bad_input
from mastos.runtime.files import read_json, write_json
from mastos.runtime.hashing import hash_file
from mastos.runtime.programs import git, who
from mastos.runtime.settings import Settings, validate
from mastos.tasks.study import StudyTask
from mastos.validation.predictions import Predictions
from mastos.validation.verdict import Verdict

FORMAT_VERSION = 1


class Look(Settings):
    """One model judged on one cohort under one policy. Aggregates only."""

    format_version: int = FORMAT_VERSION
    time: datetime.datetime
    user: str
    commit: str | None
    bundle: str
    cohort: str
    patients_by_site: dict[str, int]
    policy: dict[str, Any]
    verdict: str
    evidence: str
    synthetic: bool
    headline: str

    @property
    def subject(self) -> tuple[str, str, str]:
        return self.bundle, self.cohort, json.dumps(self.policy, sort_keys=True)


def now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC)


def look_at(run: StudyTask, bundle: str, table: Predictions, verdict: Verdict, headline: str) -> Look:
    return Look(
        time=now(),
        user=who(run.root),
        commit=git(run.root, "rev-parse", "HEAD"),
        bundle=bundle,
        cohort=hash_file(run.manifest("external"))[:16],
        patients_by_site={site: rows.patients for site, rows in table.external.groups("site").items()},
        policy=verdict.to_json()["policy"],
        verdict=verdict.verdict,
        evidence=verdict.evidence,
        synthetic=verdict.synthetic,
        headline=headline,
    )


def read_looks(path: Path) -> list[Look]:
    stored = read_json(path) if path.exists() else []
    if any(entry.get("format_version") != FORMAT_VERSION for entry in stored):
        raise bad_input(f"format {FORMAT_VERSION}", "a newer one", "Upgrade Mastos.", path)
    return [validate(Look, entry, path) for entry in stored]


def _copies(run: StudyTask) -> tuple[Path, Path]:
    """The first travels to colleagues by DVC. The second survives a `dvc checkout` that discards an attempt."""
    return run.output("looks.json"), run.output(".looks-here.json")


def read_ledger(run: StudyTask) -> list[Look]:
    """The looks that `dvc repro` took. `gate` and `promote` copy them to the registry."""
    looks = {(look.time, look.subject): look for path in _copies(run) for look in read_looks(path)}
    return [looks[key] for key in sorted(looks)]


def add_to_ledger(run: StudyTask, look: Look) -> list[Look]:
    looks = read_ledger(run)
    if not looks or looks[-1].subject != look.subject:
        looks.append(look)
    for path in _copies(run):
        write_json(path, [entry.model_dump(mode="json") for entry in looks])
    return looks


def wear(looks: list[Look]) -> str:
    """How much use the cohort of the last look has had."""
    on_cohort = [look for look in looks if look.cohort == looks[-1].cohort]
    models, ever = len({look.bundle for look in on_cohort}), len({look.bundle for look in looks})
    policies = len({look.subject[2] for look in on_cohort})
    said = f"This external cohort has judged {models} model{'s' * (models > 1)}"
    said += f", under {policies} policies" * (policies > 1)
    return said + f" ({ever} counting its earlier versions)" * (ever > models) + "."


def changes(before: Look, after: Look) -> list[str]:
    said = []
    if before.cohort != after.cohort:
        old, new = (
            ", ".join(f"{site} {n}" for site, n in look.patients_by_site.items()) or "none" for look in (before, after)
        )
        detail = f"patients by site were {old}, and are {new}" if old != new else "other rows, as many patients"
        said.append(f"The external cohort changed after a look that gave {before.verdict}: {detail}.")
    if before.policy != after.policy:
        old_terms, new_terms = _terms(before.policy), _terms(after.policy)
        edits = [f"removed {term}" for term in old_terms if term not in new_terms]
        edits += [f"added {term}" for term in new_terms if term not in old_terms]
        said.append(f"The policy changed after a look that gave {before.verdict}: {'; '.join(edits) or 'reordered'}.")
    return said


def _terms(policy: dict[str, Any]) -> list[str]:
    def spelt(entries: Iterable[tuple[str, Any]]) -> str:
        return "{" + ", ".join(f"{key}: {value}" for key, value in entries) + "}"

    return [spelt([entry]) for entry in policy.items() if entry[0] != "checks"] + [
        spelt(c.items()) for c in policy["checks"]
    ]
