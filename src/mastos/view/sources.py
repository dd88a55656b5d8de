"""What there is to review: the results of `mastos predict`, or those in a study's outputs."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from mastos.cohort.files import content_hashes, tissue_hashes
from mastos.cohort.tables import read_stored
from mastos.core.errors import MachineError, bad_input
from mastos.core.hashing import hash_value
from mastos.study.blind import require_not_blind
from mastos.study.held_out import held_out_of
from mastos.study.run_record import PICTURES, PREDICTIONS, RECORD, read_record, stamp
from mastos.study.study import Endpoint, endpoint_of_outputs, read_study
from mastos.study.workspace import COHORTS, find_root

# Stored reviews are found by keys that hold these columns in this order, so the list can never change.
_KEYED: tuple[str, ...] = ("mpp", "spacing_mm", "spacing_y_mm", "mask_segment")
_KEYED += ("box_x", "box_y", "box_width", "box_height", "seed_x", "seed_y")


@dataclass(frozen=True, eq=False)
class Picture:
    """One image of a case, with its row of the case table, in which `column` names the file."""

    row: dict[str, str]
    name: str
    stem: Path | None
    """The model's files about it are this path, with suffixes. None where the model failed."""
    column: str = "file"

    @cached_property
    def key(self) -> str:
        """A hash of what the model was given, not of its answer, so that corrections outlast the next training."""
        files = [self.row.get(f"{column}_sha256", "") for column in ("file", "region", "mask")]
        places = [float(self.row[column]) if self.row.get(column) else None for column in _KEYED]
        return hash_value([files, places, *filter(None, [self.row.get("region") and self.row.get("core")])])[:20]

    def output(self, suffix: str) -> Path | None:
        """Return the model's file with this suffix, if there is one."""
        return path if self.stem and (path := Path(f"{self.stem}{suffix}")).exists() else None


@dataclass(frozen=True)
class Case:
    """A row of the predictions table, as `answer`, with the images that it was made from."""

    answer: dict[str, str]
    pictures: list[Picture]
    cohort: str

    @cached_property
    def key(self) -> str:
        """The name of the case in the journal and in addresses."""
        return hash_value([self.answer["case_id"], sorted(picture.key for picture in self.pictures)])[:20]

    @property
    def subjects(self) -> list[str]:
        """What its events are about: the case itself, and each picture."""
        return [self.key, *(picture.key for picture in self.pictures)]

    @property
    def synthetic(self) -> bool:
        """Whether its images are synthetic, or the model was trained on such."""
        return self.answer["synthetic"] == "true"


@dataclass(frozen=True)
class Source:
    """A folder of results. `rows` has each cohort's manifest, and `settings` those that the model ran with."""

    task: str
    folder: Path
    reviews: Path
    rows: dict[str, pd.DataFrame]
    settings: dict[str, Any]
    study: Endpoint | None = None

    @property
    def name(self) -> str:
        """The endpoint of a study's results, or else their task."""
        return self.study.name if self.study else self.task

    def output(self, *parts: str) -> Path:
        """Return this path under a study's outputs, or the one folder in which `mastos predict` leaves it all."""
        return self.study.output(*parts) if self.study else self.folder / PICTURES

    def task_output(self, *parts: str) -> Path:
        """Return the same for a store that all endpoints of the task share."""
        return self.study.task_output(*parts) if self.study else self.folder / PICTURES

    def file_of(self, picture: Picture) -> Path:
        """Return the image's file if it is unchanged. Marks over another image would look right, and be wrong."""
        row, path = picture.row, Path(picture.row[picture.column])
        if picture.column == "file" and row.get("file_stamp") and row["file_stamp"] == stamp(row["file"]):
            return path
        memo = self.study.hash_memo if self.study else self.reviews / "hashes.json"
        found, expected = content_hashes([path], memo)[0], row.get(f"{picture.column}_sha256")
        if expected and not found:
            raise MachineError(f"{path} has gone. Restore it, or mount its archive.")
        if found != expected or not found:
            remedy = "Restore it, or predict again."
            raise bad_input("the image that was predicted on", "a changed one" if found else "none", remedy, path)
        return path

    def answers(self) -> dict[str, dict[str, str]]:
        """Return the rows of the predictions table as it is now, by case."""
        return {answer["case_id"]: answer for answer in read_stored(self.folder / PREDICTIONS).to_dict("records")}

    def cases(self, pictures: list[Picture], cohort: str) -> dict[str, Case]:
        """Return a cohort's pictures as cases, by key."""
        by_case: dict[str, dict[str, Picture]] = {}
        for picture in pictures:
            by_case.setdefault(picture.row["case_id"], {})[picture.key] = picture
        answers = self.answers()
        if set(by_case) - set(answers):
            raise bad_input("a prediction for every case", "older ones", "Run `dvc repro`, or predict again.")
        cases = [Case(answers[name], list(own.values()), cohort) for name, own in by_case.items()]
        return {case.key: case for case in cases}

    def destination(self, out: Path | None) -> tuple[Path, set[str]]:
        """Return the folder to export to, and the patients and tissue hashes that its study holds out."""
        root = (find_root(out) if out else None) or find_root(self.folder)
        endpoints = read_study(root).endpoints_of(self.task) if root else []
        if not (out := out or (endpoints[0].data if endpoints else None)):
            raise bad_input("a folder to export to", "none", "Give a study's data/<task>, or any other, with --out.")
        cohorts = [held_out_of(endpoint).rows for endpoint in endpoints]
        return out, {mark for rows in cohorts for mark in (*rows["patient_id"], *tissue_hashes(rows))} - {""}


def open_source(folder: Path) -> Source:
    """Return the results in the --out of `mastos predict`, or in a study's outputs/<name>."""
    folder = folder.resolve()
    if (folder / RECORD).is_file():
        record, rows = read_record(folder)
        return Source(record["task"], folder, folder / "reviews", {"new": rows}, record)
    if endpoint := endpoint_of_outputs(folder):
        require_not_blind(endpoint)
        manifests = {cohort: endpoint.read_manifest(cohort) for cohort in reversed(COHORTS)}
        reviews = endpoint.root / "reviews" / folder.name
        return Source(endpoint.task_name, folder, reviews, manifests, endpoint.params.model_dump(), endpoint)
    expected = "the --out of `mastos predict`, or a study's outputs/<name>"
    raise bad_input(expected, "neither", "Give such a folder.", folder)


def paired(rows: pd.DataFrame, listed: pd.DataFrame, store: Path) -> list[tuple[dict[str, str], dict[str, str]]]:
    """Return each manifest row with its row in a store's list of results, which must be of the same cases."""
    if listed["case_id"].tolist() != rows["case_id"].tolist():
        raise bad_input("results of today's cases", "older ones", "Run `dvc repro`, or predict again.", store)
    return list(zip(rows.to_dict("records"), listed.to_dict("records"), strict=True))
