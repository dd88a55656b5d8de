"""What the pages say of each case. For an unaided reviewer, nothing here comes from the model."""

from typing import Any

from mastos.report.wording import COUNTED
from mastos.view.desk import Desk
from mastos.view.edits import CORRECTIONS
from mastos.view.journal import Event
from mastos.view.masks import mask_state
from mastos.view.sources import Case

_CUT_OFFS = (5, 14, 20, 30)


def case_list(desk: Desk) -> list[dict[str, Any]]:
    kinds, by_subject = [*CORRECTIONS[desk.source.kind], "sign"], dict[str, list[Event]]()
    for event in desk.journal.find("kind", kinds):
        if event.reaches(desk.reviewer):
            by_subject.setdefault(event.subject, []).append(event)
    return [
        _line(desk, case, [e for key in case.subjects for e in by_subject.get(key, [])])
        for case in desk.source.cases.values()
    ]


def case_now(desk: Desk, case: Case) -> dict[str, Any]:
    with desk.lock:
        events = desk.events(*case.subjects)
        now: dict[str, Any] = _line(desk, case, events) | {
            "tally": desk.tally(case) if desk.source.kind == "ki67" else None
        }
    now["pictures"] = [
        {"key": picture.key, "name": picture.name}
        | (
            {"mask": mask_state([e for e in events if e.subject == picture.key])}
            if desk.source.kind == "mammogram"
            else {}
        )
        for picture in case.pictures
    ]
    now["earlier_model"] = (
        desk.reviewer.aided and desk.source.kind == "ki67" and _is_of_an_earlier_model(case, now["tally"])
    )
    return now


def _is_of_an_earlier_model(case: Case, tally: dict[str, int]) -> bool:
    stated = [int(float(case.answer[f"{kind}_cells"] or 0)) for kind in ("positive", "negative")]
    return stated != [tally["model_positive"], tally["model_cells"] - tally["model_positive"]]


def _line(desk: Desk, case: Case, events: list[Event]) -> dict[str, Any]:
    revision = max((event.number for event in events if event.subject != case.key), default=0)
    signed = next((event for event in reversed(events) if event.kind == "sign"), None)
    state = "in progress" if revision else "to review"
    if signed:
        same = signed.facts["revision"] == revision and signed.facts.get("predicted") in (
            None,
            case.answer.get("predicted"),
        )
        state = "signed off" if same else "changed since sign-off"
    line = {"key": case.key, "case_id": case.answer["case_id"], "site": case.answer["site"], "cohort": case.cohort}
    line |= {"synthetic": case.answer["synthetic"] == "true", "state": state, "revision": revision}  # type: ignore[dict-item]
    signature = signed and {"by": signed.by.name, "comment": signed.facts["comment"]} | signed.facts.get("after", {})
    return line | {"signed": signature} | (_opinion(case.answer) if desk.reviewer.aided else {})


def _opinion(answer: dict[str, str]) -> dict[str, Any]:
    """`margin` is how far the case is from another answer. `doubt` ranks failed cases first, then flagged ones."""
    flags = "; ".join(filter(None, [answer.get("flags"), answer["reason"]]))
    if answer["status"] == "failed":
        return {"prediction": "failed", "value": None, "margin": None, "flags": flags, "doubt": 3}
    if "score" in answer:
        score = float(answer["score"])
        margin, cut_off = min((abs(score - cut_off), cut_off) for cut_off in _CUT_OFFS)
        said = {"prediction": f"{score:.1f}%", "value": score, "near": f"{margin:.1f} points from {cut_off}%"}
        said["counted"], nearness = COUNTED.get(answer["counted"]), 1 / (1 + margin)
    else:
        chances = sorted((float(value), name[2:]) for name, value in answer.items() if name.startswith("p_"))
        (second, rival), (first, name) = chances[-2:]
        margin, nearness = first - second, 1 - first + second
        said = {"prediction": f"{name}, {first:.2f}", "value": name, "near": f"{margin:.2f} ahead of {rival}"}
    return said | {"margin": margin, "flags": flags, "doubt": bool(flags) + nearness}
