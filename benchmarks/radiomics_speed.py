"""The features stage's measuring against a serial PyRadiomics loop, each as a whole command, on the same lesions.

Both give the same 102 features at 0.2 mm. Mastos also checks each file's hash, and stores an overlay and the mask.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
from common import against, measured, mini_mias, reference, work_folder
from PIL import Image

FULL_SIZE_MM = 0.05


def full_size(folder: Path) -> pd.DataFrame:
    """48 copies of two real DICOM mammograms, in JPEG 2000 and RLE, with planted outlines. One in four has two."""
    folder.mkdir()
    rows, random = [], np.random.default_rng(0)
    for number in range(48):
        source = reference("mammograms", "dicom", ("MG1_J2KI", "cbis_full_rle.dcm")[number % 2])
        header = pydicom.dcmread(shutil.copyfile(source, image := folder / f"{number}.dcm"), stop_before_pixels=True)
        y, x = np.ogrid[: header.Rows, : header.Columns]
        for lesion in range(1 + (number % 8 < 2)):
            row, column, radius = random.uniform((0.45, 0.15, 120), (0.65, 0.3, 260)) * (header.Rows, header.Columns, 1)
            Image.fromarray(np.hypot(y - row, x - column) < radius).save(mask := folder / f"{number}-{lesion}.png")
            rows.append({"case_id": mask.stem, "file": image, "mask": mask, "spacing_mm": FULL_SIZE_MM})
    return pd.DataFrame(rows)


def small(folder: Path) -> pd.DataFrame:
    """mini-MIAS's 57 lesions on their 1,024 px images, as 20 copies."""
    lesions, copies = mini_mias(folder), []
    for number in range(20):
        own = [folder / f"{number}-{path.name}" for path in lesions["file"]]
        for source, copy in zip(lesions["file"], own, strict=True):
            copy.write_bytes(source.read_bytes() + b"\n" * number)
        copies.append(lesions[["case_id", "mask", "spacing_mm"]].assign(file=own))
    return pd.concat(copies)


def with_mastos(table: Path) -> None:
    from mastos.cohort.files import with_hashes
    from mastos.core.process import tune_process
    from mastos.mammography.extraction import LesionExtractor
    from mastos.mammography.settings import LesionSettings
    from mastos.study.store import CaseStore

    tune_process()
    rows = with_hashes(pd.read_csv(table), ("file", "mask"))
    result = (
        CaseStore(table.with_suffix(".lesions"), LesionExtractor(LesionSettings(margin=False), None)).fill(rows).table
    )
    assert (result["status"] == "ok").all(), result["reason"].max()


def with_a_loop(table: Path) -> None:
    import SimpleITK
    from radiomics.featureextractor import RadiomicsFeatureExtractor

    extractor = RadiomicsFeatureExtractor(
        force2D=True, binCount=32, resampledPixelSpacing=[0.2, 0.2, 0], additionalInfo=False
    )
    extractor.enableFeatureClassByName("shape", False)
    extractor.enableFeatureClassByName("shape2D")
    for row in pd.read_csv(table).itertuples():
        pixels = (
            pydicom.dcmread(row.file).pixel_array if row.file.endswith(".dcm") else np.asarray(Image.open(row.file))
        )
        image, mask = (SimpleITK.GetImageFromArray(own[None]) for own in (pixels, np.uint8(Image.open(row.mask))))
        for own in (image, mask):
            own.SetSpacing((row.spacing_mm, row.spacing_mm, 1))
        assert len(extractor.execute(image, mask)) == 102


def main() -> bool:
    work, met = work_folder(__doc__), []
    for cohort in (full_size, small):
        (rows := cohort(work / cohort.__name__)).to_csv(table := work / f"{cohort.__name__}.csv", index=False)
        own, loop = (measured(sys.executable, __file__, way, table)[0] for way in WAYS)
        print(f"{cohort.__name__}: {len(rows)} lesions, in {own:.0f} s by Mastos and {loop:.0f} s by the loop.")
        met.append(against("Times the loop", loop / own, "1.7", loop >= 1.7 * own))
    return all(met)


WAYS = {"mastos": with_mastos, "loop": with_a_loop}

if __name__ == "__main__":
    sys.exit(WAYS[sys.argv[1]](Path(sys.argv[2])) if set(sys.argv[1:2]) & set(WAYS) else not main())
