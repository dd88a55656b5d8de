"""Commands for H&E slides: encoding them, and the review of their most attended tiles."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import mastos
from mastos.cli.arguments import HeaderIsWrong, Mpp, OutFolder, Regions

review = typer.Typer(
    help="A pathologist's blinded review of the top tiles.", no_args_is_help=True, rich_markup_mode=None
)


class Precision(StrEnum):
    FP32 = "fp32"
    INT8 = "int8"


class Stain(StrEnum):
    NONE = "none"
    MACENKO = "macenko"


def encode(
    slides: Annotated[list[Path], typer.Argument(metavar="SLIDE...")],
    out: OutFolder,
    mpp: Mpp = None,
    header_is_wrong: HeaderIsWrong = False,
    region: Regions = None,
    encoder: Annotated[
        str | None,
        typer.Option(
            help="A foundation model such as virchow2, a timm model, hf-hub:OWNER/NAME, or a folder.  "
            "[default: CLAM's ResNet-50]"
        ),
    ] = None,
    recipe: Annotated[
        str | None, typer.Option(help="The foundation model that a folder holds, or none.  [default: by its name]")
    ] = None,
    stain: Annotated[Stain | None, typer.Option(help="Stain normalisation.  [default: none]")] = None,
    precision: Annotated[Precision | None, typer.Option(help="int8 is faster on a CPU.  [default: fp32]")] = None,
    budget: Annotated[
        int | None, typer.Option(metavar="TILES", help="The most tiles of a slide, spread evenly.  [default: all]")
    ] = None,
    params: Annotated[
        Path | None, typer.Option(metavar="YAML", help="Encode as this study's params.yaml does.")
    ] = None,
) -> None:
    """Turn slides into bags of tile features, DIR/<stem>.h5."""
    bags = mastos.encode(
        slides,
        out,
        encoder=encoder,
        recipe=recipe,
        stain=stain and stain.value,
        precision=precision and precision.value,
        budget=budget,
        params=params,
        mpp=mpp,
        header_is_wrong=header_is_wrong,
        region=region,
    )
    for bag in bags:
        if bag.error:
            print(f"error: {bag.error}", file=sys.stderr)
        else:
            about = bag.attributes
            note = f", and {lost} unreadable ones left out" if (lost := about["unreadable_tiles"]) else ""
            how = f", by the recipe {about['recipe']}" if "recipe" in about else ""
            among = f" of {about['tiles'] + skipped}" if (skipped := about.get("skipped_tiles")) else ""
            tiles = f"{about['tiles']}{among} tiles from a slide at {about['slide_mpp']:.4g} µm/px"
            print(f"{bag.path}: {tiles}{how}{note}.", flush=True)
    raise typer.Exit(2 if any(bag.error for bag in bags) else 0)


@review.command()
def export(
    out: OutFolder,
    source: Annotated[
        Path | None,
        typer.Argument(metavar="[DIR]", help="The --out of `mastos predict`, or a study's outputs/<name>."),
    ] = None,
    per_class: Annotated[int, typer.Option(min=1, help="At most this many tiles of each subtype.")] = 100,
    per_patient: Annotated[int, typer.Option(min=1, help="At most this many tiles of each patient.")] = 3,
) -> None:
    """Write a blinded sheet of top tiles, and its key."""
    from mastos.pathology.subtype.patch_review.sheet import FOR_REVIEWER, KEY, export_review
    from mastos.study.blind import require_not_blind
    from mastos.study.study import endpoint_of_outputs, read_study

    source = source or read_study().endpoint("slide_subtype").output()
    if endpoint := endpoint_of_outputs(source):
        require_not_blind(endpoint)
    folder = source / "attention" if (source / "attention").is_dir() else source / "overlays"
    key = export_review(folder, out, per_class, per_patient)
    for name, tiles in key.groupby("subtype"):
        print(f"{len(tiles):6}  tiles of {tiles['patient_id'].nunique()} patients {tiles['by'].iloc[0]} {name}")
    print(f"Give the pathologist {out / FOR_REVIEWER}, and keep {out / KEY} from them.")
    print(f"When it is filled in: mastos review read {out}")


@review.command()
def read(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The --out of `mastos review export`.")],
    sheet: Annotated[Path | None, typer.Option(help="The filled sheet, if it was saved elsewhere.")] = None,
    blank_is_no: Annotated[bool, typer.Option("--blank-is-no", help="Only what is present was marked.")] = False,
) -> None:
    """Count the reviewed features by subtype, and test their differences."""
    from mastos.pathology.subtype.patch_review.results import compare_features, results_folder, write_patch_review
    from mastos.pathology.subtype.patch_review.sheet import FOR_REVIEWER, SHEET, read_review

    sheet = sheet or folder / FOR_REVIEWER / SHEET
    result = compare_features(read_review(folder, sheet, blank_is_no))
    out, name = results_folder(folder, sheet)
    print(write_patch_review(out, result | {"sheet": name}))
    print(f"Report: {out / 'report.html'}")
