"""All that reviewers did, as events that are only ever added. Each is on disk before it is acknowledged."""

import datetime
import json
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import shapely
from shapely.geometry.base import BaseGeometry

from mastos.cohort.names import bare
from mastos.core.errors import MachineError, bad_input
from mastos.core.unversioned import private_folder

FORMAT_VERSION = 2
"""Version 2 has the table of version 1, with kinds of event that an earlier Mastos would pass over."""
FILE = "journal.sqlite"
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS events (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE NOT NULL, time TEXT NOT NULL, reviewer TEXT NOT NULL,
    aided INTEGER NOT NULL, tab TEXT NOT NULL, subject TEXT NOT NULL, kind TEXT NOT NULL, facts TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS by_subject ON events (subject);
CREATE INDEX IF NOT EXISTS by_kind ON events (kind);
CREATE TABLE IF NOT EXISTS identity AS SELECT lower(hex(randomblob(8))) AS id;
PRAGMA user_version = {FORMAT_VERSION};
"""


@dataclass(frozen=True)
class Reviewer:
    """Who is reviewing. They are `aided` if the model's output is in view."""

    name: str = field(compare=False)
    aided: bool
    handle: str = field(init=False)
    """The name without case or punctuation, so that Dr Z and dr. z are one reader."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "handle", re.sub(r"[\W_]+", "_", self.name.casefold()).strip("_"))


@dataclass(frozen=True)
class Event:
    """One entry of the journal. Its `subject` is the key of a picture or a case, or a tile's code."""

    number: int
    id: str
    time: str
    by: Reviewer
    tab: str
    subject: str
    kind: str
    facts: dict[str, Any]

    @cached_property
    def area(self) -> BaseGeometry:
        """The area that was drawn."""
        return shapely.from_wkt(self.facts["area"])

    def reaches(self, reviewer: Reviewer) -> bool:
        """Return whether a reviewer sees this. Aided reviewers share one copy, and each unaided one works alone."""
        return self.by.aided if reviewer.aided else self.by == reviewer


def standing(events: list[Event]) -> list[Event]:
    """Return the events that were not undone, without the undos."""
    undone = {event.facts["target"] for event in events if event.kind == "undo"}
    return [event for event in events if event.kind != "undo" and event.id not in undone]


def now() -> str:
    """Return the time as the journal holds it."""
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


class Journal:
    """The events of one folder of reviews, which several servers may use at once."""

    def __init__(self, folder: Path) -> None:
        self.path = private_folder(folder) / FILE
        with self._connected() as database:
            if (version := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
                expected = f"reviews of format {FORMAT_VERSION}"
                raise bad_input(expected, f"format {version}", "Upgrade Mastos.", self.path)
            if not version:
                database.executescript(_SCHEMA)
            self.id: str = database.execute("SELECT id FROM identity").fetchone()[0]

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=30)) as database, database:
                yield database
        except sqlite3.DatabaseError as error:
            raise MachineError(f"{self.path} cannot be used ({error}). Check the disk, and try again.") from error

    def add(
        self, id_: str, by: Reviewer, tab: str, subject: str, kind: str, facts: dict[str, Any], time: str = ""
    ) -> None:
        """Store an event. One that is sent twice is kept once."""
        with self._connected() as database:
            values = (id_, time or now(), by.name, by.aided, tab, subject, kind, json.dumps(facts, allow_nan=False))
            database.execute("INSERT OR IGNORE INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", values)
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def known_as(self, reviewer: Reviewer) -> Reviewer:
        """Return a reviewer under the spelling that they first used here, so that they find their own work."""
        with self._connected() as database:
            names = database.execute("SELECT reviewer FROM events GROUP BY reviewer ORDER BY min(number)").fetchall()
        known = [Reviewer(name, reviewer.aided) for (name,) in names if bare(name) == bare(reviewer.name)]
        return next((own for own in known if own == reviewer), known[0] if known else reviewer)

    def find(self, column: str, values: Sequence[str]) -> list[Event]:
        """Return the events whose `id`, `subject` or `kind` is among `values`, oldest first."""
        query = f"SELECT * FROM events WHERE {column} IN (SELECT value FROM json_each(?)) ORDER BY number"
        with self._connected() as database:
            found = database.execute(query, [json.dumps(values)]).fetchall()
        return [
            Event(number, id_, time, Reviewer(name, bool(aided)), tab, subject, kind, json.loads(facts))
            for number, id_, time, name, aided, tab, subject, kind, facts in found
        ]
