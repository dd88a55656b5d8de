"""A synthetic cohort for `mammo_subtype`, from five sites that differ as real ones do."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

from mastos.cohort.settings import SUBTYPES
from mastos.cohort.tables import write_table
from mastos.demo.mammograms import draw_mass, render
from mastos.runtime.arrays import Array, Bools


@dataclass(frozen=True)
class Site:
    name: str
    patients: int
    class_shares: tuple[int, int, int, int]
    pixel_mm: float
    bits: int
    gamma: float
    noise: float
    suffix: str
    inverted: bool = False
    gives_masks: bool = False


SITES = (
    Site("north", 48, (4, 3, 2, 3), 0.20, 12, 1.0, 0.006, ".dcm"),
    Site("east", 40, (3, 3, 2, 2), 0.25, 8, 0.8, 0.010, ".pgm", gives_masks=True),
    Site("south", 40, (2, 2, 3, 3), 0.18, 14, 1.3, 0.008, ".dcm", inverted=True),
    Site("west", 60, (4, 4, 3, 4), 0.22, 10, 1.15, 0.009, ".dcm", inverted=True),
    Site("island", 60, (5, 4, 3, 3), 0.24, 16, 0.9, 0.007, ".pgm"),
)


def write_cohort(folder: Path, seed: int, sites: tuple[Site, ...] = SITES) -> None:
    """Files are uncompressed, so that their bytes do not depend on a compression library."""
    rows = []
    for number, site in enumerate(sites):
        (folder / site.name).mkdir(parents=True)
        labels = np.resize(np.repeat(SUBTYPES, site.class_shares), site.patients)
        for index, label in enumerate(labels):
            random = np.random.default_rng([seed, number, index])
            patient, mass = f"synthetic-{site.name}-{index + 1:03}", draw_mass(label, random)
            case = {"case_id": f"{patient}-L", "patient_id": patient, "site": site.name, "label": label}
            case |= {"age": int(random.integers(45, 80)), "label_rule": "planted", "synthetic": "true"}
            for view in ("CC", "MLO")[: 1 + (index % 4 == 0)]:
                image, mask = render(mass, site.pixel_mm, random)
                exposed = np.clip(image, 0, 1) ** site.gamma + random.normal(0, site.noise, image.shape)
                pixels = np.rint(np.clip(exposed, 0, 1) * (2**site.bits - 1))
                rows.append(
                    case
                    | _write_view(folder, f"{site.name}/{patient}-{view}", site, pixels, mask, random)
                    | {"view": view}
                )

    # What every real cohort has: a case that the protocol excludes, and a file that was cut short.
    rows[2]["exclude_reason"] = "neoadjuvant therapy"
    damaged = folder / rows[-2]["file"]
    damaged.write_bytes(damaged.read_bytes()[:2000])
    write_table(folder / "cases.csv", pd.DataFrame(rows, dtype=object))


def _write_view(
    folder: Path, stem: str, site: Site, pixels: Array, mask: Bools, random: np.random.Generator
) -> dict[str, Any]:
    row: dict[str, Any] = {"file": stem + site.suffix}
    if site.suffix == ".dcm":
        _write_dicom(folder / row["file"], pixels, site)
    else:
        Image.fromarray(pixels.astype(np.uint8 if site.bits == 8 else np.uint16)).save(folder / row["file"])
        row["spacing_mm"] = site.pixel_mm
    if site.gives_masks:
        Image.fromarray(mask.astype(np.uint8) * 255).save(folder / f"{stem}-mask.pgm")
        return row | {"mask": f"{stem}-mask.pgm"}
    for (start, length), filled in zip(
        (("box_x", "box_width"), ("box_y", "box_height")), (mask.any(axis=0), mask.any(axis=1)), strict=True
    ):
        before, after = np.rint(random.uniform(0.05, 0.25, 2) * filled.sum()).astype(int)
        row |= {start: int(filled.argmax() - before), length: int(filled.sum() + before + after)}
    return row


def _write_dicom(path: Path, pixels: Array, site: Site) -> None:
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.file_meta.ImplementationVersionName = "SYNTHETIC"
    dataset.SOPClassUID = uid.DigitalMammographyXRayImageStorageForPresentation
    dataset.SOPInstanceUID = uid.generate_uid(entropy_srcs=[path.name])
    dataset.Modality, dataset.ImageComments = "MG", "Synthetic"
    dataset.ImagerPixelSpacing = [site.pixel_mm] * 2
    dataset.PresentationLUTShape = "INVERSE" if site.inverted else "IDENTITY"
    stored = (2**site.bits - 1 - pixels if site.inverted else pixels).astype(np.uint16)
    dataset.set_pixel_data(
        stored, "MONOCHROME1" if site.inverted else "MONOCHROME2", site.bits, generate_instance_uid=False
    )
    dataset.save_as(path, enforce_file_format=True)
