"""Telling image formats apart without decoding them."""

from pathlib import Path

FORMATS = "DICOM, PNG, TIFF, PGM, JPEG, BMP, NIfTI, NRRD or MetaImage as .mha"
STATED_SPACING_MM = (0.01, 1.0)


def is_dicom(path: Path) -> bool:
    with path.open("rb") as stream:
        head = stream.read(132)
    # Without its preamble, a file starts with one of the first tags of the meta header or of the data set.
    is_bare = head[:2] in (b"\x02\x00", b"\x08\x00") and head[3:4] == b"\x00"
    return head[128:] == b"DICM" or is_bare or path.suffix.lower() in (".dcm", ".dicom")


def is_itk(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz", ".nrrd", ".mha"))


def has_no_scale(name: str) -> bool:
    return name.lower().endswith((".png", ".tif", ".tiff", ".pgm", ".jpg", ".jpeg", ".bmp"))
