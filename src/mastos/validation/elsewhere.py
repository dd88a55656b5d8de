"""Evidence that other hospitals sent back about one model: which of it counts, and what it adds up to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mastos.cohort.names import bare
from mastos.validation.evidence_file import EvidenceFile, SentCheck, Site
from mastos.validation.pooling import Pool, can_be_pooled, pool

_ORDER = ("fail", "insufficient", "pass")


@dataclass(frozen=True)
class Evidence:
    """One file that the study has taken in."""

    file: EvidenceFile
    held_out_sites: tuple[str, ...] = ()
    """Those of its sites that the study itself holds out, or promoted the model on."""
    note: str = ""

    @property
    def source(self) -> str:
        """The names of its sites."""
        names = [site.site for site in self.file.sites]
        small = ["smaller sites" if names else "a site too small to be named"] if self.file.has_small_sites else []
        return ", ".join([*names, *small])

    @property
    def objections(self) -> list[SentCheck]:
        """The checks that decided its verdict, unless that is a pass."""
        verdict = self.file.verdict
        return [] if verdict == "pass" else [check for check in self.file.checks if check.status == verdict]


@dataclass(frozen=True)
class Hospital:
    """One site of one file."""

    site: Site
    evidence: Evidence
    not_pooled: str
    """Why the pooled figure leaves it out, if it does."""

    @property
    def shares_its_verdict(self) -> bool:
        """Whether its file has further sites, any of which may have decided the verdict."""
        return len(self.evidence.file.sites) > 1 or self.evidence.file.has_small_sites

    @property
    def figure(self) -> dict[str, Any]:
        """Its headline figure, in the form of `validation.context`."""
        return _figure(self.site)


def _figure(site: Site) -> dict[str, Any]:
    return site.model_dump(include={"check", "patients", "estimate", "low", "high"}) | {"title": site.title}


def worst_first(evidence: Sequence[Evidence]) -> list[Evidence]:
    """Return the files that failed, then the undecided ones, and then those that passed."""
    return sorted(evidence, key=lambda own: _ORDER.index(own.file.verdict))


def hospitals(evidence: Sequence[Evidence]) -> list[Hospital]:
    """Return every site of these files, which are given in the order of their arrival. Failures come first.

    A hospital that reports again may have kept its earlier patients, so only one of its figures is pooled. That is
    the one with the most patients, so that no selection can replace a whole cohort, and of equal ones the latest.
    """
    latest_first = sorted(evidence, key=lambda own: own.file.date)[::-1]
    entries = [(site, own) for own in latest_first for site in own.file.sites]
    found, pooled_from = [], dict[str, Evidence]()
    for site, own in sorted(entries, key=lambda entry: -(entry[0].patients or 0)):
        marks, reason = {bare(site.site), site.cohort_sha256, own.file.cohort_sha256}, _why_not_independent(site, own)
        if not reason and not can_be_pooled(_figure(site)):
            reason = "It has too few answered patients, or too few of one class, for a figure."
        if not reason and any(pooled_from.get(mark, own) is not own for mark in marks):
            reason = "A larger or later file is from the same site, or about the same cases."
        if not reason:
            pooled_from |= dict.fromkeys(marks, own)
        found.append(Hospital(site, own, reason))
    return sorted(found, key=lambda own: (_ORDER.index(own.evidence.file.verdict), own.site.site.casefold()))


def _why_not_independent(site: Site, evidence: Evidence) -> str:
    if site.trained_on == "file":
        return "The model was trained on some of its cases."
    if site.trained_on == "site":
        return "The model was trained at this site."
    if site.site in evidence.held_out_sites:
        return "It is one of the study's own held-out sites, by its name or its files."
    return ""


def pooled(evidence: Sequence[Evidence]) -> Pool | None:
    """Return the random-effects summary of the independent hospitals, or None if there are fewer than two."""
    return pool([hospital.figure for hospital in hospitals(evidence) if not hospital.not_pooled])
