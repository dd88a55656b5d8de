import errno
from pathlib import Path

import gdcm
import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.sr.codedict import codes

from mastos.imaging.mammogram import read_mammogram, read_mask
from mastos.runtime.errors import InputError
from tests.support.images import dicom, mass, save, save_dicom

IMAGE, MASK = mass()
STORED = np.rint(IMAGE * 4095).astype(np.uint16)
SCALE = (0.2, 0.2)


def save_itk(path, pixels, spacing=(0.2, 0.2), origin=None):
    image = SimpleITK.GetImageFromArray(pixels)
    image.SetSpacing(spacing)
    image.SetOrigin(origin or (0,) * pixels.ndim)
    SimpleITK.WriteImage(image, path)
    return path


def assert_is_the_image(mammogram):
    np.testing.assert_allclose(mammogram.pixels, STORED / 4095, atol=1e-6)
    assert mammogram.spacing_mm == pytest.approx(SCALE)


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_flat_formats_keep_their_depth_and_need_a_stated_scale(tmp_path, suffix):
    path = save(tmp_path / f"a.{suffix}", STORED)
    assert_is_the_image(read_mammogram(path, SCALE))
    with pytest.raises(InputError, match=r"spacing_mm.*--spacing-mm"):
        read_mammogram(path)


@pytest.mark.parametrize("suffix", ["nii.gz", "nrrd"])
def test_itk_formats_flat_or_one_voxel_thick(tmp_path, suffix):
    assert_is_the_image(read_mammogram(save_itk(tmp_path / f"a.{suffix}", STORED)))
    assert_is_the_image(read_mammogram(save_itk(tmp_path / f"b.{suffix}", STORED[None], (0.2, 0.2, 5))))
    assert read_mammogram(save_itk(tmp_path / f"c.{suffix}", STORED, (0.1, 0.3))).spacing_mm == pytest.approx(
        (0.3, 0.1)
    )
    with pytest.raises(InputError, match="1 × 1 mm in the header"):
        read_mammogram(save_itk(tmp_path / f"d.{suffix}", STORED, (1, 1)))


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEG2000Lossless, uid.JPEGLSLossless])
def test_compressed_dicom(tmp_path, syntax):
    dataset = dicom(STORED)
    dataset.compress(syntax)
    assert_is_the_image(read_mammogram(save_dicom(tmp_path / "no-suffix", dataset)))


def lossless_jpeg(tmp_path):
    reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
    reader.SetFileName(str(save_dicom(tmp_path / "plain.dcm", dicom(STORED))))
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.JPEGLosslessProcess14_1))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName(str(tmp_path / "jpeg.dcm"))
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()
    return tmp_path / "jpeg.dcm"


def test_lossless_jpeg(tmp_path):
    path = lossless_jpeg(tmp_path)
    assert pydicom.dcmread(path).file_meta.TransferSyntaxUID == uid.JPEGLosslessSV1
    assert_is_the_image(read_mammogram(path))


