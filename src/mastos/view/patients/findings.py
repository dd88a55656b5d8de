"""What each source says of a patient: a model, a reviewer, or the laboratory."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from mastos.cohort.feature_table import feature_columns
from mastos.cohort.labels import receptor_rows, subtype
from mastos.cohort.markers import Status, her2_ihc
from mastos.cohort.receptors import SOURCES
from mastos.cohort.scores import ERRORS_FROM_A_CUTOFF, SAMPLED, SAMPLING_ERROR
from mastos.cohort.tables import read_table
from mastos.core.errors import bad_input, raise_all
from mastos.report.scores import number_in, score_in
from mastos.study.store import OK
from mastos.study.task import find_task
from mastos.view import journal
from mastos.view.accounts import Account, account_of, signed_account
from mastos.view.journal import Event, Journal
from mastos.view.patients import sides
from mastos.view.reports import report_path
from mastos.view.signatures import sign_offs, still_stands, stream_of
from mastos.view.sources import Case, Picture, Source, open_source

_OWN = "This is the model's own result."


@dataclass(frozen=True)
class Finding:
    """One result of one case, as it was signed off or else as the model gave it. `answer` is the model's row."""

    answer: dict[str, str]
    side: str
    marker: str
    """The column of a receptor table that its score stands for, if any."""
    source: str
    account: Account
    score: float | None = None
    sign: Event | None = None
    review: str = ""
    """Who signed it and when, or why nobody has."""
    report: Path | None = None

    @property
    def name(self) -> str:
        """What a sentence calls it."""
        if self.sign and self.score is not None:
            return f"the score that {self.sign.by.name} signed"
        return f"the model on {self.source}"

    def score_at(self, cut: float) -> str:
        """Return its score as the page shows it, or with both decimals if that lies across a cut-off of one's own."""
        shown, score = self.account.headline, self.score or 0
        return shown if (float(shown.removesuffix("%")) >= cut) == (score >= cut) else f"{score:.2f}%"

    def doubt_at(self, cut: float) -> str:
        """Return why its score cannot say on which side of a cut-off a tumour lies, or an empty string."""
        score, scores = self.score or 0, self.sign.facts["after"] if self.sign else self.answer
        if self.sign and _is_of_another_sample(self.sign, self.answer):
            today = number_in(self.answer, "score")
            if today is None or (today >= cut) != (score >= cut):
                return "was signed on a sample, which today's count does not bear out"
        if abs(score - cut) < ERRORS_FROM_A_CUTOFF * (number_in(scores, SAMPLING_ERROR) or 0):
            return f"is from a sample, and too near {cut:g}% for that. Count the slide in full"
        if self.sign:
            return ""
        if self.review:
            return "is under review, and not signed"
        if self.answer["status"] != OK or self.answer.get("flags"):
            return "is flagged, and not signed"
        if self.answer.get("counted") == "all nuclei":
            return "is of all nuclei, stroma too, and is not signed"
        low, high = (number_in(self.answer, f"error_{end}") for end in ("low", "high"))
        spans = low is not None and high is not None and low <= cut <= high
        return f"is not signed, and its validated error spans {cut:g}%" if spans else ""


@dataclass(frozen=True)
class Receptors:
    """One row of the laboratory's results, with each stain as it was written in `cells`."""

    patient_id: str
    site: str
    side: str
    statuses: dict[str, Status]
    ki67: str
    cells: dict[str, str]
    synthetic: bool

    def subtype(self, ki67: Status) -> tuple[str, str]:
        """Return the surrogate subtype and "", or "" and why there is none."""
        return subtype(self.statuses["ER"], self.statuses["PR"], self.statuses["HER2"], ki67)


def read_findings(folder: Path) -> Iterator[Finding]:
    """Yield the result of each case in a folder, and after it each score that a reviewer signed unaided."""
    source = open_source(folder)
    task, cases, by_subject = find_task(source.task), dict[str, Case](), defaultdict(list)
    columns, void = {}, set()
    for cohort, rows in source.rows.items():
        rows = rows.drop(columns=feature_columns(rows))
        cases |= source.cases([Picture(row, "", None) for row in rows.to_dict("records")], cohort)
        columns[cohort] = sides.side_columns(rows)
    if (source.reviews / journal.FILE).exists():
        reviews = Journal(source.reviews)
        void = {sign.id for sign in sign_offs(reviews)[1]}
        for event in reviews.find("subject", [key for own in cases.values() for key in own.subjects]):
            by_subject[event.subject].append(event)
    for case in cases.values():
        answer, own = case.answer, [picture.row for picture in case.pictures]
        cells = [*(row[column] for row in own for column in columns[case.cohort]), *map(task.side_of, own)]
        side = sides.side_of(cells, answer["case_id"], answer["patient_id"])
        unsigned = Finding(answer, side, task.marker, task.source, account_of(answer), number_in(answer, "score"))
        for finding in _reviewed(unsigned, source, case, [event for key in case.subjects for event in by_subject[key]]):
            # An unaided score by someone who had seen the model's is shown with its warning, and decides nothing.
            yield replace(finding, score=None) if finding.sign and finding.sign.id in void else finding


