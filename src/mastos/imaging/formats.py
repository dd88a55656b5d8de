"""Telling image formats apart without decoding them."""

from pathlib import Path

FORMATS = "DICOM, PNG, TIFF, PGM, JPEG, BMP, NIfTI or NRRD"
STATED_SPACING_MM = (0.01, 1.0)


def is_dicom(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(132)[128:] == b"DICM" or path.suffix.lower() in (".dcm", ".dicom")


def is_itk(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz", ".nrrd"))


def has_no_scale(name: str) -> bool:
    return name.lower().endswith((".png", ".tif", ".tiff", ".pgm", ".jpg", ".jpeg", ".bmp"))
