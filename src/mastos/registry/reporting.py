"""`mastos.write_report`: the tables, figures, methods and checklist of a model, for a paper or a governance board."""

from dataclasses import dataclass, field
from pathlib import Path

from mastos.cohort.tables import File
from mastos.core.bundle import FIRST_WITH_CHECKS
from mastos.core.methods import Methods
from mastos.registry import history
from mastos.registry.connection import connect, server_uri
from mastos.registry.embedded import STORE
from mastos.registry.models import BUNDLE_TAG, aliased
from mastos.report import elsewhere
from mastos.report.paper.facts import Facts, discreet
from mastos.report.paper.files import CHECKLIST, METHODS, PAGE, claim_folder, write_paper
from mastos.report.text import printable
from mastos.report.wording import SYNTHETIC
from mastos.study.cohort_reuse import cohort_reuse, under_other_names
from mastos.study.held_out import held_out_of, take_stock
from mastos.study.looks import ledger_of
from mastos.study.records import read_records
from mastos.study.study import Endpoint, read_study
from mastos.study.task import find_task
from mastos.validation.elsewhere import Evidence


@dataclass(frozen=True)
class Report:
    """A report that was written. It prints as what its reader should know first."""

    verdict: str
    page: Path
    """The printable document."""
    files: list[Path] = field(repr=False)
    notes: list[str] = field(repr=False)

    def __str__(self) -> str:
        folder = self.page.parent
        to_write = f"The authors' parts are marked in {folder / METHODS} and {folder / CHECKLIST}."
        return "\n".join([*map(printable, self.notes), to_write, f"Report: {self.page}"])


def write_report(name: str, out: File, *, study: File | None = None) -> Report:
    """Write the tables, figures, methods and TRIPOD+AI checklist of the model that the study last judged.

    Args:
        name: A task or an endpoint.
        out: The folder to write to. An earlier report there is replaced, unless somebody has edited it.
        study: The study's folder. By default it is the study that holds the working folder.

    Returns:
        The verdict, and the files that were written. They hold aggregates only.

    Raises:
        InputError: If the model is blind or unjudged, its records are of different runs, or `out` holds other work.
        MachineError: If the team's registry cannot be reached.

    Example:
        >>> mastos.write_report("er", "paper").page
        PosixPath('paper/report.html')
    """
    endpoint, folder = read_study(None if study is None else Path(study)).endpoint(name), Path(out)
    claim_folder(folder)
    records = read_records(endpoint)
    judged, card = records.judged, records.judged.bundle.card
    standing, evidence = _standing(endpoint, judged.bundle.id)
    # The ledger has now heard of the registry's looks too.
    looks = take_stock(endpoint)
    reuse = [*cohort_reuse(looks, held_out_of(endpoint).id), *under_other_names(looks, ledger_of(endpoint).others())]
    facts = Facts(
        name=endpoint.model_name,
        bundle=judged.bundle,
        table=judged.table,
        verdict=discreet(judged.verdict),
        parts=judged.parts,
        # A task tells how it trains today, which is not how the models of the first formats were made.
        methods=find_task(card.task).methods(card) if card.format_version >= FIRST_WITH_CHECKS else Methods(),
        rows=records.rows,
        excluded=records.excluded,
        stated_columns=records.columns,
        looks=len(looks),
        reuse=reuse,
        notices=records.notices,
        standing=standing,
        elsewhere=evidence,
    )
    files = write_paper(folder, facts)
    notes = [
        *elsewhere.warning(evidence),
        *records.notices,
        f"{facts.name}: {judged.verdict.verdict.upper()}. {standing}",
    ]
    return Report(judged.verdict.verdict, folder / PAGE, files, notes + ([SYNTHETIC] if facts.synthetic else []))


def _standing(endpoint: Endpoint, bundle_id: str) -> tuple[str, list[Evidence]]:
    """Return in words whether the bundle is the champion, and what other hospitals have sent back about it."""
    if not server_uri() and not (endpoint.root / STORE / "mlflow.db").exists():
        return "This copy of the study has no registry, so it knows of no champion and of no other hospital.", []
    with connect(endpoint.root) as registry:
        events, champion = history.read_history(registry, endpoint), aliased(registry, endpoint.model_name)
    evidence = history.evidence_in(events, bundle_id)
    if champion and champion.tags.get(BUNDLE_TAG) == bundle_id:
        return f"This model is the champion, as version {champion.version}.", evidence
    promoted = {event.look.bundle for event in events if event.look and event.outcome == history.DONE["promote"]}
    said = "This model is no longer the champion." if bundle_id in promoted else "This model is not the champion."
    return f"{said} " + (f"Version {champion.version} is." if champion else "There is none."), evidence
