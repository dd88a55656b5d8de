"""A folder that holds all that is needed to predict, and says where it came from. No pickle, no patient."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, Self

import numpy as np
from pydantic import PositiveFloat, model_validator

from mastos.core.arrays import Floats, Ints
from mastos.core.covariates import Covariate, CovariateModel
from mastos.core.errors import InputError, MachineError, bad_input, first_line, is_out_of_memory
from mastos.core.files import atomic, read_json, write_json
from mastos.core.hashing import hash_file, hash_value
from mastos.core.settings import Settings, validate


class Target(Settings):
    """One class that is called from a fixed probability on, so as to reach a sensitivity or a specificity."""

    name: str
    number: int
    """Its place among the model's classes."""
    threshold: float
    aim: str
    """What was asked for, such as `a sensitivity of 0.9`."""


class Uncertainty(Settings):
    """What the out-of-fold answers say about how far a new one can be wrong."""

    coverage: float
    thresholds: tuple[float, ...] | None = None
    """For a classifier, the probability from which each class is in the prediction set."""
    margin: float | None = None
    """For a scorer, how far the readers' mean lies from the score, in the arcsine of the square root."""


class Decision(Settings):
    """The rule that turns a model's class probabilities into its call."""

    shares: tuple[PositiveFloat, ...] | None = None
    """Each class's share in development. Without them, the most probable class is called."""
    target: Target | None = None

    def call(self, probabilities: Floats) -> Ints:
        """Return the number of each row's class."""
        weighed = probabilities / np.array(self.shares or 1.0)
        if target := self.target:
            weighed[:, target.number] = np.where(probabilities[:, target.number] >= target.threshold, np.inf, -np.inf)
        return weighed.argmax(axis=1)

    def describe(self) -> str:
        """Return the rule in words."""
        if not self.shares:
            return "The model calls the most probable class."
        even = "the class whose probability is highest against its share in development"
        if not (target := self.target):
            return f"The model calls {even}, so that rare classes count as much as common ones."
        said = f"The model calls {target.name} from a probability of {target.threshold:.3g} on"
        said += f", which gave {target.aim} out-of-fold."
        return f"{said} Otherwise it calls {even}." if len(self.shares) > 2 else said


FORMAT_VERSION = 5
FIRST_WITH_CHECKS = 4
"""The first format whose models withhold answers, and say how uncertain they are."""
CARD = "bundle.json"
_LEFT_BY_WINDOWS = ("Thumbs.db", "desktop.ini")
_RESTORE = "Restore the bundle (`dvc checkout` or `dvc pull`), or get it again from whoever made it."


class Provenance(Settings):
    """What a model was trained on and with. It names no patient."""

    label_rules: tuple[str, ...]
    synthetic: bool
    code_sha256: str
    params_sha256: str
    development_sha256: str
    development_md5: str
    """The manifest's address in DVC's cache and remote."""
    development_patients: int
    development_cases: int
    development_sites: tuple[str, ...]
    versions: dict[str, str]
    """The libraries that trained it."""
    feature_versions: dict[str, list[str]] = {}  # noqa: RUF012 (pydantic copies it)
    """The libraries that made its stored features, which may be older."""


class Question(Settings):
    """What a model's answer means. The card's `classes` are part of it."""

    title: str
    label: str
    """The case table's column that held the truth."""
    rules: tuple[str, ...]
    """How that truth was made."""


class Card(Settings):
    """The contents of bundle.json."""

    format_version: int = FORMAT_VERSION
    task: str
    endpoint: str | None = None
    classes: tuple[str, ...]
    question: Question
    decision: Decision = Decision()
    uncertainty: Uncertainty | None = None
    covariate_model: CovariateModel | None = None
    description: str
    preprocessing: dict[str, Any]
    params: dict[str, Any]
    provenance: Provenance
    files: dict[str, str] = {}  # noqa: RUF012 (pydantic copies it)
    """The SHA-256 of each file beside the card."""

    @model_validator(mode="after")
    def _fits_its_classes(self) -> Self:
        count, target = len(self.classes), self.decision.target
        by_class = (set(self.classes), self.decision.shares, self.uncertainty.thresholds if self.uncertainty else None)
        if any(own is not None and len(own) != count for own in by_class):
            raise ValueError("Each class must be named once, and have one share and one threshold")
        if target and (target.number, target.name) not in enumerate(self.classes):
            raise ValueError("The decision's target must be one of the classes")
        if self.covariate_model and len(self.covariate_model.joined.intercepts) != count:
            raise ValueError("The covariates' model must have an intercept for each class")
        return self

    @property
    def name(self) -> str:
        """The endpoint that it was trained for. A task's own question goes by the task's name."""
        return self.endpoint or self.task

    @property
    def covariates(self) -> tuple[Covariate, ...]:
        """The columns of the case table that the model needs beside the image."""
        return self.covariate_model.covariates if self.covariate_model else ()


