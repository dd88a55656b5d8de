"""From signed-off reviews to the table of corrections that a study takes."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from mastos.cohort.files import tissue_hash
from mastos.cohort.tables import ID_COLUMNS, read_stored, write_table
from mastos.core.unversioned import keep_folder_out_of_git
from mastos.report.pages import file_name
from mastos.report.wording import listed
from mastos.study.corrections import FILES, FOLDER, TABLE, lesion_of
from mastos.view.journal import Event, Journal
from mastos.view.signatures import sign_offs, stream_of
from mastos.view.sources import Source

_ABOUT = (*ID_COLUMNS, "file", "file_sha256", "core", "mpp", "spacing_mm", "spacing_y_mm", "synthetic")


@dataclass(frozen=True)
class Exported:
    """An image's columns in the table of corrections, and why it or a part of its review is left out."""

    columns: dict[str, str] = field(default_factory=dict)
    left_out: str = ""


ExportImage = Callable[[Event, str, list[Event], Path, str], Exported]


def export_corrections(source: Source, journal: Journal, out: Path | None, export_image: ExportImage) -> list[str]:
    """Export each signed-off image that may train or judge a model, and return lines that report it."""
    (out, held_out), (signs, void) = source.destination(out), sign_offs(journal)
    keep_folder_out_of_git(out, (TABLE, FOLDER))
    left_out: defaultdict[str, list[str]] = defaultdict(list)
    for sign in {(sign.subject, stream_of(sign)): sign for sign in void}.values():
        left_out["reviewed unaided, but the reviewer had seen the model's output"].append(sign.facts["case_id"])
    rows: dict[tuple[str, ...], dict[str, str]] = {}
    reviewed = {_name(key, row): row for sign in signs for key, row in sign.facts["rows"].items()}
    last = {(key, row["case_id"], stream_of(s)): s for s in signs for key, row in s.facts["rows"].items()}
    # The oldest sign-off goes first, so that to accept a corrected image keeps that correction.
    for (key, case_id, _), sign in sorted(last.items(), key=lambda entry: entry[1].number):
        row = sign.facts["rows"][key]
        of_the_case = [event for event in journal.find("subject", list(sign.facts["rows"])) if event.reaches(sign.by)]
        known_by = {name for own in sign.facts["rows"].values() for name in (tissue_hash(own), own["patient_id"])}
        if sign.by.aided and (known_by & held_out or (sign.facts["cohort"] == "external" and not held_out)):
            made = Exported(left_out="held out, and so never training data")
        elif any(event.number > sign.facts["revision"] for event in of_the_case):
            made = Exported(left_out="changed since it was signed off")
        else:
            events = [event for event in of_the_case if event.subject == key]
            made = export_image(sign, key, events, out, f"{FOLDER}/{_name(key, row)}.{journal.id[:4]}")
        if made.left_out:
            left_out[made.left_out].append(case_id)
        if made.columns:
            lesion = lesion_of(_uncorrected(row, reviewed))
            about = {column: row[column] for column in _ABOUT if row.get(column)} | {"lesion": lesion}
            entry = rows.setdefault((case_id, tissue_hash(row), lesion), about)
            if any(entry.get(column) and column in made.columns for column in FILES):
                left_out["an earlier review of an image that a later one replaces"].append(case_id)
            entry.update(made.columns, signed=sign.time)
    table = _write_table(out / TABLE, list(rows.values()), journal.id)
    _remove_unused(out, table, {name + review for name in reviewed for review in ("", f".{journal.id[:4]}")})
    written = f"{out / TABLE}: {len(rows)} images." if rows else "There is nothing to export."
    return [
        written,
        *(f"{len(own):6}  left out: {why} ({listed(dict.fromkeys(own))})" for why, own in left_out.items()),
    ]


def _name(key: str, row: dict[str, str]) -> str:
    """Return how the files of a reviewed image begin."""
    return f"{file_name(row['case_id'])}-{key[:8]}"


def _uncorrected(row: dict[str, str], reviewed: dict[str, dict[str, str]]) -> dict[str, str]:
    """Return a row as its case table has it, where its mask came from an earlier round of this review."""
    earlier = dict(reviewed)
    while before := earlier.pop(Path(row.get("mask", "")).name.partition(".")[0], None):
        row = before
    return row


def _write_table(path: Path, rows: list[dict[str, str]], review: str) -> list[dict[str, str]]:
    """Replace this review's rows in the table, keep those of other reviews, and return them all."""
    earlier = read_stored(path).to_dict("records") if path.exists() else []
    if rows := [row for row in earlier if row.get("review") != review] + [row | {"review": review} for row in rows]:
        write_table(path, pd.DataFrame(rows).fillna(""))
    else:
        path.unlink(missing_ok=True)
    return rows


def _remove_unused(out: Path, table: list[dict[str, str]], own_stems: set[str]) -> None:
    """Remove this review's files that no row names any longer, such as those of a case that was reopened."""
    named = {out / row[column] for row in table for column in FILES if row.get(column)}
    for path in (out / FOLDER).glob("*"):
        if path.stem in own_stems and path.suffix in FILES.values() and path not in named:
            path.unlink()
