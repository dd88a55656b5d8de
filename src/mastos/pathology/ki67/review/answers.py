"""Which model's answer goes with the cells under review. A review keeps its cells when the case is predicted again."""

import filecmp
from pathlib import Path

from mastos.cohort.scores import SAMPLED
from mastos.core.files import read_json
from mastos.pathology.ki67.counted import CELLS
from mastos.report.wording import joined
from mastos.study.store import OK, WITHHELD
from mastos.view.journal import Event
from mastos.view.sources import Case, Picture
from mastos.view.viewer import ANSWER


def answer_of_cells(case: Case, counted: list[Picture], copies: Path, signs: list[Event]) -> dict[str, str]:
    """Return the case's own answer, unless the `copies` of some of its `counted` slides are of an earlier model."""
    answers = [_of_a_slide(case, picture, copies, signs) for picture in counted]
    if all(answer is case.answer for answer in answers):
        return case.answer
    models = list(dict.fromkeys(answer["model"] for answer in answers))
    known = answers[0] if len(models) == 1 else {"model": joined(models), "status": OK}
    # A reason to withhold the score holds, whichever model found it.
    withheld = [answer for answer in (*answers, case.answer) if answer["status"] == WITHHELD]
    return known | {"status": WITHHELD, "reason": withheld[0]["reason"]} if withheld else known


def _of_a_slide(case: Case, picture: Picture, copies: Path, signs: list[Event]) -> dict[str, str]:
    copy, output = copies / f"{picture.key}{CELLS}", picture.output(CELLS)
    if not copy.exists() or (output and filecmp.cmp(copy, output, shallow=False)):
        return case.answer
    if (path := copies / f"{picture.key}{ANSWER}").exists():
        answer = (kept := read_json(path))["answer"]
        if kept["case"] != case.key:
            # The case had other slides then, and so other numbers.
            return {column: answer[column] for column in ("model", "status", "reason")}
    else:
        # Release 0.1.0 named the model only in a sign-off.
        models = [sign.facts["model"] for sign in signs if "account" not in sign.facts]
        answer = {"model": models[0] if models else "an earlier one", "status": OK}
    is_the_same = all(answer.get(column, "") == case.answer.get(column, "") for column in ("model", SAMPLED))
    return case.answer if is_the_same else answer
