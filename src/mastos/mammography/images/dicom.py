"""Pixels and geometry from DICOM images. No tag that tells who the patient is leaves this module."""

import io
import re
import struct
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.encaps import generate_frames
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_modality_lut, apply_voi, apply_windowing
from pydicom.pixels.utils import _get_jpg_parameters

from mastos.core.arrays import Array, Bools
from mastos.core.errors import InputError, bad_input
from mastos.core.formats import is_dicom
from mastos.core.raster import UPRIGHT, Placement, Raster, Spacing, check_extent, decoding

_OTHER_MODALITIES = ("CT", "MR", "US", "PT", "NM", "SM", "XA", "RF", "GM", "XC", "ES", "OP", "OPT", "PX", "IO")
_SOURCE_DISTANCES = ("DistanceSourceToDetector", "DistanceSourceToPatient")
# An image of the multi-frame kind, such as tomosynthesis's generated 2D view, keeps these tags in functional groups.
_GROUPS = {
    "PixelMeasuresSequence": ("PixelSpacing",),
    "PlanePositionSequence": ("ImagePositionPatient",),
    "PlaneOrientationSequence": ("ImageOrientationPatient",),
    "PatientOrientationInFrameSequence": ("PatientOrientation",),
    "FramePixelDataPropertiesSequence": ("ImagerPixelSpacing",),
    "PixelValueTransformationSequence": ("RescaleIntercept", "RescaleSlope"),
    "FrameVOILUTSequence": ("WindowCenter", "WindowWidth", "VOILUTFunction", "VOILUTSequence"),
    "XRayGeometrySequence": ("EstimatedRadiographicMagnificationFactor", *_SOURCE_DISTANCES),
}
# The view modifier "Magnification", in SNOMED CT and in its older form.
_MAGNIFIED = ("399163009", "R-102D6")
_MOST_MAGNIFICATION = 3.0
_JPEG = (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_END_OF_JPEG = b"\xff\xd9"
# With this name and `is_available`, this module is a pydicom plugin. Of pydicom's own for lossless JPEG, one is GPL,
# and GDCM can take the whole process down on a damaged stream, and a cohort with it.
DECODER_DEPENDENCIES = dict.fromkeys((*_JPEG, *uid.JPEGLSTransferSyntaxes), ("imagecodecs",))
# Named, so that the pixels do not depend on what else happens to be installed.
_PLUGINS = {
    uid.RLELossless: "pydicom",
    uid.JPEGBaseline8Bit: "pillow",
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pylibjpeg"),
    **dict.fromkeys(DECODER_DEPENDENCIES, "imagecodecs"),
}


def is_available(syntax: str) -> bool:
    """Tell pydicom whether this plugin decodes the transfer syntax."""
    return syntax in DECODER_DEPENDENCIES


def decode_frame(stream: bytes, runner: Any) -> bytes:
    """Return the pixels of one frame as little-endian bytes, as pydicom expects of a plugin."""
    # libjpeg would fill in the missing part of a stream that was cut short.
    if _END_OF_JPEG not in stream[-16:]:
        raise ValueError("the JPEG stream is cut short")
    decode = imagecodecs.jpeg8_decode if runner.transfer_syntax in _JPEG else imagecodecs.jpegls_decode
    pixels = decode(stream)
    if pixels.shape[:2] != (runner.rows, runner.columns):
        raise ValueError("the JPEG stream has another size than the header")
    return bytes(pixels.astype(f"<u{runner.bits_allocated // 8}").tobytes())


for _syntax in DECODER_DEPENDENCIES:
    get_decoder(_syntax).add_plugin("imagecodecs", (__name__, "decode_frame"))


def open_dicom(path: Path) -> Dataset:
    """Return the data set of a DICOM image, with its decoder chosen and its pixels not yet decoded."""
    # Old archives hold files without the preamble and meta header, in DICOM's default encoding.
    dataset = pydicom.dcmread(io.BytesIO(path.read_bytes()), force=True)
    if "PixelData" not in dataset:
        raise bad_input("a DICOM image", "a file with no pixel data", "Export or copy it again.", path)
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    dataset.pixel_array_options(decoding_plugin=_PLUGINS.get(dataset.file_meta.TransferSyntaxUID, ""))
    return dataset


def stored_pixels(dataset: Dataset, path: Path) -> Array:
    """Return the decoded pixels, after checking that they are one image of a size that fits in memory."""
    check_extent(path, dataset.Rows, dataset.Columns, int(dataset.get("NumberOfFrames") or 1))
    if dataset.file_meta.TransferSyntaxUID.is_compressed:
        check_extent(path, *_stream_extent(next(generate_frames(dataset.PixelData, number_of_frames=1))))
    return dataset.pixel_array


def _stream_extent(stream: bytes) -> tuple[int, int]:
    """Return the rows and columns in a compressed stream's own header, which a decoder believes over DICOM's."""
    if stream.startswith(b"\xff\xd8"):
        stated = _get_jpg_parameters(stream)
        return stated.get("height", 0), stated.get("width", 0)
    # JPEG 2000's size marker follows the start of its codestream.
    start = stream.find(b"\xff\x4f\xff\x51", 0, 4096)
    width, height = struct.unpack_from(">II", stream, start + 8) if start >= 0 else (0, 0)
    return height, width


def _require_mammogram(dataset: Dataset, path: Path) -> None:
    """Refuse what the tags show to be no 2D mammogram. Scanned films often call themselves `OT`, `RG` or nothing."""
    kinds, part = set(dataset.get("ImageType") or []), str(dataset.get("BodyPartExamined") or "BREAST").upper()
    if (modality := dataset.get("Modality")) == "SEG":
        raise bad_input("a mammogram", "a DICOM segmentation", "Give this file as the mask.", path)
    if modality in _OTHER_MODALITIES:
        raise bad_input("a mammogram", f"an image of modality {modality}", "Leave it out.", path)
    # Mammography units write the body part in the local language.
    if "SPECIMEN" in part or (modality != "MG" and not re.search("BREAST|MAM|BRUST|SEIN", part)):
        raise bad_input("a mammogram", f"another body part, in modality {modality}", "Leave it out.", path)
    if kinds & {"SUBTRACTION", "RECOMBINED"}:
        raise bad_input("a plain mammogram", "a contrast subtraction", "Export the low-energy view.", path)
    kind = uid.UID(dataset.get("SOPClassUID") or "").name
    if (kinds & {"TOMOSYNTHESIS", "TOMO_PROJ", "VOLUME"} or "Tomosynthesis" in kind) and "GENERATED_2D" not in kinds:
        raise bad_input("a 2D mammogram", "tomosynthesis", "Export the 2D view.", path)
    if "For Processing" in kind or dataset.get("PresentationIntentType") == "FOR PROCESSING":
        remedy = "Its grey levels are the detector's, and do not compare. Export its FOR PRESENTATION twin."
        raise bad_input("a mammogram for presentation", "one for processing", remedy, path)


def frame_tags(dataset: Dataset, frame: int = 0) -> Dataset:
    """Return the frame's scale, position and window, from its functional groups or else the top level."""
    shared, each = (dataset.get(f"{kind}FunctionalGroupsSequence") or [] for kind in ("Shared", "PerFrame"))
    tags = Dataset()
    for name, keywords in _GROUPS.items():
        items = [groups.get(name)[0] for groups in (*each[frame : frame + 1], *shared[:1]) if groups.get(name)]
        for keyword in keywords:
            stated = [item[keyword] for item in (*items, dataset) if keyword in item and not item[keyword].is_empty]
            if stated:
                tags.add(stated[0])
    return tags


def geometry(pixels: Array, tags: Dataset) -> Raster:
    """Return the pixels with where `frame_tags` says that they lie."""
    cosines, position = tags.get("ImageOrientationPatient"), tags.get("ImagePositionPatient")
    placement = None
    if cosines or position:
        axes = np.array(cosines, float).reshape(2, 3)[::-1] if cosines else UPRIGHT.axes
        placement = Placement(np.array(position or UPRIGHT.origin_mm, float), axes)
    spacings = tuple(filter(None, [_pair(tags, "PixelSpacing")]))
    return Raster(pixels, spacings, placement, orientation_of(tags))


def orientation_of(tags: Dataset) -> tuple[str, str] | None:
    """Return the Patient Orientation along a row and down a column, or None if it is not stated."""
    if "PatientOrientation" not in tags or tags["PatientOrientation"].VM != 2 or not all(tags.PatientOrientation):
        return None
    return str(tags.PatientOrientation[0]), str(tags.PatientOrientation[1])


def read_dicom(path: Path) -> Raster:
    """Return the image as a viewer shows it: modality LUT, then VOI LUT or window, then dense tissue bright."""
    dataset = open_dicom(path)
    _require_mammogram(dataset, path)
    pixels, tags = stored_pixels(dataset, path), frame_tags(dataset)
    # An empty tag says nothing, but pydicom would try to apply it.
    for keyword in (keyword for keywords in _GROUPS.values() for keyword in keywords):
        dataset.pop(keyword, None)
    dataset.update(tags)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        raise bad_input("a grey image", "palette colour", "Export the mammogram itself.", path)
    if dataset.PhotometricInterpretation.startswith("MONOCHROME"):
        pixels = _as_shown(pixels, dataset)
    magnification, doubt = _magnification(dataset)
    return replace(
        geometry(pixels, tags),
        spacings=_spacings(dataset, magnification),
        doubtful_scale="" if _corrected_spacing(dataset) else doubt,
        instance_uid=dataset.get("SOPInstanceUID"),
        has_burned_in_text=str(dataset.get("BurnedInAnnotation")).upper() == "YES",
    )


def _as_shown(stored: Array, dataset: Dataset) -> Array:
    pixels = apply_modality_lut(stored, dataset)
    if dataset.get("VOILUTSequence"):
        # pydicom 3.0 indexes the table with the type of its entries, so 8-bit entries would wrap at 256.
        dataset.VOILUTSequence[0].LUTDescriptor[2] = 16
        pixels = apply_voi(np.rint(pixels).astype(np.int32), dataset)
    elif dataset.get("WindowCenter") is not None and dataset.get("WindowWidth"):
        pixels = apply_windowing(pixels, dataset)
    # A conformant file states one inversion in both tags.
    is_inverted = dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"
    if is_inverted:
        pixels = float(pixels.max()) - pixels
    # Padding is no part of the picture. Unless it is plain black already, it becomes as dark as the darkest pixel.
    padding = _padding(stored, dataset) & (stored != (2**dataset.BitsStored - 1 if is_inverted else 0))
    if not padding.any():
        return pixels
    return np.where(padding, 0 if padding.all() else pixels[~padding].min(), pixels)


def _padding(stored: Array, dataset: Dataset) -> Bools:
    """Return which pixels are padding: one stored value, or all from that to a limit (PS3.3 C.7.5.1.1.2)."""
    ends = [dataset.get(keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    if ends[0] is None:
        return np.zeros(stored.shape, bool)
    # Writers confuse the tag's signed and unsigned forms.
    dtype = np.int16 if dataset.PixelRepresentation else np.uint16
    values = np.array([end for end in ends if end is not None]).astype(dtype)
    return (stored >= int(values.min())) & (stored <= int(values.max()))


def _magnification(dataset: Dataset) -> tuple[float, str]:
    """Return how much larger the breast is on the detector, and why that cannot be believed, if it cannot.

    PS3.3 C.8.11.5 defines the factor as the source's distance to the detector over its distance to the patient.
    """
    stated = float(dataset.get("EstimatedRadiographicMagnificationFactor") or 0)
    detector, patient = (float(dataset.get(keyword) or 0) for keyword in _SOURCE_DISTANCES)
    by_distance = detector / patient if detector and patient else 0
    factor = stated or by_distance or 1
    views = dataset.get("ViewCodeSequence") or []
    modifiers = [code for view in views for code in view.get("ViewModifierCodeSequence") or []]
    if not 0.95 <= factor <= _MOST_MAGNIFICATION:
        return 1, f"a magnification of {factor:.3g}"
    if stated and 1 <= by_distance <= _MOST_MAGNIFICATION and not 0.8 < by_distance / stated < 1.25:
        return factor, f"a magnification factor of {stated:.3g}, and source distances that give {by_distance:.3g}"
    if factor == 1 and any(code.get("CodeValue") in _MAGNIFIED for code in modifiers):
        return factor, "a magnification view that does not say by how much"
    return factor, ""


def _corrected_spacing(dataset: Dataset) -> Spacing | None:
    """Return Pixel Spacing, which holds at the patient unless it only repeats the detector's (PS3.3 10.7.1.1)."""
    patient, detector = _pair(dataset, "PixelSpacing"), _pair(dataset, "ImagerPixelSpacing")
    return patient if patient != detector or dataset.get("PixelSpacingCalibrationType") else None


def _spacings(dataset: Dataset, magnification: float) -> tuple[Spacing, ...]:
    detector, film = _pair(dataset, "ImagerPixelSpacing"), _pair(dataset, "NominalScannedPixelSpacing")
    estimated = (detector[0] / magnification, detector[1] / magnification) if detector else None
    return tuple(spacing for spacing in (_corrected_spacing(dataset), estimated, detector, film) if spacing)


def _pair(dataset: Dataset, keyword: str) -> Spacing | None:
    if keyword not in dataset or dataset[keyword].VM != 2:
        return None
    return float(dataset[keyword][0]), float(dataset[keyword][1])


def stated_side(path: Path) -> str:
    """Return the breast that an image's header names, such as `L`. Another format, or a missing file, names none."""
    if not (path.is_file() and is_dicom(path)):
        return ""
    with suppress(InputError), decoding(path):
        header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
        return str(header.get("ImageLaterality") or header.get("Laterality") or "")
    return ""
