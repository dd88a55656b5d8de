"""The files of a paper's report, and the folder that they share with the authors' own."""

import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd

from mastos.cohort.tables import write_table
from mastos.core.authorship import is_as_written, keep_receipts_in, remove_if_written
from mastos.core.compute import scratch_folder
from mastos.core.errors import bad_input, refuse_file_as_folder
from mastos.core.files import atomic, write_text
from mastos.report import elsewhere, overview, sites, wording
from mastos.report.covariates import covariate_cautions
from mastos.report.pages import write_page
from mastos.report.paper import checklist, cohort, flow, methods, performance
from mastos.report.paper.exhibits import Plot, Table
from mastos.report.paper.facts import Facts
from mastos.validation.elsewhere import hospitals

PAGE, METHODS, CHECKLIST = "report.html", "methods.md", "tripod_ai_checklist.csv"
TABLES, FIGURES = "tables", "figures"


def claim_folder(folder: Path, names: tuple[str, ...] = (PAGE, METHODS, CHECKLIST)) -> None:
    """Refuse a folder in which writing these files would replace one that somebody else wrote, or has edited."""
    refuse_file_as_folder(folder / TABLES)
    refuse_file_as_folder(folder / FIGURES)
    if taken := [name for name in names if (folder / name).exists() and not is_as_written(folder / name)]:
        found = f"{wording.listed(taken)}, edited or from elsewhere"
        remedy = "Move or rename what you want to keep, or give another --out."
        raise bad_input("a folder in which no work of yours would be replaced", found, remedy, folder)


def write_paper(folder: Path, facts: Facts) -> list[Path]:
    """Write the report into the folder, in place of an earlier one that nobody has edited, and return its files."""
    with scratch_folder() as scratch:
        _write(draft := scratch / "report", facts)
        names = tuple(sorted(path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file()))
        claim_folder(folder, names)
        if (folder / PAGE).exists():
            print(f"This replaces the earlier report in {folder}.")
        keep_receipts_in(folder)
        # If the run is cut short, no file of the earlier report must be left beside those of this one.
        earlier = [folder / PAGE, folder / METHODS, folder / CHECKLIST]
        for path in [*earlier, *folder.glob(f"{TABLES}/*"), *folder.glob(f"{FIGURES}/*")]:
            remove_if_written(path)
        for name in sorted(names, key=lambda name: name == PAGE):
            with atomic(folder / name) as temporary:
                shutil.copyfile(draft / name, temporary)
    return [folder / name for name in names]


def _sections(facts: Facts) -> dict[str, list[Table | Plot]]:
    """Return the tables and figures in the document's order, under its headings."""
    forest, *of_development = performance.forests(facts)
    sections: dict[str, list[Table | Plot | None]] = {
        "Cases": [flow.diagram(facts), cohort.by_site(facts), cohort.characteristics(facts)],
        "Performance": [performance.overall(facts), *performance.plots(facts), performance.by_subgroup(facts)],
        "By site": [forest, performance.by_site(facts), *of_development],
        "The verdict's checks": [performance.checks(facts)],
        "Settings": [methods.parameters(facts)],
    }
    return {heading: [_stamped(own, facts) for own in exhibits if own] for heading, exhibits in sections.items()}


def _stamped(exhibit: Table | Plot, facts: Facts) -> Table | Plot:
    if not facts.synthetic:
        return exhibit
    if isinstance(exhibit, Plot):
        return replace(exhibit, picture=exhibit.picture.stamped(wording.SYNTHETIC_STAMP))
    return replace(exhibit, caption=f"{exhibit.caption} {wording.SYNTHETIC_STAMP}.")


def _write(folder: Path, facts: Facts) -> None:
    def write_csv(path: Path, values: pd.DataFrame) -> None:
        write_table(path, values.assign(synthetic="true") if is_synthetic else values)

    sections, account, is_synthetic = _sections(facts), methods.Account(facts), facts.synthetic
    exhibits = [exhibit for own in sections.values() for exhibit in own]
    tables, plots = (
        [own for own in exhibits if isinstance(own, Table)],
        [own for own in exhibits if isinstance(own, Plot)],
    )
    labels = {own.name: f"Table {number}" for number, own in enumerate(tables, 1)}
    labels |= {own.name: f"Figure {number}" for number, own in enumerate(plots, 1)}
    items = checklist.checklist(facts, labels)
    for table in [*tables, flow.table(facts)]:
        write_csv(folder / TABLES / f"{table.name}.csv", table.values)
    for plot in plots:
        plot.picture.write(folder / FIGURES, plot.name)
    write_csv(folder / CHECKLIST, items)
    if facts.elsewhere:
        is_synthetic = is_synthetic or any(own.file.synthetic for own in facts.elsewhere)
        write_csv(folder / TABLES / "other_hospitals.csv", elsewhere.table(facts.elsewhere))
        if hospitals(facts.elsewhere):
            elsewhere.forest(facts.elsewhere).write(folder / FIGURES, "forest_other_hospitals")
    write_text(folder / METHODS, account.markdown())
    write_page(
        folder / PAGE,
        "mastos.report.paper:paper.html",
        facts=facts,
        verdict=facts.verdict,
        say=wording,
        failures_elsewhere=elsewhere.warning(facts.elsewhere),
        elsewhere=elsewhere.section(facts.elsewhere),
        cautions=[*wording.cautions(facts.verdict), *covariate_cautions(list(facts.parts))],
        key_figures=overview.key_figures(facts.described),
        across_sites=sites.across_sites(facts.described),
        methods=account.paragraphs(),
        gap=methods.AUTHORS,
        sections=sections,
        labels=labels,
        items=items.to_dict("records"),
        source=checklist.SOURCE,
    )