def _reviewed(unsigned: Finding, source: Source, case: Case, events: list[Event]) -> Iterator[Finding]:
    def signed(sign: Event) -> Finding:
        how = "with" if sign.by.aided else "without"
        review = f"by {sign.by.name} on {sign.time[:10]}, {how} the model in view"
        account = signed_account(sign.facts, case.answer)
        now = score_in(case.answer) or case.answer.get("predicted") or "no answer"
        if sign.by.aided and sign.facts["model"] != case.answer["model"]:
            account = account.adding({}, f"It was signed on an earlier model's output. Today's model gives {now}.")
        elif _is_of_another_sample(sign, case.answer):
            account = account.adding({}, f"It was signed on an earlier sample. Today's count gives {now}.")
        report = path if (path := report_path(source.reviews, sign)).exists() else None
        score = sign.facts.get("after", {}).get("score")
        return replace(unsigned, account=account, score=score, sign=sign, review=review, report=report)

    def stands(sign: Event) -> bool:
        return still_stands(sign, case, [event for event in events if event.reaches(sign.by)])

    last = {stream_of(event): event for event in events if event.kind == "sign"}
    if (assisted := last.pop("", None)) and stands(assisted):
        yield signed(assisted)
    elif assisted:
        result = signed_account(assisted.facts, case.answer).headline or "giving no result"
        yield replace(unsigned, review=f"It has changed since {assisted.by.name} signed it as {result}. {_OWN}")
    elif any(event.by.aided and event.subject != case.key for event in events):
        yield replace(unsigned, review=f"A review has begun. {_OWN}")
    else:
        yield unsigned
    yield from (signed(sign) for sign in last.values() if "after" in sign.facts and stands(sign))


def _is_of_another_sample(sign: Event, answer: dict[str, str]) -> bool:
    """Return whether a score was signed on a sample of a slide that has since been counted again, to another extent."""
    return number_in(sign.facts.get("after", {}), SAMPLED) not in (None, number_in(answer, SAMPLED))


def read_laboratory(path: Path, site: str) -> list[Receptors]:
    """Return the rows of a table of receptor results. Those that name no site are of `site`."""
    table = read_table(path, ("patient_id", "er", "pr", "her2"))
    columns = sides.side_columns(table.frame)
    for column in columns:
        odd = table.frame[column][~table.frame[column].map(sides.side_named).isin(["", sides.LEFT, sides.RIGHT])]
        raise_all(table.problems(odd, column, "left or right", "Give each breast a row of its own."))
    for column in filter(SOURCES.fullmatch, table.frame if "site" not in table.frame else []):
        if table.frame[column].nunique() > 1 and column != "sheet":
            found = f"none, but several values of `{table.headers[column]}`"
            raise bad_input("a column `site`", found, "Give each patient's site as the results name it.", path)
    sites = table.text("site").map(sides.stated).replace("", site)
    remedy = "An ID alone does not tell one site's patient from another's. Fill it in, or give --site."
    raise_all(table.problems(sites[sites == ""], "site", "each patient's site", remedy))
    parsed = receptor_rows(replace(table, frame=table.frame.drop(columns=columns)), uses_ki67=True)
    stains, rows = {"ER": "er", "PR": "pr", "HER2": "her2"}, []
    for number, row in parsed.to_dict("index").items():
        stated = table.frame.loc[number].to_dict()
        statuses, cells = ({name: own[column] for name, column in stains.items()} for own in (row, stated))
        if statuses["HER2"].positive not in (None, her2_ihc(cells["HER2"]).positive):
            cells["HER2"] = f"by ISH; IHC {cells['HER2'] or 'not given'}"
        side = sides.side_of([stated[column] for column in columns], stated.get("case_id", ""), row["patient_id"])
        rows.append(Receptors(row["patient_id"], sites[number], side, statuses, row["ki67"], cells, row["synthetic"]))
    return rows