@pytest.mark.parametrize("damage", ["header", "cut"])
def test_a_damaged_jpeg_stream_is_refused_and_not_filled_in(tmp_path, damage):
    dataset = pydicom.dcmread(lossless_jpeg(tmp_path))
    (frame,) = pydicom.encaps.generate_frames(dataset.PixelData, number_of_frames=1)
    broken = frame[:4] + bytes(40) + frame[44:] if damage == "header" else frame[: len(frame) // 2]
    dataset.PixelData = pydicom.encaps.encapsulate([broken])
    with pytest.raises(InputError, match="does not decode"):
        read_mammogram(save_dicom(tmp_path / "broken.dcm", dataset))


@pytest.mark.parametrize("tags", [{}, {"PresentationLUTShape": "INVERSE"}])
def test_monochrome1_is_inverted_once(tmp_path, tags):
    assert_is_the_image(read_mammogram(save_dicom(tmp_path / "a.dcm", dicom(4095 - STORED, "MONOCHROME1", **tags))))


def test_rescale_then_window_then_inversion(tmp_path):
    tags = {"RescaleSlope": 2, "RescaleIntercept": -100, "WindowCenter": [3900.5, 9], "WindowWidth": [4001, 9]}
    read = read_mammogram(save_dicom(tmp_path / "a.dcm", dicom(STORED, "MONOCHROME1", **tags)))
    np.testing.assert_allclose(read.pixels, 1 - np.clip((STORED * 2.0 - 100 - 1900) / 4000, 0, 1), atol=1e-6)


@pytest.mark.parametrize("bits", [8, 16])
def test_a_voi_lut_outranks_the_window(tmp_path, bits):
    table, entries = Dataset(), np.rint(np.linspace(0, 1, 4096) ** 2 * (2**bits - 1))
    table.add_new("LUTDescriptor", "US", [4096, 0, bits])
    table.add_new("LUTData", "US", entries.astype(int).tolist())
    dataset = dicom(STORED, VOILUTSequence=[table], WindowCenter=10, WindowWidth=5)
    np.testing.assert_allclose(
        read_mammogram(save_dicom(tmp_path / "a.dcm", dataset)).pixels, entries[STORED] / entries[-1], atol=1e-6
    )


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"ImagerPixelSpacing": [0.1, 0.2]}, (0.1, 0.2)),
        ({"EstimatedRadiographicMagnificationFactor": 2}, (0.1, 0.1)),
        ({"EstimatedRadiographicMagnificationFactor": 2, "PixelSpacing": [0.2, 0.2]}, (0.1, 0.1)),
        ({"EstimatedRadiographicMagnificationFactor": 2, "PixelSpacing": [0.15, 0.15]}, (0.15, 0.15)),
        ({"ImagerPixelSpacing": None, "NominalScannedPixelSpacing": [0.05, 0.05]}, (0.05, 0.05)),
    ],
)
def test_the_spacing_is_the_one_at_the_breast(tmp_path, tags, expected):
    assert read_mammogram(save_dicom(tmp_path / "a.dcm", dicom(STORED, **tags))).spacing_mm == expected


def test_the_calibration_images_200_px_bar_is_50_mm(reference):
    assert read_mammogram(reference / "mammograms" / "dicom" / "MG_Explicit_Little.dcm").spacing_mm[1] * 200 == 50


@pytest.mark.parametrize("name", ["MG1_J2KI", "cbis_full_rle.dcm"])
def test_real_mammograms_match_another_decoder(reference, name):
    path = reference / "mammograms" / "dicom" / name
    other = SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path, imageIO="GDCMImageIO"))[0]
    assert np.abs(read_mammogram(path, (0.05, 0.05)).pixels - other / other.max()).max() < 1e-3


def test_the_modality_and_voi_lut_patterns_show_one_picture(reference):
    first, second = (
        read_mammogram(reference / "mammograms" / "dicom" / name, SCALE) for name in ("mlut_18.dcm", "vlut_04.dcm")
    )
    assert np.abs(first.pixels - second.pixels).mean() < 0.01


def test_bad_images_say_what_they_are(tmp_path):
    whole = save_dicom(tmp_path / "whole.dcm", dicom(STORED)).read_bytes()
    for name, content in {
        "empty.png": b"",
        "text.dcm": b"hello" * 99,
        "cut.dcm": whole[:9000],
        "x.nrrd": b"NRRD",
    }.items():
        (tmp_path / name).write_bytes(content)
    save(tmp_path / "flat.png", np.full((9, 9), 7, np.uint8))
    save(tmp_path / "colour.png", np.random.default_rng(0).integers(0, 255, (9, 9, 3), dtype=np.uint8))
    save_dicom(tmp_path / "stack.dcm", dicom(np.stack([STORED] * 3)))
    expected = {
        "empty.png": "an empty file",
        "text.dcm": "no pixel data",
        "cut.dcm": "does not decode",
        "x.nrrd": "does not decode",
    }
    for name, message in (
        expected | {"flat.png": "one grey level", "colour.png": "colour", "stack.dcm": "stack of 3"}
    ).items():
        with pytest.raises(InputError, match=message):
            read_mammogram(tmp_path / name, SCALE)


