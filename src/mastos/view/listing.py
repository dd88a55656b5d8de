"""What the pages say of each case. For an unaided reviewer, nothing here comes from the model."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any

from mastos.study.store import UNANSWERED
from mastos.view.accounts import answer_key, signed_account
from mastos.view.journal import Event, standing
from mastos.view.signatures import still_stands
from mastos.view.sources import Case
from mastos.view.viewer import DOES_NOT_COUNT, Facts, Viewer

_CELLS_IN_THE_HISTORY = 20


def case_list(viewer: Viewer[Any]) -> list[Facts]:
    """Return a line for each case, with the state of its review."""
    by_subject = defaultdict(list)
    for event in viewer.journal.find("kind", [*viewer.corrections, "undo", "sign", "draft"]):
        if event.reaches(viewer.reviewer):
            by_subject[event.subject].append(event)
    return [
        _line(viewer, case, [event for key in case.subjects for event in by_subject[key]])
        for case in viewer.cases.values()
    ]


def case_now(viewer: Viewer[Any], case: Case) -> Facts:
    """Return a case's line of the list, with the details that its own page shows."""
    with viewer.lock:
        events = viewer.events(*case.subjects)
        own: Facts = {"drafts": _drafts(viewer, events), "history": _history(viewer, events)}
        own |= {"answer": answer_key(case.answer)} if viewer.reviewer.aided else {}
        own |= {"last": max((event.number for event in events), default=0)}
        own |= {"warning": DOES_NOT_COUNT if viewer.is_compromised else ""}
        return _line(viewer, case, events) | own | viewer.details(case)


def case_account(viewer: Viewer[Any], case: Case) -> Facts:
    """Return a case's result in words. It may be of a later revision than the one that it names, but of no earlier."""
    return {"revision": viewer.revision(case)} | asdict(viewer.account(case)) | {"advice": viewer.advice(case)}


def _line(viewer: Viewer[Any], case: Case, events: list[Event]) -> Facts:
    answer, revision = case.answer, max((event.number for event in events if event.subject != case.key), default=0)
    line: Facts = {"key": case.key, "case_id": answer["case_id"], "site": answer["site"], "cohort": case.cohort}
    line |= {"synthetic": case.synthetic, "revision": revision}
    if signed := next((event for event in reversed(events) if event.kind == "sign"), None):
        line["state"] = "signed off" if still_stands(signed, case, events) else "changed since sign-off"
        line["signed"] = {"by": signed.by.name, "comment": signed.facts["comment"]} | signed.facts.get("after", {})
        line["signed"] |= {"result": signed_account(signed.facts, answer).headline}
        line["signed"] |= {"is_of_this_model": signed.facts["model"] == answer["model"] or not signed.by.aided}
    else:
        line |= {"state": "in progress" if revision or _drafts(viewer, events) else "to review", "signed": None}
    if not viewer.reviewer.aided:
        return line
    # `doubt` ranks cases without an answer first, and then flagged ones.
    line["flags"] = "; ".join(filter(None, [answer.get("flags"), answer["reason"]]))
    if answer["status"] in UNANSWERED:
        return line | {"prediction": answer["status"], "value": None, "margin": None, "doubt": 3}
    line |= viewer.opinion(answer)
    return line | {"doubt": line["doubt"] + 1} if line["flags"] else line


def _drafts(viewer: Viewer[Any], events: list[Event]) -> list[Facts]:
    """Return the reviewer's unsigned text, oldest first. Two tabs that typed without seeing each other leave two."""
    typed = [event for event in events if event.kind in ("draft", "sign") and event.by == viewer.reviewer]
    replaced = {id_ for event in typed for id_ in event.facts.get("replaces", [])}
    last = sorted({event.tab: event for event in typed}.values(), key=lambda event: event.number)
    return [{"id": e.id, "tab": e.tab} | e.facts for e in last if e.kind == "draft" and e.id not in replaced]


def _history(viewer: Viewer[Any], events: list[Event]) -> list[Facts]:
    """Return the corrections that stand, newest first. Of those to single cells, only the last few are listed."""
    edits = [event for event in reversed(standing(events)) if event.kind in viewer.corrections]
    passed_over = {e.id for e in [e for e in edits if e.kind == "add" or "cell" in e.facts][_CELLS_IN_THE_HISTORY:]}
    return [
        {"id": event.id, "picture": event.subject, "what": viewer.corrections[event.kind], "by": event.by.name}
        for event in edits
        if event.id not in passed_over
    ]
