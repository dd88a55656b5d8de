"""Arguments and exit codes that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

NOT_PASSED, BAD_INPUT, MACHINE_FAULT = 1, 2, 3

Name = Annotated[str, typer.Argument(help="A task, such as mammo_subtype, or an endpoint.", show_default=False)]
AnyName = Annotated[str | None, typer.Argument(help="One task or endpoint. Default: all.", show_default=False)]
OutFile = Annotated[Path, typer.Option("--out", metavar="CSV", help="The table to write.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what an earlier run wrote to --out.")]
OutFolder = Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder to write to.")]
Spacing = Annotated[float | None, typer.Option("--spacing-mm", help="Pixel size in mm. Outranks the image's header.")]
Segment = Annotated[int | None, typer.Option(help="Which label, layer or segment of the mask, if it has several.")]
HeaderIsWrong = Annotated[bool, typer.Option("--header-is-wrong", help="Use --mpp even against a slide's own scale.")]
Ki67Cut = Annotated[float, typer.Option(min=1, max=99, help="Luminal B from this Ki-67 on, in %.")]
Mpp = Annotated[float | None, typer.Option(help="µm per pixel of the images without a scale.")]
Regions = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="Outlines or TMA cores from QuPath, ImageScope or ASAP. Once for each slide."),
]