def test_a_failing_disk_is_not_bad_input(tmp_path, monkeypatch):
    path = save(tmp_path / "a.png", STORED)

    def failing(_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(Path, "read_bytes", failing)
    with pytest.raises(OSError, match="Input/output"):
        read_mammogram(path, SCALE)


@pytest.fixture
def image(tmp_path):
    return read_mammogram(save_itk(tmp_path / "image.nrrd", STORED))


@pytest.mark.parametrize("value", [1, 255])
def test_masks_of_either_convention(tmp_path, image, value):
    assert (read_mask(save(tmp_path / "m.png", MASK.astype(np.uint8) * value), image) == MASK).all()
    assert (read_mask(save_itk(tmp_path / "m.nii", MASK.astype(np.uint8) * value), image) == MASK).all()


def test_masks_that_cannot_be_right_are_refused(tmp_path, image):
    mask = MASK.astype(np.uint8)
    for message, path in {
        "an empty one": save(tmp_path / "a.png", mask * 0),
        "250 × 200 px, like its image, found 200 × 250": save(tmp_path / "b.png", mask.T),
        "3 values": save(tmp_path / "c.png", mask + np.roll(mask, 5, axis=0)),
        "corners": save(tmp_path / "d.png", 1 - mask),
        "found 0.1 mm": save_itk(tmp_path / "e.nrrd", mask, (0.1, 0.1)),
        "origin": save_itk(tmp_path / "f.nrrd", mask, origin=(5, 0)),
    }.items():
        with pytest.raises(InputError, match=message):
            read_mask(path, image)


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_dicom_seg_written_by_highdicom(tmp_path, kind):
    blank = dict.fromkeys(
        ["PatientBirthDate", "PatientSex", "StudyID", "StudyDate", "StudyTime", "AccessionNumber"], ""
    )
    ids = {"StudyInstanceUID": "1.2.3", "SeriesInstanceUID": "1.2.4", "PatientID": "synthetic", "PatientName": "A^B"}
    source = dicom(STORED, PatientOrientation=["A", "R"], **blank, **ids)
    masks = [MASK, np.roll(MASK, 80, axis=1)]
    highdicom.seg.Segmentation(
        [source],
        np.stack(masks, axis=-1)[None].astype(np.uint8),
        kind,
        [highdicom.seg.SegmentDescription(n, "mass", codes.SCT.Tissue, codes.SCT.Mass, "MANUAL") for n in (1, 2)],
        *("1.2.5", 1, "1.2.6", 1, "test", "test", "1", "1"),
    ).save_as(tmp_path / "seg.dcm")
    image = read_mammogram(save_dicom(tmp_path / "a.dcm", source))
    for number, mask in enumerate(masks, 1):
        assert (read_mask(tmp_path / "seg.dcm", image, number) == mask).all()
    with pytest.raises(InputError, match="segments 1, 2"):
        read_mask(tmp_path / "seg.dcm", image)
    with pytest.raises(InputError, match="none that refers to it"):
        read_mask(tmp_path / "seg.dcm", read_mammogram(save_dicom(tmp_path / "b.dcm", dicom(STORED))), 1)


def test_a_real_seg_gives_the_frame_that_refers_to_the_image(reference, tmp_path):
    path = reference / "mammograms" / "dicom" / "liver.dcm"
    seg = pydicom.dcmread(path)
    source = seg.PerFrameFunctionalGroupsSequence[2].DerivationImageSequence[0].SourceImageSequence[0]
    image = dicom(np.eye(512), SOPInstanceUID=source.ReferencedSOPInstanceUID)
    assert (read_mask(path, read_mammogram(save_dicom(tmp_path / "a.dcm", image))) == seg.pixel_array[2]).all()


def test_a_mirrored_mask_is_refused_on_an_image_without_axes(tmp_path):
    image = read_mammogram(save(tmp_path / "a.png", STORED), SCALE)
    mask = SimpleITK.GetImageFromArray(MASK.astype(np.uint8))
    mask.SetDirection((-1, 0, 0, -1))
    SimpleITK.WriteImage(mask, tmp_path / "nibabel.nii")
    assert (read_mask(tmp_path / "nibabel.nii", image) == MASK).all()
    SimpleITK.WriteImage(SimpleITK.Flip(mask, [False, True]), tmp_path / "mirrored.nii")
    with pytest.raises(InputError, match="direction"):
        read_mask(tmp_path / "mirrored.nii", image)
