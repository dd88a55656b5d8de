"""What the pages say of each case. For an unaided reviewer, nothing here comes from the model."""

import base64
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from mastos.core.covariates import IMAGE_ALONE
from mastos.core.errors import bad_input
from mastos.report.pages import render_page
from mastos.study.store import UNANSWERED
from mastos.view.journal import Event, standing
from mastos.view.sources import Case, Picture
from mastos.view.viewer import Facts, Viewer


def case_list(viewer: Viewer[Any]) -> list[Facts]:
    """Return a line for each case, with the state of its review."""
    by_subject = defaultdict(list)
    for event in viewer.journal.find("kind", [*viewer.corrections, "sign"]):
        if event.reaches(viewer.reviewer):
            by_subject[event.subject].append(event)
    return [
        _line(viewer, case, [event for key in _subjects(case) for event in by_subject[key]])
        for case in viewer.cases.values()
    ]


def case_now(viewer: Viewer[Any], case: Case) -> Facts:
    """Return a case's line of the list, with the details that its own page shows."""
    with viewer.lock:
        return _line(viewer, case, viewer.events(*_subjects(case))) | viewer.details(case)


def _subjects(case: Case) -> list[str]:
    return [case.key, *(picture.key for picture in case.pictures)]


def _line(viewer: Viewer[Any], case: Case, events: list[Event]) -> Facts:
    answer, revision = case.answer, max((event.number for event in events if event.subject != case.key), default=0)
    line: Facts = {"key": case.key, "case_id": answer["case_id"], "site": answer["site"], "cohort": case.cohort}
    line |= {"synthetic": answer["synthetic"] == "true", "revision": revision}
    if signed := next((event for event in reversed(events) if event.kind == "sign"), None):
        same = signed.facts["revision"] == revision and signed.facts.get("predicted") in (None, answer.get("predicted"))
        line["state"] = "signed off" if same else "changed since sign-off"
        line["signed"] = {"by": signed.by.name, "comment": signed.facts["comment"]} | signed.facts.get("after", {})
    else:
        line |= {"state": "in progress" if revision else "to review", "signed": None}
    if not viewer.reviewer.aided:
        return line
    # `doubt` ranks cases without an answer first, and then flagged ones.
    line["flags"] = "; ".join(filter(None, [answer.get("flags"), answer["reason"]]))
    if answer["status"] in UNANSWERED:
        return line | {"prediction": answer["status"], "value": None, "margin": None, "doubt": 3}
    line |= viewer.opinion(answer)
    return line | {"doubt": line["doubt"] + 1} if line["flags"] else line


def case_report(viewer: Viewer[Any], case: Case) -> str:
    """Return the printable report of a case that is signed off as it is now."""
    signed = [event for event in viewer.events(case.key) if event.kind == "sign"]
    if not signed or signed[-1].facts["revision"] != viewer.revision(case):
        raise bad_input("a case that is signed off as it is now", "one that is not", "Sign it off.")
    synthetic = case.answer["synthetic"] == "true"
    return render_page(
        viewer.report_template,
        signed=signed[-1],
        earlier=signed[:-1],
        about=case.answer,
        has_covariates=any(column.startswith(IMAGE_ALONE) for column in case.answer),
        edits=Counter(event.kind for event in standing(viewer.events(*(picture.key for picture in case.pictures)))),
        pictures=[(picture.key, picture.name, _drawn(viewer, picture, synthetic)) for picture in case.pictures],
        synthetic=synthetic,
    )


def _drawn(viewer: Viewer[Any], picture: Picture, synthetic: bool) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        viewer.draw(picture, path := Path(scratch) / "picture.jpg", synthetic)
        return f"data:image/jpeg;base64,{base64.b64encode(path.read_bytes()).decode()}" if path.exists() else ""
