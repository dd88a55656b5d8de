"""Commands for reviewing a model's output, and for using the corrections."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import mastos
from mastos.cli.arguments import Ki67Cut, OutFolder

if TYPE_CHECKING:
    from mastos.view.viewer import Viewer

corrections = typer.Typer(help="Use what was corrected in `mastos view`.", no_args_is_help=True, rich_markup_mode=None)

Results = Annotated[
    Path, typer.Argument(metavar="DIR", help="The --out of `mastos predict`, or a study's outputs/<name>.")
]
Name = Annotated[str | None, typer.Option(help="Who is reviewing.  [default: git's user.name]")]


def _viewer(folder: Path, reviewer: str | None, aided: bool = True) -> "Viewer[Any]":
    from mastos.core.programs import who
    from mastos.view.journal import Reviewer
    from mastos.view.viewer import open_viewer

    name = " ".join((reviewer or who(folder if folder.is_dir() else Path())).split())
    if not any(letter.isalnum() for letter in name):
        raise typer.BadParameter("Give a name.", param_hint="--reviewer")
    return open_viewer(folder, Reviewer(name, aided))


def view(
    folder: Results,
    port: Annotated[int, typer.Option(min=0, max=65535, help="On this machine only. 0 takes any free one.")] = 8642,
    reviewer: Name = None,
    unaided: Annotated[bool, typer.Option("--unaided", help="Hide the model's output.")] = False,
) -> None:
    """Review and correct predictions on their images, in the browser."""
    from mastos.view.server import listen
    from mastos.view.viewer import DOES_NOT_COUNT

    viewer = _viewer(folder, reviewer, not unaided)
    name, mode = viewer.reviewer.name, ", unaided" if unaided else ""
    if viewer.is_compromised:
        print(DOES_NOT_COUNT)
    server, address = listen(viewer, port)
    print(f"{len(viewer.cases)} cases, for {name}{mode}. Ctrl+C ends it.")
    print(f"Corrections are saved in {viewer.source.reviews}\nOpen {address}", flush=True)
    server.serve_forever()


def patients(
    results: Annotated[
        list[Path], typer.Argument(metavar="RESULTS...", help="Folders from `mastos predict`, or outputs/<name>.")
    ],
    out: OutFolder,
    receptors: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="With patient_id, site, er, pr, her2, and any ki67 and side.")
    ] = None,
    site: Annotated[str, typer.Option(metavar="NAME", help="The site of every row that names none.")] = "",
    ki67_cut: Ki67Cut = 14,
) -> None:
    """Write one printable page a patient, with the results of every task."""
    from mastos.report.wording import counted
    from mastos.view.patients.pages import INDEX

    breasts = mastos.patients(results, out=out, receptors=receptors, site=site, ki67_cut=ki67_cut)
    print(f"Wrote {out / INDEX}: {counted(breasts['page'].nunique(), 'patient')}.")
    print(f"{breasts['signed'].sum()} of their {counted(breasts['results'].sum(), 'result')} are signed.")
    for column, said in (
        ("disagreements", "whose sources disagree"),
        ("notes", "with a note on results that are kept apart"),
    ):
        if count := breasts["page"][breasts[column] != ""].nunique():
            print(f"Patients {said}: {count}.")
    if (breasts["site"] == "").any() and len(results) > 1:
        print("Results without a site are joined to no others. If they are all of one site, name it with --site.")
    if (breasts["synthetic"] == "true").any():
        print("These rest on synthetic data, and are marked so. They say nothing about patients.")


@corrections.command()
def export(
    folder: Results,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: data/<task> of the study that holds the results.")
    ] = None,
) -> None:
    """Turn signed-off cases into annotations, masks and readers' scores, which `dvc repro` then takes."""
    from mastos.view.viewer import open_viewer

    print(*open_viewer(folder).export(out), sep="\n")


@corrections.command(name="import")
def import_(
    folder: Results,
    files: Annotated[list[Path], typer.Argument(metavar="GEOJSON...", help="Each named after its slide.")],
    case: Annotated[str | None, typer.Option(help="Its case, where the name does not say.")] = None,
    reviewer: Name = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a sign-off, or cells that were corrected before.")
    ] = False,
) -> None:
    """Take Ki67 counts that were corrected in QuPath, and sign them off."""
    viewer = _viewer(folder, reviewer)
    for path in files:
        print(f"{path}: {viewer.import_file(path, case, overwrite)}.")


@corrections.command()
def summary(folder: Results) -> None:
    """Compare the time unaided, assisted and of the model alone, and list the signed-off cases."""
    from mastos.view.signatures import write_summary
    from mastos.view.sources import open_source

    print(write_summary(open_source(folder).reviews))
