"""Commands that label, measure or predict cases."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import mastos
from mastos.cli.arguments import (
    BAD_INPUT,
    HeaderIsWrong,
    Ki67Cut,
    Mpp,
    Name,
    OutFile,
    OutFolder,
    Overwrite,
    Regions,
    Segment,
    Spacing,
)


class Rule(StrEnum):
    ST_GALLEN = "st-gallen"
    RECEPTORS_ONLY = "receptors-only"


def labels(
    table: Annotated[Path, typer.Argument(help="With patient_id, er, pr, her2 and optionally her2_ish, ki67.")],
    rule: Annotated[Rule, typer.Option(help="receptors-only is for cohorts without Ki-67.")],
    out: OutFile,
    ki67_cut: Ki67Cut = 14,
    ki67: Annotated[Path | None, typer.Option(metavar="CSV", help="Take Ki-67 from ki67's predictions.csv.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Turn receptor results into molecular subtypes."""
    from mastos.cohort.tables import write_result
    from mastos.core.files import refuse_overwriting

    refuse_overwriting(out, table, *filter(None, [ki67]))
    labelled = mastos.labels(table, rule.value, ki67_cut=ki67_cut, ki67=ki67)
    write_result(out, labelled, overwrite)
    print(f"Wrote {out}: {len(labelled)} patients under {labelled['label_rule'].iloc[0]}.")
    if "synthetic" in labelled:
        print("These labels rest on synthetic data, and are marked so. They say nothing about patients.")
    for answer, count in (
        labelled["subtype"].replace("", None).fillna("no subtype: " + labelled["reason"]).value_counts().items()
    ):
        print(f"{count:6}  {answer}")


def radiomics(
    image: Path,
    mask: Annotated[Path, typer.Option(help="A picture, NIfTI, NRRD or MetaImage file, or a DICOM SEG.")],
    out: OutFile,
    spacing_mm: Spacing = None,
    segment: Segment = None,
    pixel_mm: Annotated[float, typer.Option(help="Resample to this pixel size.")] = 0.2,
    bins: Annotated[int, typer.Option(help="Grey levels for texture.")] = 32,
    wavelets: Annotated[bool, typer.Option("--wavelets", help="Add 372 wavelet features.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Measure one lesion's 102 PyRadiomics features."""
    from mastos.cohort.tables import write_result
    from mastos.core.files import refuse_overwriting

    refuse_overwriting(out, image, mask)
    features = mastos.radiomics(
        image, mask, spacing_mm=spacing_mm, segment=segment, pixel_mm=pixel_mm, bins=bins, wavelets=wavelets
    )
    write_result(out, features, overwrite)
    print(f"Wrote {features.shape[1]} features to {out}.")


def _covariates(stated: list[str]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for name, sign, value in (own.partition("=") for own in stated):
        if not sign:
            raise mastos.bad_input("NAME=VALUE after --covariate, such as age=63", repr(name), "Correct it.")
        values.setdefault(name, []).append(value)
    return values


def predict(
    name: Name,
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Images, or one case table.")],
    out: OutFolder,
    model: Annotated[
        str | None,
        typer.Option(help="A bundle's folder or a models:/ URI, or for ki67 `deconvolution`. Default: the champion."),
    ] = None,
    mask: Annotated[list[Path] | None, typer.Option(help="A lesion mask, once for each image.")] = None,
    box: Annotated[list[str] | None, typer.Option(metavar="X,Y,WIDTH,HEIGHT", help="Or a box, in pixels.")] = None,
    seed: Annotated[list[str] | None, typer.Option(metavar="X,Y", help="Or a point in the lesion.")] = None,
    segment: Segment = None,
    lesion_type: Annotated[str | None, typer.Option(help="mass or calcification.")] = None,
    spacing_mm: Spacing = None,
    mpp: Mpp = None,
    header_is_wrong: HeaderIsWrong = False,
    region: Regions = None,
    covariate: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A covariate of the model, such as age=63, once for each image."),
    ] = None,
    sampling_margin: Annotated[
        float | None,
        typer.Option(
            metavar="POINTS",
            help="Ki67: count only until the global score is known within this margin, or with 0 in full. "
            "Default: as the model was validated.",
        ),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Predict new cases, and draw their pictures."""
    from mastos.core.bundle import FIRST_WITH_CHECKS
    from mastos.report.wording import LOCAL
    from mastos.study.store import OK, UNANSWERED, WITHHELD
    from mastos.study.study import read_study

    predictor = mastos.load_model(model or f"models:/{read_study().endpoint(name).model_name}@champion")
    if name not in ((card := predictor.bundle.card).name, card.task):
        raise mastos.bad_input(f"a model for {name}", f"one for {card.name}", "Correct the name or --model.")
    scale = {"mpp": mpp, "spacing_mm": spacing_mm, "header_is_wrong": header_is_wrong}
    outlines = {
        "region": region,
        "mask": mask,
        "box": box,
        "seed": seed,
        "segment": segment,
        "lesion_type": lesion_type,
    }
    others = {"covariates": _covariates(covariate or []), "sampling_margin": sampling_margin}
    predictions = predictor.predict(inputs, out=out, overwrite=overwrite, **scale, **outlines, **others)

    predicted, troubled = ~predictions["status"].isin(UNANSWERED), predictions[predictions["status"] != OK]
    print(f"Wrote {out / 'predictions.csv'}: {predicted.sum()} of {len(predictions)} cases predicted.")
    print(f"The question of {card.name}: {card.question.title}.")
    for mark, said in (("file", "with a file"), ("site", "from a site")):
        if count := (predictions["trained_on"] == mark).sum():
            print(f"Cases {said} that the model was trained on: {count}. They are no external evidence for it.")
    if (page := out / "overlays" / "index.html").exists():
        print(f"Pictures: {page}\nTo review them: mastos view {out}")
        if card.covariates:
            print(f"The answers also rest on {', '.join(c.name for c in card.covariates)}, which no picture shows.")
    if card.provenance.synthetic:
        print("This model was trained on synthetic data. Its predictions say nothing about patients.")
    if card.format_version < FIRST_WITH_CHECKS:
        print("This model is from an earlier Mastos, and checks less of its input. Train it again for today's checks.")
    for remark in predictor.task.remarks(predictions):
        print(remark)
    for case in predictions[predictions["flags"] != ""].itertuples():
        print(f"Flagged: case {case.case_id!r}: {case.flags}.")
    if predictor.evidence == "local":
        print(LOCAL)
    for case in troubled.itertuples():
        word = WITHHELD if case.status == WITHHELD else "error"
        print(f"{word}: case {case.case_id!r}: {case.reason}", file=sys.stderr)
    if len(troubled):
        raise typer.Exit(BAD_INPUT)
