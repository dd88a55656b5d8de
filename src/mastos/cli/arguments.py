"""Arguments and exit codes that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

BAD_INPUT, MACHINE_FAULT = 2, 3

Task = Annotated[str, typer.Argument(help="The task, such as mammo_subtype.", show_default=False)]
AnyTask = Annotated[str | None, typer.Argument(help="One task. Default: all of the study's.", show_default=False)]
OutFile = Annotated[Path, typer.Option("--out", metavar="CSV", help="The table to write.")]
OutFolder = Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder to write to.")]
Spacing = Annotated[float | None, typer.Option("--spacing-mm", help="Pixel size in mm. Outranks the image's header.")]
Regions = Annotated[
    list[Path] | None, typer.Option(metavar="GEOJSON", help="Read only what QuPath outlined. Once for each slide.")
]
