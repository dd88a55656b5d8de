"""The class by which a task says how its results are shown, corrected, signed off and exported."""

import shutil
import threading
import uuid
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import pandas as pd
from flask import Blueprint
from PIL import Image

from mastos.core.errors import InputError, MachineError, bad_input
from mastos.core.files import atomic, write_json
from mastos.study.store import reason_of
from mastos.study.task import find_task
from mastos.view.accounts import Account, account_of, answer_key, probabilities_in, probability
from mastos.view.edits import Correction, Draft, Rating, Request, Sign, Spent, Undo
from mastos.view.exporting import Exported, export_corrections
from mastos.view.images import Overlay, TiledImage
from mastos.view.journal import Event, Journal, Reviewer, now, standing
from mastos.view.reports import Exhibit, report_path, write_report
from mastos.view.signatures import first_sight
from mastos.view.sources import Case, Picture, Source, open_source

Opened = TypeVar("Opened", bound=TiledImage)
Facts = dict[str, Any]
ANSWER = ".answer.json"
"""The suffix of the answer that is kept with a copy of the model's output."""
NOBODY = Reviewer("", aided=True)
DOES_NOT_COUNT = (
    "This reviewer has seen the model's output for these results, so their unaided work does not count, and is not "
    "exported."
)


class Viewer(ABC, Generic[Opened]):
    """One reviewer's view of a task's results. The defaults suit a classifier whose output is not corrected."""

    kind: str
    """Which tools the browser shows."""
    corrections: ClassVar[Mapping[str, str]] = {}
    """The kinds of event that change an image's result, each with its name for a reader."""
    pinned: tuple[str, ...] = ()
    """The suffixes of the model's files that corrections refer to. Only the last is sure to exist."""
    measure = ""
    """What its scores are of, which a report puts before the number."""
    scored_by = "global"

    def __init__(self, source: Source, reviewer: Reviewer) -> None:
        self.source, self.journal = source, Journal(source.reviews)
        self.reviewer = self.journal.known_as(reviewer)
        self.copies, self.lock = source.reviews / "model", threading.RLock()
        self.opened = lru_cache(4)(self.open_image)
        self.cases: dict[str, Case] = {}
        for cohort, rows in source.rows.items():
            if not rows.empty and "file" not in rows:
                raise bad_input("cases with images", "a feature table", "There is nothing to look at.")
            self.cases |= source.cases([] if rows.empty else self.pictures(cohort, rows), cohort)

    @abstractmethod
    def pictures(self, cohort: str, rows: pd.DataFrame) -> list[Picture]:
        """Return a picture for each of a cohort's manifest rows."""

    @abstractmethod
    def open_image(self, picture: Picture) -> Opened:
        """Open an image. Callers use `opened`, which keeps the last few open."""

    @abstractmethod
    def overlays(self) -> dict[str, Overlay]:
        """Return this reviewer's overlays by name. Those of an unaided one must not hint at the model's answer."""

    @abstractmethod
    def figures(self, case: Case, picture: Picture) -> dict[str, Image.Image]:
        """Return an image's pictures for the signed report, by their captions."""

    def add_routes(self, routes: Blueprint) -> None:
        """Add the task's own routes. `<case>` and `<picture>` in an address arrive as a `Case` and a `Picture`."""

    def opinion(self, answer: dict[str, str]) -> Facts:
        """Return a prediction in words, its `margin` from another answer, and its `doubt` from 0 to 1."""
        chances, call = probabilities_in(answer), answer["predicted"]
        own = chances.pop(call)
        rival = max(chances, key=chances.__getitem__)
        margin = own - chances[rival]
        near = f"{abs(margin):.2f} {'behind' if margin < 0 else 'ahead of'} {rival}"
        said = {"prediction": f"{call}, {probability(own)}", "value": call, "near": near}
        return said | {"margin": margin, "doubt": 1 - max(margin, 0)}

    def details(self, case: Case) -> Facts:
        """Return what the browser's tools need to know of a case as it is now. Every click waits for it."""
        return {"pictures": [{"key": picture.key, "name": picture.name} for picture in case.pictures]}

    def about(self, picture: Picture) -> Facts:
        """Return what the browser needs to show an image."""
        opened = self.opened(picture)
        return {"width": opened.size[0], "height": opened.size[1], "mpp": opened.mpp}

    def account(self, case: Case) -> Account:
        """Return the case's result as it is now, as far as this reviewer may see it."""
        return account_of(case.answer) if self.reviewer.aided else Account("", "Reviewed without the model")

    def advice(self, case: Case) -> list[str]:
        """Return what a reviewer should know before signing that has no place in the report."""
        return []

    def note_on(self, picture: Picture) -> str:
        """Return what the report says of an image."""
        edits = Counter(self.corrections[event.kind] for event in standing(self.events(picture.key)))
        return " ".join(f"{name}: {count}." for name, count in edits.items())

    def record(self, case: Case, request: Request) -> str:
        """Check an edit and put it in the journal. Return what the reviewer should be told of it."""
        edit, subject, said = request.edit, case.key, ""
        with self.lock:
            if isinstance(edit, Sign):
                self.sign(case, edit, request.id, request.tab)
                return ""
            if isinstance(edit, Draft | Spent | Rating):
                facts = edit.model_dump(exclude={"kind"})
            else:
                subject, pictures = request.subject, {picture.key: picture for picture in case.pictures}
                if subject not in pictures or not (isinstance(edit, Undo) or edit.kind in self.corrections):
                    raise bad_input("a correction of one of this case's images", edit.kind, "Load the page again.")
                self.pin(case)
                if isinstance(edit, Undo):
                    facts, said = self._undo(pictures[subject], edit, request.tab)
                else:
                    facts, said = self.correct(case, pictures[subject], edit)
            self.journal.add(request.id, self.reviewer, request.tab, subject, edit.kind, facts)
        return said

    def correct(self, case: Case, picture: Picture, edit: Correction) -> tuple[Facts, str]:
        """Check a correction, and return its facts for the journal and a message."""
        return {}, ""

    def _undo(self, picture: Picture, undo: Undo, tab: str) -> tuple[Facts, str]:
        events = standing(self.events(picture.key))
        if not (own := [e for e in events if (e.id == undo.target if undo.target else e.tab == tab)]):
            expected = "an edit that still stands" if undo.target else "an edit of this image from this tab"
            raise bad_input(expected, "none", "Any other can be undone under History.")
        return {"target": own[-1].id}, f"Undone: {self.corrections[own[-1].kind].lower()}."

    def sign(self, case: Case, sign: Sign, id_: str, tab: str, is_timed: bool = True) -> Facts:
        """Check a sign-off, write its report, put it in the journal, and return its facts."""
        self._require_seen(case, sign, tab)
        self.pin(case)
        events = self.events(case.key)
        spent = [e.facts["seconds"] for e in events if is_timed and e.kind == "time" and e.by == self.reviewer]
        facts: Facts = {"case_id": case.answer["case_id"], "cohort": case.cohort, "revision": self.revision(case)}
        facts |= {"comment": sign.comment, "replaces": sign.replaces, "seconds": round(sum(spent), 1)}
        facts |= {"model": case.answer["model"], "rows": {picture.key: picture.row for picture in case.pictures}}
        if self.reviewer.aided and "predicted" in case.answer:
            facts["predicted"] = case.answer["predicted"]
        own, account = self.sign_off(case, sign)
        facts |= own | {"account": asdict(account.adding({}, DOES_NOT_COUNT if self.is_compromised else ""))}
        # The report goes first, so that no sign-off is without one.
        event = Event(0, id_, now(), self.reviewer, tab, case.key, "sign", facts)
        self._write_report(case, [*self.signs(case), event])
        self.journal.add(id_, self.reviewer, tab, case.key, "sign", facts, event.time)
        return facts

    def sign_off(self, case: Case, sign: Sign) -> tuple[Facts, Account]:
        """Check a sign-off. Return all that an export needs, which outlasts the model's output, and what is signed."""
        return {}, self.account(case)

    def _require_seen(self, case: Case, sign: Sign, tab: str) -> None:
        """Refuse the sign-off of anything that the reviewer has neither seen nor done themselves."""
        again, events = "Look at it, and sign off again.", self.events(*case.subjects[1:])
        if self.reviewer.aided:
            stored = answer_key(self.source.answers().get(case.answer["case_id"], {}))
            if stored != answer_key(case.answer):
                raise bad_input("the answer that you saw", "a later prediction", "Start `mastos view` again.")
            if sign.answer not in ("", stored):
                raise bad_input("the answer that you saw", "a later prediction", again)
        if any(event.number > sign.revision and event.tab != tab for event in events):
            raise bad_input("the case as you saw it", "a later correction", again)
        if not set(sign.after) <= {event.id for event in events}:
            raise bad_input("the case as you left it", "that one of your last edits was refused", again)
        if any(event.number > sign.revision and event.kind == "include" for event in events):
            raise bad_input("cells that you have seen", "those of a region that was only just added", again)
        for picture in self.unopened(case)[:1]:
            raise bad_input("every image looked at", f"{picture.name} not opened", "Open it.")

    def unopened(self, case: Case) -> list[Picture]:
        """Return the images, of a case with several, that this reviewer could have had on the screen, and has not."""
        seen = {e.facts["picture"] for e in self.events(case.key) if e.kind == "opened" and e.by == self.reviewer}
        unseen = [picture for picture in case.pictures if picture.key not in seen and len(case.pictures) > 1]
        return [picture for picture in unseen if not self.why_unreadable(picture)]

    def why_unreadable(self, picture: Picture) -> str:
        """Return why an image cannot be shown, or an empty string if it can."""
        try:
            self.opened(picture)
        except InputError as error:
            return reason_of(error, Path(picture.row[picture.column]))
        except MachineError as error:
            return str(error)
        return ""

    @property
    def is_compromised(self) -> bool:
        """Whether this reviewer works unaided after they have seen the model's output."""
        return not self.reviewer.aided and self.reviewer.handle in first_sight(self.journal)

    def report(self, case: Case) -> Path:
        """Return the file of the case's last signed report."""
        with self.lock:
            self._keep_report(case)
        if not (signs := self.signs(case)) or not (path := report_path(self.source.reviews, signs[-1])).exists():
            raise bad_input("a signed report", "none", "Sign the case off.")
        return path

    def signs(self, case: Case) -> list[Event]:
        """Return the case's sign-offs that this reviewer sees, oldest first."""
        return [event for event in self.events(case.key) if event.kind == "sign"]

    def _keep_report(self, case: Case) -> None:
        """Write the report of a sign-off by release 0.1.0, which kept none, while the case is still as signed."""
        signs = self.signs(case)
        if not signs or report_path(self.source.reviews, signs[-1]).exists():
            return
        if signs[-1].facts["revision"] == self.revision(case):
            if signs[-1].facts["model"] != case.answer["model"]:
                # A later model's pictures have no place in it.
                case = replace(case, pictures=[replace(picture, stem=None) for picture in case.pictures])
            self._write_report(case, signs)

    def _write_report(self, case: Case, signs: list[Event]) -> None:
        exhibits = []
        for picture in case.pictures:
            notes = [self.note_on(picture)]
            if reason := self.why_unreadable(picture):
                notes.append(f"It could not be shown to the reviewer. {reason}")
            exhibits.append(Exhibit(picture.name, " ".join(notes).strip(), self.figures(case, picture)))
        write_report(self.source.reviews, case, signs, exhibits, self.measure)

    def rate(self, request: Request, answers: dict[str, bool]) -> None:
        """Record the answers about a tile, where the task has a blinded review."""
        raise bad_input("a task with a blinded review", self.source.task, "Load the page again.")

    def import_file(self, path: Path, case_id: str | None, overwrite: bool) -> str:
        """Take in corrections that were made in QuPath, where the task allows it, and say what came of them."""
        raise bad_input("counted cells", self.source.task, "Only they are corrected in QuPath.")

    def export(self, out: Path | None) -> list[str]:
        """Write what was signed off in the form that a study takes, and return lines that report it."""
        return export_corrections(self.source, self.journal, out, self.export_image)

    def export_image(self, sign: Event, key: str, events: list[Event], out: Path, name: str) -> Exported:
        """Write any file as `name` with a suffix in `out`, and return the image's columns and what was left out."""
        return Exported()

    def events(self, *subjects: str) -> list[Event]:
        """Return the events about these subjects that this reviewer sees, oldest first."""
        return [event for event in self.journal.find("subject", subjects) if event.reaches(self.reviewer)]

    def revision(self, case: Case) -> int:
        """Return the number of the case's last correction."""
        return max((event.number for event in self.events(*case.subjects[1:])), default=0)

    def note(self, subject: str, kind: str, tab: str = "", **facts: Any) -> None:
        """Add an event that no browser sent."""
        self.journal.add(uuid.uuid4().hex, self.reviewer, tab, subject, kind, facts)

    def pin(self, case: Case) -> None:
        """Before a case is changed or signed, keep its report and the output under review, which training deletes."""
        self._keep_report(case)
        for picture in case.pictures:
            if self.pinned and (found := self.model_file(picture, self.pinned[-1])) and found.parent != self.copies:
                write_json(self.copies / f"{picture.key}{ANSWER}", {"case": case.key, "answer": case.answer})
                for suffix in self.pinned:
                    if original := picture.output(suffix):
                        with atomic(self.copies / f"{picture.key}{suffix}") as temporary:
                            shutil.copyfile(original, temporary)

    def model_file(self, picture: Picture, suffix: str) -> Path | None:
        """Return the model's file about an image, its pinned copy if there is one, or None if the model failed."""
        found = copy if (copy := self.copies / f"{picture.key}{suffix}").exists() else picture.output(suffix)
        if picture.stem and not found:
            remedy = "Start `mastos view` again, after `dvc pull` if they were never fetched."
            raise bad_input("the results that this review opened", "that they have gone", remedy)
        return found


def open_viewer(folder: Path, reviewer: Reviewer = NOBODY) -> Viewer[Any]:
    """Return the task's viewer for the --out of `mastos predict`, or for a study's outputs/<name>."""
    source = open_source(folder)
    if not (viewer := find_task(source.task).viewer()):
        raise bad_input("the results of a task with a viewer", f"those of {source.task}", "Read its tables.", folder)
    return viewer(source, reviewer)
