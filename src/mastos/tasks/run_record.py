"""What `mastos predict` notes beside its results, so that `mastos view` finds the images again."""

from pathlib import Path
from typing import Any

import pandas as pd

from mastos.bundle.bundle import Bundle
from mastos.cohort.tables import read_stored, write_table
from mastos.runtime.errors import bad_input
from mastos.runtime.files import read_json, write_json

FORMAT_VERSION = 1
RECORD, _ROWS = "run.json", "inputs.csv"


def stamp(file: str) -> str:
    """It spares reading a whole slide to know that it is the same."""
    path = Path(file)
    return f"{path.stat().st_size} bytes at {path.stat().st_mtime_ns}" if path.is_file() else ""


def write_record(folder: Path, bundle: Bundle, rows: pd.DataFrame) -> None:
    write_table(
        folder / _ROWS, rows.assign(file_stamp=rows["file"].map(stamp)) if "file" in rows else rows[["case_id"]]
    )
    record = {"format_version": FORMAT_VERSION, "task": bundle.card.task, "score": bundle.card.params.get("score")}
    write_json(folder / RECORD, record)


def read_record(folder: Path) -> tuple[dict[str, Any], pd.DataFrame]:
    record = read_json(folder / RECORD)
    if (version := record.get("format_version")) != FORMAT_VERSION:
        raise bad_input(f"format {FORMAT_VERSION}", f"format {version}", "Upgrade Mastos.", folder / RECORD)
    return record, read_stored(folder / _ROWS)
