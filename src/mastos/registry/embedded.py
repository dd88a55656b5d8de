"""The study's own MLflow store: a SQLite database and a folder of files, which move with the study."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

from filelock import BaseFileLock, FileLock

from mastos.core.errors import MachineError
from mastos.core.files import atomic
from mastos.core.unversioned import private_folder

STORE = ".mlflow"
ROOT_TAG = "mastos.artifact_root"
# Where MLflow's schema keeps absolute artifact locations.
_LOCATIONS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "logged_models": ["artifact_location"],
    "model_versions": ["source", "storage_location"],
}


class StoredVersion(NamedTuple):
    """A version of a registered model, under the names that MLflow's own has, and the folder of its files."""

    name: str
    version: int
    tags: dict[str, str]
    folder: Path


@dataclass(frozen=True)
class Embedded:
    """The store of the study at `root`."""

    root: Path

    @property
    def database(self) -> Path:
        """Its SQLite file."""
        return self.root / STORE / "mlflow.db"

    @property
    def uri(self) -> str:
        """Its address for MLflow."""
        return _sqlite_uri(self.database)

    @property
    def artifact_root(self) -> str:
        """The address of its files."""
        return (self.root / STORE / "artifacts").as_uri()

    def lock(self, seconds: float = -1) -> BaseFileLock:
        """Return the lock by which the study's commands take turns."""
        return FileLock(private_folder(self.root / STORE) / "lock", timeout=seconds)

    def prepare(self) -> None:
        """Create the store if need be. Hold the lock."""
        if not self.database.exists():
            _create(self.database)
        with closing(sqlite3.connect(self.database)) as db:
            _relocate(db, self.artifact_root)

    def version(self, name: str, alias: str, number: str) -> StoredVersion | None:
        """Return a model's version by its alias or its number. Hold the lock.

        MLflow takes longer to import than a small case takes to predict, so this reads its tables itself.
        """
        if not self.database.exists():
            return None
        try:
            with closing(sqlite3.connect(self.database)) as db:
                _relocate(db, self.artifact_root)
                found = db.execute(
                    "SELECT version, coalesce(storage_location, source) FROM model_versions "
                    "WHERE name = :name AND current_stage != 'Deleted_Internal' AND (CAST(version AS TEXT) = :number "
                    "OR version IN "
                    "(SELECT version FROM registered_model_aliases WHERE name = :name AND alias = :alias))",
                    {"name": name, "alias": alias, "number": number},
                ).fetchone()
                if found is None:
                    return None
                tags = db.execute(
                    "SELECT key, value FROM model_version_tags WHERE name = ? AND version = ?", (name, found[0])
                )
                return StoredVersion(name, found[0], dict(tags), Path(url2pathname(urlsplit(found[1]).path)))
        except sqlite3.DatabaseError as error:
            raise MachineError(f"{self.database} cannot be read ({error}). Restore it from a backup.") from None


def _sqlite_uri(database: Path) -> str:
    """SQLAlchemy decodes the path, and takes what follows a question mark for options."""
    from sqlalchemy import URL

    return URL.create("sqlite", database=database.as_posix()).render_as_string()


def _relocate(db: sqlite3.Connection, artifact_root: str) -> None:
    """MLflow stores absolute locations, so a study that was moved or copied would lose its models."""
    with db:
        stale = db.execute(
            "SELECT DISTINCT value FROM experiment_tags WHERE key = ? AND value != ?", (ROOT_TAG, artifact_root)
        )
        for (old,) in stale.fetchall():
            for table, columns in _LOCATIONS.items():
                for column in columns:
                    db.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE substr({column}, 1, length(:old) + 1) = :old || '/'",
                        {"old": old, "new": artifact_root},
                    )
            db.execute(
                "UPDATE experiment_tags SET value = ? WHERE key = ? AND value = ?", (artifact_root, ROOT_TAG, old)
            )


def _create(database: Path) -> None:
    """Under another name first: MLflow cannot open a database whose migrations were interrupted."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with atomic(database) as temporary:
        SqlAlchemyStore(_sqlite_uri(temporary), (database.parent / "artifacts").as_uri()).engine.dispose()
