"""The case store: each image's result, made once and kept under a key of its content and settings."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import pandas as pd
from pydantic import TypeAdapter

from mastos.cohort.feature_table import PREFIX, feature_columns
from mastos.cohort.files import content_hashes
from mastos.cohort.split import fold_groups
from mastos.cohort.tables import read_stored, write_table
from mastos.core.errors import InputError, MachineError, bad_input
from mastos.core.files import read_json, remove, write_json
from mastos.core.formats import parts_of
from mastos.core.hashing import hash_value
from mastos.core.workers import Work, run_each
from mastos.report.pages import file_name
from mastos.study.code import code_of, name_of, versions_of
from mastos.study.spare import borrow, copy_results
from mastos.study.spare import key_of as key_of
from mastos.study.workspace import find_root

OK, PARTIAL, FAILED, WITHHELD = "ok", "partial", "failed", "withheld"
UNANSWERED = (FAILED, WITHHELD)
PAGE = "index.html"

Row = dict[str, Any]
"""One row of a manifest: an image, its case, and the hashes of its files. Numbers may be text."""
Result = TypeVar("Result")

_LISTED = ["case_id", "image", "key", "status", "reason"]


@dataclass(frozen=True)
class Entry:
    """One row with what the store has of it: either the facts that `extract` returned, or the reason for none."""

    row: Row
    stem: Path
    facts: dict[str, Any] = field(default_factory=dict)
    reason: str = ""
    is_withheld: bool = False
    """Whether the image was read, and what was found in it is the reason."""

    @property
    def status(self) -> str:
        """Whether the image is usable, failed or withheld."""
        return WITHHELD if self.is_withheld else FAILED if self.reason else OK

    @property
    def key(self) -> str:
        """The name that all of its files start with."""
        return self.stem.name

    def file(self, suffix: str) -> Path:
        """Return the path of one of its files."""
        return self.stem.with_name(self.key + suffix)


class Extractor(ABC, Generic[Result]):
    """What a task makes of one image, before any model sees it. It is sent to worker processes.

    Only `extract` and `read` must be written. The attributes of an instance are its settings: plain values or
    pydantic models.
    """

    columns: ClassVar[tuple[str, ...]] = ("file",)
    """The columns of a row that `extract` reads. The first names the image."""
    libraries: ClassVar[tuple[str, ...]] = ()
    """The distributions whose versions are recorded with each result. By default they are found in the code."""
    label: ClassVar[str] = "images"
    work: ClassVar[Work] = "plain"
    listing: ClassVar[str] = "listing.csv"

    @abstractmethod
    def extract(self, row: Row, stem: Path) -> dict[str, Any]:
        """Return the row's result as JSON can hold it, and write anything larger to files named `stem` plus a suffix.

        Raise an `InputError` to fail this image alone. Numbers under `features` are compared between sites.
        """

    @abstractmethod
    def read(self, entry: Entry) -> Result:
        """Return a stored result in the form that a model takes."""

    def key(self, row: Row) -> str:
        """Return a name that changes with all that decides the row's result: its inputs, the settings and the code."""
        inputs = [str(row.get(f"{column}_sha256", row.get(column, ""))) for column in self.columns]
        return hash_value(
            [inputs, TypeAdapter(dict).dump_python(vars(self), mode="json"), _code_of(type(self)).sha256]
        )[:24]

    def name(self, row: Row) -> str:
        """Return the name of the row's files in a folder that people browse."""
        return f"{file_name(row['case_id'])}-{self.key(row)[:8]}"

    def title(self, row: Row) -> str:
        """Return what a page calls the row's image."""
        return Path(row.get("file", "")).name

    def among_others(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the rows with any columns that say what follows for each from the others, such as its case's."""
        return rows

    def is_stored(self, row: Row, stem: Path) -> bool:
        """Return whether the row's result is whole."""
        return Entry(row, stem).file(".json").exists()

    def why_withheld(self, entry: Entry) -> str:
        """Return why no model may learn from this stored result or answer from it, or an empty string."""
        return ""

    def ready(self, rows: pd.DataFrame) -> list[str] | None:
        """If the rows hold their features already, return for each why it is of no use, or an empty string."""
        return None

    def batches(self, waiting: list[Entry]) -> tuple[list[list[Entry]], int]:
        """Return the waiting rows in batches for `for_batch`, and how many batches are worth a process."""

        def size(entry: Entry) -> int:
            return sum(part.stat().st_size for part in parts_of(Path(entry.row[self.columns[0]])))

        # The largest go first, so that no worker is left alone with one at the end.
        return [[entry] for entry in sorted(waiting, key=size, reverse=True)], 1

    def for_batch(self) -> Self:
        """Return the extractor for one batch, which may keep what the batch's rows share."""
        return self

    def describe(self, entry: Entry) -> list[dict[str, Any]]:
        """Return the further cells of the entry's line in the features table. An entry may have several lines."""
        return [{PREFIX + name: value for name, value in entry.facts.get("features", {}).items()}]

    def table(self, rows: pd.DataFrame, entries: list[Entry]) -> pd.DataFrame:
        """Return the features table: each entry's case, image, key, status and reason, and what `describe` adds."""
        lines = []
        for entry in entries:
            about = entry.row["case_id"], self.title(entry.row), entry.key, entry.status, entry.reason
            lines += [dict(zip(_LISTED, about, strict=True)) | cells for cells in self.describe(entry)]
        return pd.DataFrame(lines) if lines else pd.DataFrame(columns=_LISTED, dtype=str)

    def write_page(self, folder: Path, listed: pd.DataFrame, synthetic: bool) -> None:
        """Write index.html into the store, for checking the results by eye. By default there is none."""


_code_of = cache(lambda extractor: code_of([name_of(extractor)]))


@dataclass(frozen=True)
class Inputs(Generic[Result]):
    """Rows with their stored results: what a model is fitted on, and what it predicts from."""

    rows: pd.DataFrame
    entries: list[Entry]
    extractor: Extractor[Result]
    new: int = 0
    """How many results had to be made."""

    @cached_property
    def by_case(self) -> dict[str, list[Entry]]:
        """The usable entries of each case that has any. An image that a case lists twice counts once."""
        cases: dict[str, dict[str, Entry]] = {}
        for entry in self.entries:
            if not entry.reason:
                cases.setdefault(entry.row["case_id"], {}).setdefault(entry.key, entry)
        return {case: list(entries.values()) for case, entries in cases.items()}

    @cached_property
    def cases(self) -> pd.DataFrame:
        """The first row of each case in `by_case`. Its `group` is what no two folds may share."""
        first = self.rows.assign(group=fold_groups(self.rows)).drop_duplicates("case_id")
        return first.set_index("case_id", drop=False).rename_axis(None).loc[list(self.by_case)]

    @cached_property
    def table(self) -> pd.DataFrame:
        """The features table."""
        return self.extractor.table(self.rows, self.entries)

    @property
    def synthetic(self) -> bool:
        """Whether any row is marked as synthetic."""
        return "synthetic" in self.rows and bool((self.rows["synthetic"] == "true").any())

    @property
    def versions(self) -> dict[str, list[str]]:
        """Every version of each library that made these results. Some may say only that theirs are unrecorded."""
        found: dict[str, set[str]] = {}
        for facts in (entry.facts for entry in self.entries if entry.facts):
            for library, version in (facts.get("versions") or {"libraries": "unrecorded"}).items():
                found.setdefault(library, set()).add(version)
        return {library: sorted(versions) for library, versions in sorted(found.items())}

    def results(self, case: str) -> list[Result]:
        """Return the results of a case's usable images."""
        return [self.extractor.read(entry) for entry in self.by_case[case]]

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """Return these inputs as one. Their extractors must read alike."""
        rows = pd.concat([part.rows for part in parts], ignore_index=True).fillna("")
        entries = [entry for part in parts for entry in part.entries]
        return cls(rows, entries, parts[0].extractor, sum(part.new for part in parts))


@dataclass(frozen=True)
class CaseStore(Generic[Result]):
    """A folder of results. A failure is listed but not kept, so that a failed image is tried again by the next run."""

    folder: Path
    extractor: Extractor[Result]
    memo: Path | None = None
    named: bool = False
    """Whether files go by the extractor's `name`, and not by the bare key."""

    def fill(self, rows: pd.DataFrame) -> Inputs[Result]:
        """Return the rows with their results, and make those that the store lacks."""
        self.folder.mkdir(parents=True, exist_ok=True)
        entries, extractor = self._entries(rows), self.extractor
        if (root := find_root(self.folder)) and self.folder.is_relative_to(root / "outputs"):
            borrow(root, self.folder, {entry.key for entry in entries})
        waiting = list({entry.key: entry for entry in self._missing(rows, entries)}.values())
        # A stored result may only lack one of its files.
        new = {entry.key for entry in waiting if not entry.file(".json").exists()}
        reasons: dict[str, str] = {}
        if waiting:
            batches, per_worker = extractor.batches(waiting)
            for own in run_each(self._extract, batches, extractor.label, extractor.work, per_worker):
                reasons |= own
        return replace(self._read(rows, entries, reasons), new=len(new - set(reasons)))

    def open(self, rows: pd.DataFrame) -> Inputs[Result] | None:
        """Return the rows with their results, if the store has or has listed each of them. It makes nothing."""
        reasons, entries = {}, self._entries(rows)
        if (path := self.folder / self.extractor.listing).exists():
            reasons = {line.key: line.reason for line in read_stored(path).itertuples() if line.reason}
        missing = {entry.key for entry in self._missing(rows, entries)}
        return self._read(rows, entries, {key: reasons[key] for key in missing}) if missing <= set(reasons) else None

    def finish(self, inputs: Inputs[Result]) -> list[str]:
        """Write the list of these inputs and their page. Return the names that the store must keep for them."""
        listed = inputs.table.drop(columns=feature_columns(inputs.table))
        listed = listed[listed["variant"] == 0] if "variant" in listed else listed
        write_table(self.folder / self.extractor.listing, listed)
        self.extractor.write_page(self.folder, listed, inputs.synthetic)
        return [PAGE, self.extractor.listing, *(entry.key for entry in inputs.entries)]

    def keys(self, rows: pd.DataFrame) -> set[str]:
        """Return the keys of these rows."""
        return {entry.key for entry in self._entries(rows)}

    def _entries(self, rows: pd.DataFrame) -> list[Entry]:
        name = self.extractor.name if self.named else self.extractor.key
        own = self.extractor.among_others(rows.drop(columns=feature_columns(rows)))
        return [Entry(row, self.folder / name(row)) for row in own.to_dict("records")]

    def _missing(self, rows: pd.DataFrame, entries: list[Entry]) -> Iterator[Entry]:
        if self.extractor.ready(rows[:0]) is None:
            yield from (entry for entry in entries if not self.extractor.is_stored(entry.row, entry.stem))

    def _read(self, rows: pd.DataFrame, entries: list[Entry], reasons: dict[str, str]) -> Inputs[Result]:
        def filled(entry: Entry) -> Entry:
            if entry.key in reasons:
                return replace(entry, reason=reasons[entry.key])
            entry = replace(entry, facts=read_json(entry.file(".json")))
            reason = self.extractor.why_withheld(entry)
            return replace(entry, reason=reason, is_withheld=bool(reason))

        if (ready := self.extractor.ready(rows)) is not None:
            return Inputs(rows, [replace(e, reason=why) for e, why in zip(entries, ready, strict=True)], self.extractor)
        return Inputs(rows, list(map(filled, entries)), self.extractor)

    def _extract(self, batch: list[Entry]) -> dict[str, str]:
        extractor, reasons = self.extractor.for_batch(), {}
        versions = versions_of(("mastos", *(extractor.libraries or _code_of(type(extractor)).libraries)))
        files = {(column, entry.row.get(column)): entry.row for entry in batch for column in extractor.columns}
        for (column, _), row in files.items():
            require_unchanged(row, [column], self.memo)
        for entry in batch:
            image = Path(entry.row[extractor.columns[0]])
            try:
                facts = {"versions": versions} | extractor.extract(entry.row, entry.stem)
            except InputError as error:
                reasons[entry.key] = reason_of(error, image)
            except FileNotFoundError:
                if image.exists():
                    raise
                reasons[entry.key] = reason_of(bad_input("a file", "nothing there", "Check the path."), image)
            else:
                # This is written last, because it marks the result as whole.
                write_json(entry.file(".json"), facts)
        return reasons


def require_unchanged(row: Row, columns: Iterable[str], memo: Path | None = None) -> None:
    """Stop if a listed file has changed or gone, as when an archive is not mounted. That is no fault of the case."""
    for column in columns:
        if (expected := row.get(f"{column}_sha256")) and content_hashes([Path(row[column])], memo) != [expected]:
            remedy = "Restore it if need be, and run again."
            raise MachineError(f"{row[column]} has changed or gone since it was listed. {remedy}")


def reason_of(error: InputError, file: Path) -> str:
    """Return the error as a case's reason, without folders, which differ between machines."""
    return " ".join(str(replace(problem, file=Path(problem.file or file).name)) for problem in error.problems)


def prune(folder: Path, names: Iterable[str]) -> None:
    """Keep only the files that share a key with `names`. Others are of cases that have left, or of a killed run."""
    keys = {key_of(name) for name in names if name}
    for path in folder.iterdir():
        if key_of(path.name) not in keys:
            remove(path)


def follow_moved_cases(own: Path, own_keys: set[str], other: Path, other_keys: set[str], waiting: Path) -> None:
    """Let a site that becomes held out, or stops being, take its results along, whichever store is filled first.

    What leaves `own` is put in `waiting`, until the other cohort's stage takes it from there.
    """
    copy_results(waiting, own_keys, own)
    copy_results(other, own_keys, own)
    copy_results(own, other_keys - own_keys, waiting)
    if waiting.exists():
        prune(waiting, other_keys - own_keys)
