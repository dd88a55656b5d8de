"""How a bundle recognises the files and sites that it was trained on, though it names no patient."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import pandas as pd

from mastos.cohort.files import tissue_hashes
from mastos.cohort.names import bare
from mastos.core.bundle import Bundle, reading
from mastos.core.files import read_json, write_json
from mastos.core.hashing import hash_value

_FILE = "training_files.json"


def _digest(file_hash: str, salt: str) -> str:
    """Only someone who holds the file can match this, and two models' lists cannot be matched to each other."""
    return hash_value([salt, file_hash])[:16]


def write_training_files(folder: Path, hashes: Iterable[str], salt: str) -> None:
    """Write into a bundle a salted digest of each hash of what it was trained on."""
    write_json(folder / _FILE, sorted({_digest(one, salt) for own in hashes for one in own.split()}))


def knows_its_files(bundle: Bundle) -> bool:
    """Return whether a bundle can recognise its training files, as those of release 0.1.0 cannot."""
    return _FILE in bundle.card.files


@lru_cache(maxsize=4)
def _digests(path: Path, _bundle: str) -> set[str]:
    with reading(path.parent):
        return set(read_json(path))


def trained_on(bundle: Bundle, rows: pd.DataFrame, sources: list[str]) -> pd.Series:
    """Return by `case_id`: `file` if any of a case's files was trained on, else `site` if its site was, else nothing.

    `sources` holds the task's `source_hashes`.
    """
    origin = bundle.card.provenance
    known = _digests(bundle.folder / _FILE, bundle.id) if knows_its_files(bundle) else set()

    def is_known(hashes: pd.Series) -> pd.Series:
        salt = origin.development_sha256
        return hashes.map(lambda own: any(_digest(one, salt) in known for one in own.split())).astype(bool)

    by_file = (is_known(tissue_hashes(rows)) | is_known(pd.Series(sources, rows.index))).groupby(rows["case_id"]).any()
    by_site = rows["site"].map(bare).isin(set(map(bare, origin.development_sites))).groupby(rows["case_id"]).any()
    return by_site.map({True: "site", False: ""}).mask(by_file, "file")