@dataclass(frozen=True)
class Bundle:
    """A folder whose files were checked against its card."""

    folder: Path
    card: Card
    id: str
    """Changes with the card, and so with every file."""


def write_bundle(folder: Path, card: Card, write_files: Callable[[Path], None]) -> None:
    """Write a bundle: whatever `write_files` puts into its folder, and the card with a hash of each file."""
    with atomic(folder) as temporary:
        temporary.mkdir()
        write_files(temporary)
        files = {path.name: hash_file(path) for path in sorted(temporary.iterdir())}
        write_json(temporary / CARD, card.model_copy(update={"files": files}).model_dump(mode="json"))


def open_bundle(folder: Path) -> Bundle:
    """Return the bundle in this folder, of any released format, if its files are those that its card lists."""
    if not (folder / CARD).is_file():
        remedy = "Give a folder such as outputs/<name>/model, made by `dvc repro` or fetched by `dvc pull`."
        raise bad_input("a model bundle", f"no {CARD}", remedy, folder)
    _refuse_link(folder / CARD)
    with reading(folder):
        stored = read_json(folder / CARD)
        version = stored.get("format_version") if isinstance(stored, dict) else None
        if version not in range(1, FORMAT_VERSION + 1):
            expected = f"bundle format 1 to {FORMAT_VERSION}"
            raise bad_input(expected, f"format {version}", "Upgrade Mastos.", folder / CARD)
        card = validate(Card, _from_version_1(stored) if version == 1 else stored, folder / CARD)
        _check_files(folder, card)
        return Bundle(folder, card, hash_value(stored)[:16])


def _check_files(folder: Path, card: Card) -> None:
    """Refuse any file that the bundle's ID would not cover, since a model looks for its files by their names."""
    for name, expected in card.files.items():
        # Windows knows all the ways to leave a folder: both slashes, and a drive.
        if PureWindowsPath(name).name != name:
            raise bad_input("the names of files in the bundle's own folder", repr(name), _RESTORE, folder / CARD)
        _refuse_link(path := folder / name)
        if not path.is_file() or hash_file(path) != expected:
            raise bad_input("the file that was trained", "a changed or missing one", _RESTORE, path)
    for path in sorted(folder.iterdir()):
        if path.name not in (CARD, *card.files, *_LEFT_BY_WINDOWS) and not path.name.startswith("."):
            raise bad_input(f"only the files that {CARD} lists", "another", "Move it out of the bundle's folder.", path)


def _refuse_link(path: Path) -> None:
    """DVC may be set to link its outputs to its cache. No other link is followed."""
    if path.is_symlink() and path.resolve().parts[-4:-2] != ("files", "md5"):
        raise bad_input("a file", "a symbolic link", "Copy the file itself into the bundle's folder.", path)


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    """Report as bad input whatever goes wrong in making a model of a folder's files, unless the machine is at fault.

    The hashes show only that the files are their card's. Whoever wrote the card may have put anything into them.
    """
    try:
        yield
    except (InputError, MachineError, ImportError, MemoryError, OSError):
        raise
    except Exception as error:
        if is_out_of_memory(error) or type(error).__name__ == "AcceleratorError":
            raise
        found = f"a malformed one ({type(error).__name__}: {first_line(error)})"
        raise bad_input("a model as Mastos writes it", found, _RESTORE, folder) from error


def require_answer(values: Floats, width: int) -> None:
    """Raise ValueError unless a model's answer to one trial case is this many finite numbers. Call it in `reading`."""
    if np.shape(values) != (1, width) or not np.isfinite(values).all():
        raise ValueError(f"it does not answer a trial case with {width} numbers")


def _from_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Work out the question, which version 1 did not state. With no decision rule, it calls as it always did."""
    if classes := stored.get("classes"):
        rules = stored.get("provenance", {}).get("label_rules", [])
        question = {"title": f"{stored.get('task')}: {', '.join(classes)}", "label": "label", "rules": rules}
    else:
        scored = stored.get("params", {}).get("score", {}).get("readers_scored", "global")
        question = {"title": f"Ki67, {scored.replace('_', '-')} score", "label": "reader_*", "rules": [scored]}
    return stored | {"question": question}
