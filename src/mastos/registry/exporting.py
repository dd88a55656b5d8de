"""`mastos.export`: the champion as a kit for another hospital."""

from dataclasses import dataclass
from pathlib import Path

from mastos.cohort.tables import File
from mastos.core.compute import scratch_folder
from mastos.core.errors import bad_input
from mastos.core.unversioned import keep_file_out_of_git
from mastos.registry import history
from mastos.registry.connection import connect
from mastos.registry.models import download, version_or_champion
from mastos.report.text import printable
from mastos.study.inference import Predictor
from mastos.study.kit import travelling, write_kit
from mastos.study.kit_contents import holdings
from mastos.study.study import read_study
from mastos.study.task import Holding
from mastos.validation.policy import read_policy

CONSENT = "--include-patient-values"


@dataclass(frozen=True)
class Export:
    """A kit that was written. It prints as text."""

    path: Path
    title: str
    holdings: list[Holding]
    """What it holds of the training data."""
    notes: list[str]

    def __str__(self) -> str:
        lines = [f"Wrote {self.path}: {self.title}.", "It holds no patient's ID. Of the training data, it holds:"]
        return "\n".join(map(printable, [*lines, *(f"- {own.what}" for own in self.holdings), *self.notes]))


def export(name: str, *, out: File, include_patient_values: bool = False, study: File | None = None) -> Export:
    """Write the champion, its policy and its instructions as a kit, and record that in the history.

    Args:
        name: A task or an endpoint.
        out: A new folder, or a new file whose name ends in .zip.
        include_patient_values: Your consent, if the model keeps values of single training patients.
        study: The study's folder. By default it is the study that holds the working folder.

    Returns:
        Where the kit is, and what it holds of the training data.

    Raises:
        InputError: If there is no champion, `out` is taken, or the model needs a consent that was not given.
        MachineError: If the registry cannot be reached.

    Example:
        >>> print(mastos.export("er", out="er-kit.zip"))
    """
    endpoint, path = read_study(None if study is None else Path(study)).endpoint(name), Path(out).absolute()
    # An earlier kit may hold a case table that somebody has filled in.
    if path.exists() and not (path.is_dir() and not any(path.iterdir()) and path != Path.cwd()):
        raise bad_input("a new folder or zip file", "one that exists", "Give another --out, or remove it.", path)
    stated = read_policy(endpoint.policy)
    policy = travelling(stated)
    with connect(endpoint.root) as registry, scratch_folder() as scratch:
        version = version_or_champion(registry, endpoint.model_name)
        predictor = Predictor(download(registry, version, scratch))
        held = holdings(predictor)
        if (personal := [own.what for own in held if own.of_single_patients]) and not include_patient_values:
            remedy = f"Train and promote one that keeps none or, if they may leave this hospital, give {CONSENT}."
            found = f"one that does ({' '.join(personal)})"
            raise bad_input("a model that keeps no values of single training patients", found, remedy)
        events = sorted(history.recorded(registry, endpoint), key=lambda event: event.time)
        passes = [e.look for e in events if e.action == "promote" and e.look and e.look.verdict == "pass"]
        promotion = next((look for look in reversed(passes) if look.bundle == predictor.bundle.id), None)
        consent = [f"It holds values of single training patients, by the consent of {CONSENT}."] if personal else []
        # The record comes first, so that no kit exists whose evidence the study would refuse.
        history.record_export(registry, endpoint, str(version.version), policy.sha256, " ".join(consent))
        keep_file_out_of_git(path)
        write_kit(path, predictor, policy, endpoint.model_name, str(version.version), promotion)
    notes = consent
    if policy != stated:
        notes.append("The kit's policy lacks auroc_drop, which needs the study's out-of-fold predictions.")
    if promotion and promotion.policy != stated.as_written():
        notes.append("The kit has the study's policy of today, which is not the one that the champion was promoted by.")
    if predictor.bundle.card.provenance.synthetic:
        notes.append("This model was trained on synthetic data. Its predictions say nothing about patients.")
    return Export(Path(out), f"version {version.version} of {endpoint.model_name}", held, notes)
