"""Commands that take a champion to another hospital, and its evidence back."""

from pathlib import Path
from typing import Annotated

import typer

import mastos
from mastos.cli.arguments import NOT_PASSED, Name, OutFolder, Overwrite

evidence = typer.Typer(help="Evidence from other hospitals.", no_args_is_help=True, rich_markup_mode=None)


def export(
    name: Name,
    out: Annotated[Path, typer.Option(metavar="KIT", help="A new folder, or a new file whose name ends in .zip.")],
    include_patient_values: Annotated[
        bool,
        typer.Option("--include-patient-values", help="Consent to a model that keeps training patients' values."),
    ] = False,
) -> None:
    """Write the champion as a kit, which another hospital can validate."""
    print(mastos.export(name, out=out, include_patient_values=include_patient_values))


def validate(
    kit: Annotated[Path, typer.Argument(help="The folder or the zip file from `mastos export`.")],
    cases: Annotated[Path, typer.Argument(help="Your case table, with its labels or readers' scores.")],
    out: OutFolder,
    overwrite: Overwrite = False,
) -> None:
    """Judge a kit's model on your own cases. Needs no study and no network."""
    result = mastos.validate(kit, cases, out=out, overwrite=overwrite)
    print(f"{result}\nReport, which stays here: {result.report}")
    print(f"Read this file, and send back nothing else, whatever the verdict: {result.evidence}")
    raise typer.Exit(0 if result else NOT_PASSED)


@evidence.command()
def add(
    name: Name,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Each hospital's evidence.json.")],
    version: Annotated[
        int | None, typer.Option(min=1, help="The version that they are about. Default: the champion.")
    ] = None,
) -> None:
    """Take other hospitals' results into the history, and pool them. No champion changes."""
    found = mastos.add_evidence(name, files, version=version)
    print(found)
    for path in found.repeated:
        print(f"The history already has what {path} says, and counts it once.")
    print(f"Files added: {len(found.added)}. Page: {found.page}")
