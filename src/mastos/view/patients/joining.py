"""Joining results into patients, and a patient's into breasts. What may be another's is never joined."""

from collections import defaultdict
from dataclasses import dataclass, field

from mastos.cohort.names import bare
from mastos.core.hashing import hash_value
from mastos.report.pages import file_name
from mastos.view.patients.breasts import Breast
from mastos.view.patients.findings import Finding, Receptors
from mastos.view.patients.sides import LEFT, RIGHT, stated


@dataclass
class Patient:
    """One patient's results by breast. `key` is what they were joined on."""

    key: tuple[str, ...]
    name: str
    site: str
    breasts: dict[object, Breast] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def page(self) -> str:
        """The name of their page's file."""
        return "-".join(filter(None, [file_name(self.site), file_name(self.name), hash_value(self.key)[:8]])) + ".html"

    @property
    def synthetic(self) -> bool:
        """Whether any of their results is synthetic, or from a model that was trained on such data."""
        findings = [own.answer["synthetic"] == "true" for breast in self.breasts.values() for own in breast.findings]
        return any(findings) or any(own.synthetic for breast in self.breasts.values() for own in breast.receptors)

    @property
    def if_one_breast(self) -> list[str]:
        """The further disagreements if the results without a side were of the only breast that is named."""
        if self.breasts.keys() not in ({"", LEFT}, {"", RIGHT}):
            return []
        first, second = self.breasts.values()
        both = Breast("", first.ki67_cut, first.findings + second.findings, first.receptors + second.receptors)
        return [said for said in both.disagreements if said not in first.disagreements + second.disagreements]

    def breast(self, side: str, owner: object, ki67_cut: float) -> Breast:
        """Return the breast of this side. Where the side is unclear, its `owner` has one to itself."""
        return self.breasts.setdefault(side if side in ("", LEFT, RIGHT) else (side, owner), Breast(side, ki67_cut))


def join(folders: list[list[Finding]], laboratory: list[Receptors], site: str, ki67_cut: float) -> list[Patient]:
    """Return a patient for each site and ID that has a result. Rows that name no site are of `site`, if it is given.

    Without a site, an ID is only known to be one patient's within its own folder. Without an ID, a case stands alone.
    """
    patients: dict[tuple[str, ...], Patient] = {}
    for number, findings in enumerate(folders):
        for own in findings:
            where, id_, case = (
                stated(own.answer["site"]) or site,
                stated(own.answer["patient_id"]),
                own.answer["case_id"],
            )
            key = (bare(where), id_) if where and id_ else (bare(where), id_, str(number), "" if id_ else case)
            patient = patients.setdefault(key, Patient(key, id_ or case, where))
            patient.breast(own.side, (number, case), ki67_cut).findings.append(own)
            if not id_:
                patient.notes = ["This case has no `patient_id`, so no other result is joined to it."]
    namesakes = defaultdict(list)
    for patient in patients.values():
        namesakes[_loosely(patient.name)].append(patient)
    for row in laboratory:
        if known := patients.get((bare(row.site), row.patient_id)):
            known.breast(row.side, None, ki67_cut).receptors.append(row)
        for other in namesakes.get(_loosely(row.patient_id), []):
            _note_namesake(other, row.patient_id, row.site, "Receptor results", other is known)
    for alike in namesakes.values():
        for patient in alike:
            for other in alike:
                _note_namesake(patient, other.name, other.site, "Other results", other is patient)
    return sorted(patients.values(), key=lambda patient: (patient.site, patient.name))


def _loosely(id_: str) -> str:
    """Return an ID as it may have been typed elsewhere, or left by a spreadsheet."""
    return bare(id_).lstrip("0")


def _note_namesake(patient: Patient, id_: str, site: str, what: str, is_joined: bool) -> None:
    """Say what may be this patient's, and was left apart. Another site's patient of the same ID is someone else."""
    if is_joined or (site and patient.site and bare(site) != bare(patient.site)):
        return
    why = "an ID or a site is missing" if id_ == patient.name else "the ID is spelt otherwise"
    if (note := f"{what} under the ID {id_} are not joined to these, as {why}.") not in patient.notes:
        patient.notes.append(note)
