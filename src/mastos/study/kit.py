"""A kit: one model with its policy and its pages, as a folder or a zip file that goes to another hospital."""

import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path

import pandas as pd
from ruamel.yaml import YAML

from mastos.cohort.tables import write_table
from mastos.core.bundle import CARD, Bundle, Question, open_bundle
from mastos.core.compute import scratch_folder
from mastos.core.errors import InputError, bad_input
from mastos.core.files import atomic, read_json, write_json
from mastos.core.hashing import hash_value
from mastos.core.settings import Settings, read_yaml, validate
from mastos.report import wording
from mastos.report.pages import write_page
from mastos.study.inference import Predictor
from mastos.study.kit_contents import case_columns, holdings
from mastos.study.looks import Look
from mastos.validation.evidence_file import SMALL_CELL
from mastos.validation.policy import Policy

FORMAT_VERSION = 1
MANIFEST, MODEL, POLICY, INSTRUCTIONS = "kit.json", "model", "policy.yaml", "instructions.html"
_LARGEST_UNPACKED = 20 * 10**9
# Another hospital has no out-of-fold predictions, so this check could never be decided there.
_NEEDS_THE_STUDY = "auroc_drop"
_ASK_AGAIN = "Ask its sender for the kit again, and change nothing in it but the case table."
_IF_NEWER = "If it is from a later Mastos than yours, upgrade."


class Manifest(Settings):
    """The contents of kit.json."""

    format_version: int = FORMAT_VERSION
    registered_as: str
    version: str
    model: str
    """The bundle's ID."""
    question: Question
    classes: tuple[str, ...]
    decision_rule: str | None
    policy_sha256: str
    holds_of_training_data: tuple[str, ...]
    holds_patient_values: bool
    mastos: str


@dataclass(frozen=True)
class Kit:
    """A kit whose model and policy are those that were exported."""

    manifest: Manifest
    bundle: Bundle
    policy: Policy


def travelling(policy: Policy) -> Policy:
    """Return the policy without the checks that only the study itself can decide."""
    checks = [check for check in policy.as_written()["checks"] if check["check"] != _NEEDS_THE_STUDY]
    return validate(Policy, policy.as_written() | {"checks": checks}, f"the policy, without {_NEEDS_THE_STUDY}")


def write_kit(out: Path, predictor: Predictor, policy: Policy, name: str, version: str, promotion: Look | None) -> None:
    """Write the kit of a registered version, whole or not at all. A name that ends in .zip gets a zip file."""
    bundle, held = predictor.bundle, holdings(predictor)
    manifest = Manifest(
        registered_as=name,
        version=version,
        model=bundle.id,
        question=bundle.card.question,
        classes=bundle.card.classes,
        decision_rule=bundle.card.decision.describe() if bundle.card.classes else None,
        policy_sha256=policy.sha256,
        holds_of_training_data=tuple(own.what for own in held),
        holds_patient_values=any(own.of_single_patients for own in held),
        mastos=metadata.version("mastos"),
    )
    columns = case_columns(predictor, policy)
    facts = {"kit": manifest, "facts": {"bundle": bundle}, "held": held, "policy": policy, "say": wording}
    with scratch_folder() as scratch:
        (folder := scratch / "kit").joinpath(MODEL).mkdir(parents=True)
        for file in (CARD, *bundle.card.files):
            shutil.copyfile(bundle.folder / file, folder / MODEL / file)
        write_json(folder / MANIFEST, manifest.model_dump(mode="json"))
        # The study's own file may have comments, which were not written for strangers.
        _write_policy(folder / POLICY, policy)
        write_table(folder / "cases.csv", pd.DataFrame(columns=[name for names in columns for name in names]))
        write_page(folder / INSTRUCTIONS, "kit_instructions.html", columns=columns, small_cell=SMALL_CELL, **facts)
        write_page(folder / "model_card.html", "kit_model_card.html", promotion=promotion, **facts)
        with atomic(out) as temporary:
            if _is_zip(out):
                shutil.move(shutil.make_archive(str(folder), "zip", folder), temporary)
            else:
                shutil.copytree(folder, temporary)


def _write_policy(path: Path, policy: Policy) -> None:
    yaml = YAML(typ="safe", pure=True)
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 120
    yaml.dump(policy.as_written(), path)


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


@contextmanager
def open_kit(path: Path) -> Iterator[Kit]:
    """Yield the kit in a folder or a zip file, or raise InputError if its model or its policy was changed."""
    if not (_is_zip(path) and path.is_file()):
        yield _read_kit(path, path)
        return
    with scratch_folder() as scratch:
        try:
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > _LARGEST_UNPACKED:
                    expected = f"a kit of at most {_LARGEST_UNPACKED // 10**9} GB"
                    raise bad_input(expected, "a larger one", "If you trust it, unpack it and give its folder.", path)
                archive.extractall(scratch)
        # zipfile raises the last two for a password, and for a kind of compression that it lacks.
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, NotImplementedError) as error:
            remedy = "Unpack it yourself and give its folder, or ask for it again."
            raise bad_input("a zip file that opens", f"one that does not ({error})", remedy, path) from None
        yield _read_kit(scratch, path)


def _read_kit(folder: Path, given: Path) -> Kit:
    # Packing a kit's folder, or unpacking it, often puts it into one more.
    found = [*folder.glob(MANIFEST)] or [*folder.glob(f"[!._]*/{MANIFEST}")]
    if len(found) != 1:
        remedy = "Give the folder or the zip file that `mastos export` wrote."
        raise bad_input(f"a kit, with one {MANIFEST}", str(len(found) or "none"), remedy, given)
    folder, stored = found[0].parent, read_json(found[0])
    if (version := stored.get("format_version") if isinstance(stored, dict) else None) != FORMAT_VERSION:
        raise bad_input(f"a kit of format {FORMAT_VERSION}", f"format {version!r}", "Upgrade Mastos.", given)
    manifest, policy = validate(Manifest, stored, found[0]), read_yaml(folder / POLICY)
    parsed = validate(Policy, policy, folder / POLICY)
    if hash_value(policy) != manifest.policy_sha256:
        raise bad_input("the policy that was exported", "a changed one", _ASK_AGAIN, given / POLICY)
    try:
        bundle = open_bundle(folder / MODEL)
    except InputError as error:
        # The usual remedies are those of a study.
        raise InputError(*(replace(own, remedy=f"{_ASK_AGAIN} {_IF_NEWER}") for own in error.problems)) from None
    if bundle.id != manifest.model:
        raise bad_input(f"the model {manifest.model!r}, which was exported", "another", _ASK_AGAIN, given / MODEL)
    return Kit(manifest, bundle, parsed)
