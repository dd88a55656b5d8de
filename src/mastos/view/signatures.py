"""Which sign-offs count, and how long a case takes a pathologist alone, with the model, and the model alone."""

import math
from pathlib import Path

import pandas as pd

from mastos.cohort.tables import write_table
from mastos.report.text import terminal_table
from mastos.view.journal import Event, Journal
from mastos.view.reports import report_path
from mastos.view.sources import Case


def first_sight(journal: Journal) -> dict[str, int]:
    """Return, by reviewer's handle, the number of the event with which they first saw the model's output."""
    return {event.by.handle: event.number for event in reversed(journal.find("kind", ["saw"]))}


def sign_offs(journal: Journal) -> tuple[list[Event], list[Event]]:
    """Return the sign-offs that count, and the unaided ones whose reviewer had already seen the model's output."""
    saw, signs = first_sight(journal), journal.find("kind", ["sign"])
    void = {s.number: s for s in signs if not s.by.aided and s.number > saw.get(s.by.handle, math.inf)}
    return [sign for sign in signs if sign.number not in void], list(void.values())


def still_stands(sign: Event, case: Case, events: list[Event]) -> bool:
    """Return whether none of a case's `events` has changed it since a sign-off, and the model makes the same call."""
    is_changed = any(event.subject != case.key and event.number > sign.facts["revision"] for event in events)
    return not is_changed and sign.facts.get("predicted") in (None, case.answer.get("predicted"))


def stream_of(sign: Event) -> str:
    """Return whose copy was signed off. A later sign-off replaces an earlier one of the same copy."""
    return "" if sign.by.aided else sign.by.handle


def write_summary(reviews: Path) -> str:
    """List each case's last sign-offs in signed.csv, and return a table of the time that each way of scoring took."""
    signed = pd.DataFrame(
        {"case_id": sign.facts["case_id"], "reviewer": sign.by.name, "mode": "assisted" if sign.by.aided else "unaided"}
        | {"signed": sign.time, "seconds": sign.facts["seconds"] or None}
        | {"model_seconds": sign.facts.get("model_seconds")}
        | {f"score_{when}": sign.facts.get(when, {}).get("score") for when in ("before", "after")}
        | {"scored_by": sign.facts.get("after", {}).get("scored_by"), "comment": sign.facts["comment"]}
        | {"report": path.relative_to(reviews).as_posix() if (path := report_path(reviews, sign)).exists() else ""}
        for sign in {(sign.subject, stream_of(sign)): sign for sign in sign_offs(Journal(reviews))[0]}.values()
    )
    if signed.empty:
        return "No case has been signed off yet."
    write_table(reviews / "signed.csv", signed)
    seconds = signed.astype({"seconds": float}).pivot_table("seconds", "case_id", "mode", "mean")
    seconds = seconds.reindex(index=signed["case_id"].unique(), columns=["unaided", "assisted"])
    seconds["model alone"] = signed["model_seconds"].astype(float).groupby(signed["case_id"]).max()

    def summary(values: pd.Series) -> list[str]:
        quartiles = "{:.2f} ({:.2f} to {:.2f})".format(*(values / 60).quantile([0.5, 0.25, 0.75]))
        return [str(values.count()), quartiles if values.count() else "–"]

    paired, minutes = seconds.dropna(subset=["unaided", "assisted"]), "median minutes (quartiles)"
    rows = [[way, *summary(seconds[way]), *summary(paired[way])] for way in seconds]
    table = terminal_table(("", "cases", minutes, "done both ways", minutes), rows)
    return f"{table}\nEach case's scores and time: {reviews / 'signed.csv'}"
