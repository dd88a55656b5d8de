import numpy as np
import SimpleITK
from PIL import Image
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from scipy import ndimage, special


def mass(pixel_mm=0.2, radii_mm=(5, 7), centre_mm=(20, 24)):
    """A synthetic image of 40 × 50 mm, from 0 to 1, that is the same at any pixel size, and its mass's mask."""
    y, x = np.meshgrid(*((np.arange(round(mm / pixel_mm)) + 0.5) * pixel_mm for mm in (40, 50)), indexing="ij")
    reach = np.hypot((y - centre_mm[0]) / radii_mm[0], (x - centre_mm[1]) / radii_mm[1])
    texture = ndimage.map_coordinates(np.random.default_rng(0).normal(size=(41, 51)), [y, x], mode="nearest")
    image = 0.3 + 0.004 * x + 0.015 * texture + 0.3 * special.expit((1 - reach) * 25)
    image[(y < 1) & (x < 1)], image[(y > 39) & (x > 49)] = 0, 1
    return image, reach <= 1


def save(path, pixels):
    Image.fromarray(pixels).save(path)
    return path


def dicom(pixels, photometric="MONOCHROME2", bits=12, **tags):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SOPClassUID = uid.DigitalMammographyXRayImageStorageForPresentation
    dataset.set_pixel_data(pixels.astype(np.uint16), photometric, bits)
    dataset.update({"Modality": "MG", "ImagerPixelSpacing": [0.2, 0.2]} | tags)
    return dataset


def save_dicom(path, dataset):
    dataset.save_as(path, enforce_file_format=True)
    return path


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def save_itk(path, pixels, spacing=(0.2, 0.2), origin=None):
    image = SimpleITK.GetImageFromArray(pixels)
    image.SetSpacing(spacing)
    image.SetOrigin(origin or (0,) * pixels.ndim)
    SimpleITK.WriteImage(image, path)
    return path
