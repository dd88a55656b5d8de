"""A model that is given the wrong kind of image refuses or flags it."""

import json
import struct
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames

from mastos.core.errors import InputError
from mastos.mammography.images.mammogram import read_mammogram
from mastos.mammography.unusual import (
    ODD_FEATURES,
    ODD_IMAGE,
    Ranges,
    are_whole_breasts,
    image_flags,
)
from mastos.pathology.slides.opening import open_slide
from mastos.pathology.slides.source import Box
from tests.support.images import dicom, mass, save_dicom

PIXELS = mass()[0] * 4095


@pytest.mark.parametrize(
    ("tags", "said"),
    [
        ({"PresentationIntentType": "FOR PROCESSING"}, "for processing"),
        ({"SOPClassUID": uid.DigitalMammographyXRayImageStorageForProcessing}, "for processing"),
        ({"ImageType": ["DERIVED", "PRIMARY", "TOMOSYNTHESIS", "NONE"]}, "tomosynthesis"),
        ({"SOPClassUID": uid.BreastTomosynthesisImageStorage}, "tomosynthesis"),
        ({"Modality": "OT", "BodyPartExamined": "CHEST"}, "another body part"),
        ({"Modality": "MR"}, "modality MR"),
        ({"Modality": "DX", "BodyPartExamined": "CHEST"}, "modality DX"),
    ],
)
def test_dicom_that_is_no_2d_mammogram_for_presentation(tmp_path, tags, said):
    with pytest.raises(InputError, match=said):
        read_mammogram(save_dicom(tmp_path / "a.dcm", dicom(PIXELS, **tags)))


def test_a_2d_view_made_from_tomosynthesis_is_one(tmp_path):
    made = dicom(PIXELS, ImageType=["DERIVED", "PRIMARY", "TOMOSYNTHESIS", "GENERATED_2D"])
    assert read_mammogram(save_dicom(tmp_path / "a.dcm", made)).pixels.shape == PIXELS.shape


def test_a_stream_that_claims_an_absurd_size_is_not_decoded(tmp_path):
    (dataset := dicom(PIXELS)).compress(uid.JPEG2000Lossless)
    stream = bytearray(next(generate_frames(dataset.PixelData, number_of_frames=1)))
    struct.pack_into(">II", stream, stream.find(b"\xff\x51") + 6, 60_000, 60_000)
    dataset.PixelData = encapsulate([bytes(stream)])
    with pytest.raises(InputError, match="60000 × 60000"):
        read_mammogram(save_dicom(tmp_path / "a.dcm", dataset))


def test_a_slide_that_claims_an_absurd_size_is_not_read(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tiff", np.zeros((32, 32, 3), np.uint8), tile=(256, 256), metadata=None)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for name in ("ImageWidth", "ImageLength"):
            tiff.pages.first.tags[name].overwrite(400_000)
    with pytest.raises(InputError, match="400,000 × 400,000"), open_slide(path, 0.25):
        pass


def test_the_slide_tasks_refuse_each_others_stain_and_a_mammogram(reference, mastos, small_encoder, tmp_path):
    fields = sorted((reference / "ki67" / "bcdata" / "images" / "test").glob("1?.png"))[:4]
    outcome = mastos("encode", *fields, "--mpp", 0.25, "--encoder", small_encoder, "--out", tmp_path)
    assert (outcome.code, outcome.err.count("hardly any eosin")) == (2, 4)

    Image.fromarray((mass(0.05)[0] * 255).astype(np.uint8)).convert("RGB").save(grey := tmp_path / "mammogram.png")
    with open_slide(reference / "slides" / "formats" / "CMU-1-Small-Region.svs") as slide:
        Image.fromarray(slide.read(Box(800, 1600, 800, 800), (800, 800))).save(stained := tmp_path / "he.png")
    images = (stained, grey)
    mastos("predict", "ki67", *images, "--mpp", 0.5, "--model", "deconvolution", "--out", tmp_path / "ki67")
    table = pd.read_csv(tmp_path / "ki67" / "predictions.csv")
    assert ("looks like H&E" in table["reason"][0], "a grey image" in table["reason"][1]) == (True, True)


def test_an_earlier_bundles_ranges_still_flag_the_cases_far_outside_them(tmp_path):
    new, used = np.random.default_rng(0).uniform(size=(6, 100)), np.arange(90, 100)
    new[0, :20] += 30
    new[1, 90:93] -= 1000
    new[2, 0], new[3, :50] = 1e9, np.nan
    features = pd.DataFrame(new, list("abcdef"))
    assert Ranges.read(SimpleNamespace(card=SimpleNamespace(files={})), 100) is None
    (tmp_path / "usual.json").write_text(json.dumps({"low": [-0.5] * 100, "high": [1.5] * 100, "background": 0.2}))
    ranges = Ranges.read(SimpleNamespace(folder=tmp_path, card=SimpleNamespace(files={"usual.json": ""})), 100)
    assert ranges.flags(features, used) == {"a": ODD_FEATURES, "b": ODD_FEATURES}
    assert ranges.whole_breasts


def test_a_crop_is_flagged_only_by_a_model_of_whole_breasts():
    views = pd.DataFrame({"case_id": list("aabc"), "cropped": [True, False, False, True], "flags": ["", "", "x", "x"]})
    assert image_flags(views, whole_breasts=True).tolist() == [ODD_IMAGE, "x", f"{ODD_IMAGE}; x"]
    assert image_flags(views, whole_breasts=False).tolist() == ["", "x", "x"]
    assert (are_whole_breasts(views), are_whole_breasts(views[1:3])) == (False, True)
