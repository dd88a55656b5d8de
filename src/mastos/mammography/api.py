"""`mastos.radiomics`: one lesion's features, without a study."""

from pathlib import Path

import pandas as pd

from mastos.cohort.tables import File
from mastos.core.errors import bad_input
from mastos.core.settings import validate
from mastos.mammography.lesions.measurement import Lesion, measure
from mastos.mammography.settings import LesionSettings, RadiomicsSettings


def radiomics(
    image: File,
    mask: File,
    *,
    spacing_mm: float | None = None,
    segment: int | None = None,
    pixel_mm: float = 0.2,
    bins: int = 32,
    wavelets: bool = False,
) -> pd.DataFrame:
    """Measure one lesion's 102 PyRadiomics features, and print any flag that it raises.

    Args:
        image: A mammogram.
        mask: The lesion's mask: a picture, a NIfTI, NRRD or MetaImage file, or a DICOM SEG.
        spacing_mm: The size of a pixel, which outranks the image's header.
        segment: Which label, layer or segment of the mask, if it has several.
        pixel_mm: The pixel size to resample to.
        bins: The grey levels for texture.
        wavelets: Whether to add 372 wavelet features.

    Returns:
        One row, with a column for each feature.

    Raises:
        InputError: If a file cannot be read, or a model would withhold its answer, as for a mask outside the breast.

    Example:
        >>> mastos.radiomics("scan.pgm", "lesion.pgm", spacing_mm=0.25).shape
        (1, 102)
    """
    settings = validate(RadiomicsSettings, {"pixel_mm": pixel_mm, "bins": bins, "wavelets": wavelets}, None)
    lesion = Lesion(Path(image), None if spacing_mm is None else (spacing_mm, spacing_mm), Path(mask), segment)
    measured = measure(lesion, LesionSettings(radiomics=settings, margin=False))
    if measured.withheld:
        found, _, remedy = measured.withheld.partition(". ")
        raise bad_input("a lesion in a breast", f"that {found}", remedy, lesion.file)
    for flag in measured.flags:
        print(f"Flagged: {flag}.")
    return pd.DataFrame(measured.features)
