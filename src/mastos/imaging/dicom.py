"""Pixels and spacing from DICOM images and segmentations. No other tag leaves this module."""

import io
import re
import struct
from pathlib import Path

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.encaps import generate_frames
from pydicom.pixels.processing import apply_modality_lut, apply_voi, apply_windowing
from pydicom.pixels.utils import _get_jpg_parameters

from mastos.imaging import dicom_jpeg
from mastos.imaging.raster import Raster, Spacing, check_extent
from mastos.runtime.arrays import Array
from mastos.runtime.errors import bad_input

_OTHER_MODALITIES = ("CT", "MR", "US", "PT", "NM", "SM", "XA", "RF", "GM", "XC", "ES", "OP", "OPT", "PX", "IO")
# Named, so that the pixels do not depend on what else happens to be installed.
_PLUGINS = {
    uid.RLELossless: "pydicom",
    uid.JPEGBaseline8Bit: "pillow",
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pylibjpeg"),
    **dict.fromkeys(dicom_jpeg.DECODER_DEPENDENCIES, dicom_jpeg.PLUGIN),
}


def _open(path: Path) -> Dataset:
    # Old archives hold files without the preamble and meta header, in DICOM's default encoding.
    dataset = pydicom.dcmread(io.BytesIO(path.read_bytes()), force=True)
    if "PixelData" not in dataset:
        raise bad_input("a DICOM image", "a file with no pixel data", "Export or copy it again.", path)
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    dataset.pixel_array_options(decoding_plugin=_PLUGINS.get(dataset.file_meta.TransferSyntaxUID, ""))
    return dataset


def _stored_pixels(dataset: Dataset, path: Path) -> Array:
    check_extent(path, dataset.Rows, dataset.Columns, int(dataset.get("NumberOfFrames") or 1))
    if dataset.file_meta.TransferSyntaxUID.is_compressed:
        check_extent(path, *_stream_extent(next(generate_frames(dataset.PixelData, number_of_frames=1))))
    return dataset.pixel_array


def _stream_extent(stream: bytes) -> tuple[int, int]:
    """A decoder believes the stream's own header, whatever DICOM's says."""
    if stream.startswith(b"\xff\xd8"):
        stated = _get_jpg_parameters(stream)
        return stated.get("height", 0), stated.get("width", 0)
    # JPEG 2000's size marker follows the start of its codestream.
    start = stream.find(b"\xff\x4f\xff\x51", 0, 4096)
    width, height = struct.unpack_from(">II", stream, start + 8) if start >= 0 else (0, 0)
    return height, width


def _require_mammogram(dataset: Dataset, path: Path) -> None:
    """As far as the tags tell. Scanned films often call themselves `OT`, `RG` or nothing."""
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


def read_dicom(path: Path) -> Raster:
    """The image as a viewer shows it: modality LUT, then VOI LUT or window, then dense tissue bright."""
    dataset = _open(path)
    _require_mammogram(dataset, path)
    pixels = _stored_pixels(dataset, path)
    photometric = dataset.PhotometricInterpretation
    if photometric == "PALETTE COLOR":
        raise bad_input("a grey image", "palette colour", "Export the mammogram itself.", path)
    if photometric.startswith("MONOCHROME"):
        pixels = apply_modality_lut(pixels, dataset)
        if dataset.get("VOILUTSequence"):
            # pydicom 3.0 indexes the table with the type of its entries, so 8-bit entries would wrap at 256.
            dataset.VOILUTSequence[0].LUTDescriptor[2] = 16
            pixels = apply_voi(np.rint(pixels).astype(np.int32), dataset)
        elif dataset.get("WindowCenter") is not None and dataset.get("WindowWidth"):
            pixels = apply_windowing(pixels, dataset)
        # A conformant file states one inversion in both tags.
        if photometric == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE":
            pixels = float(pixels.max()) - pixels
    cosines = dataset.get("ImageOrientationPatient")
    direction = tuple(float(cosines[index]) for index in (0, 3, 1, 4)) if cosines else None
    return Raster(pixels, _spacings(dataset), direction=direction, instance_uid=dataset.get("SOPInstanceUID"))


def _spacings(dataset: Dataset) -> tuple[Spacing, ...]:
    """PS3.3 10.7.1.1: Pixel Spacing is corrected to the patient, unless it only repeats the detector's."""
    patient, detector, film = (
        _pair(dataset, keyword) for keyword in ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing")
    )
    corrected = patient if patient != detector or dataset.get("PixelSpacingCalibrationType") else None
    magnification = float(dataset.get("EstimatedRadiographicMagnificationFactor") or 1)
    estimated = (detector[0] / magnification, detector[1] / magnification) if detector else None
    return tuple(spacing for spacing in (corrected, estimated, detector, film) if spacing)


def _pair(dataset: Dataset, keyword: str) -> Spacing | None:
    if keyword not in dataset or dataset[keyword].VM != 2:
        return None
    return float(dataset[keyword][0]), float(dataset[keyword][1])


def read_dicom_mask(path: Path, image_uid: str | None, segment: int | None) -> Raster:
    """A segmentation's frame for this image, or the stored values of a mask saved as a DICOM image."""
    dataset = _open(path)
    if dataset.get("Modality") != "SEG":
        return Raster(_stored_pixels(dataset, path))
    check_extent(path, dataset.Rows, dataset.Columns)
    frames = dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)
    own = dataset.get("PerFrameFunctionalGroupsSequence") or [Dataset()] * len(frames)
    shared = (dataset.get("SharedFunctionalGroupsSequence") or [Dataset()])[0]
    found: list[tuple[int, Array]] = []
    for frame, groups in zip(frames, own, strict=True):
        derivations = groups.get("DerivationImageSequence") or shared.get("DerivationImageSequence") or []
        sources = {s.ReferencedSOPInstanceUID for d in derivations for s in d.get("SourceImageSequence", [])}
        if image_uid and sources and image_uid not in sources:
            continue
        if dataset.SegmentationType == "LABELMAP":
            found += [(int(number), frame == number) for number in np.unique(frame) if number]
        else:
            identity = groups.get("SegmentIdentificationSequence") or shared.SegmentIdentificationSequence
            half = (dataset.get("MaximumFractionalValue") or 1) / 2
            found.append((int(identity[0].ReferencedSegmentNumber), frame >= half))
    if not found:
        remedy = "Give the SEG that was drawn on this mammogram."
        raise bad_input("a segmentation of this image", "none that refers to it", remedy, path)
    chosen = [mask for number, mask in found if segment in (None, number)]
    if len(chosen) != 1:
        numbers = ", ".join(map(str, sorted({number for number, _ in found})))
        remedy = "Name one segment, of one frame, in the `mask_segment` column or with --segment."
        raise bad_input("one lesion", f"{len(found)} frames, of segments {numbers}", remedy, path)
    return Raster(chosen[0])
