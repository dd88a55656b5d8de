"""`mastos.patients`: each patient's page, and their list."""

import os
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from mastos.cohort.labels import KI67_CUT, require_cut
from mastos.cohort.tables import File, as_file, write_table
from mastos.core.authorship import is_as_written, keep_receipts_in, remove_if_written
from mastos.core.errors import bad_input, refuse_file_as_folder
from mastos.core.unversioned import keep_folder_out_of_git
from mastos.report.pages import write_page
from mastos.view.journal import now
from mastos.view.patients.findings import read_findings, read_laboratory
from mastos.view.patients.joining import Patient, join

INDEX, _TABLE, _PAGES = "index.html", "patients.csv", "patients"
_COLUMNS = ("site", "patient", "side", "surrogate_subtype", "results", "signed", "disagreements", "notes")


def patients(
    results: File | Iterable[File],
    *,
    out: File,
    receptors: pd.DataFrame | File | None = None,
    site: str = "",
    ki67_cut: float = KI67_CUT,
) -> pd.DataFrame:
    """Write one printable page for each patient, with their results of every task. They are joined by site and ID.

    Args:
        results: Folders that `predict` wrote, or a study's outputs/<name>.
        out: A folder for the pages, their index.html and patients.csv.
        receptors: The laboratory's results, as `mastos.labels` takes them, with a `site` and optionally a `side`.
        site: The site of every row that names none.
        ki67_cut: The Ki67 percentage from which a luminal tumour is luminal B.

    Returns:
        A row for each breast, with its `surrogate_subtype`, its `disagreements` and the path of its `page` in `out`.

    Raises:
        InputError: If a folder holds no results, or the table is faulty.

    Example:
        >>> mastos.patients(["he", "ki67"], out="pages", receptors="receptors.csv")
    """
    require_cut(ki67_cut)
    named = [results] if isinstance(results, str | os.PathLike) else results
    folders, out, site = list(dict.fromkeys(Path(folder).resolve() for folder in named)), Path(out), site.strip()
    with as_file(receptors, "receptors") as path:
        laboratory = read_laboratory(path, site) if path else []
    joined = join([list(read_findings(folder)) for folder in folders], laboratory, site, ki67_cut)
    if not joined:
        raise bad_input("results", "none", "Give the --out of `mastos predict`.")
    if path and not any(breast.receptors for patient in joined for breast in patient.breasts.values()):
        remedy = (
            "Check that `patient_id` and `site` are as the results have them. For results without one, give --site."
        )
        raise bad_input("receptor results of these patients", "none", remedy, path)
    return _write(out, joined)


def _write(out: Path, joined: list[Patient]) -> pd.DataFrame:
    refuse_file_as_folder(out / _PAGES)
    pages = [out / _PAGES / patient.page for patient in joined]
    for path in (out / INDEX, out / _TABLE, *pages):
        if path.exists() and not is_as_written(path):
            found = "a file from elsewhere, or one that was edited"
            raise bad_input("a folder without other results", found, "Move it away, or give another --out.", path)
    keep_folder_out_of_git(out, (INDEX, _TABLE, _PAGES))
    keep_receipts_in(out)
    rows, today = [], now()[:10]
    for patient, page in zip(joined, pages, strict=True):
        breasts = sorted(patient.breasts.values(), key=lambda breast: (not breast.side, breast.side))
        write_page(page, "mastos.view:patient.html", patient=patient, breasts=breasts, today=today)
        notes = [*patient.notes, *(f"If of one breast: {said}" for said in patient.if_one_breast)]
        for own in breasts:
            signed = sum(finding.sign is not None for finding in own.findings)
            cells = (patient.site, patient.name, own.side, own.surrogate.name, len(own.findings), signed)
            row = dict(zip(_COLUMNS, (*cells, " ".join(own.disagreements), " ".join(notes)), strict=True))
            rows.append(row | {"synthetic": str(patient.synthetic).lower(), "page": f"{_PAGES}/{patient.page}"})
    # An earlier run's page would pass for today's.
    for stale in set((out / _PAGES).glob("*.html")) - set(pages):
        remove_if_written(stale)
    write_table(out / _TABLE, table := pd.DataFrame(rows))
    write_page(out / INDEX, "mastos.view:patients.html", rows=rows, synthetic=any(own.synthetic for own in joined))
    return table
