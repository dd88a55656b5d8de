"""Choosing a slide's reader, and settling its scale."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import openslide
import tifffile
from PIL import Image

from mastos.core.errors import InputError, bad_input, require_file
from mastos.core.formats import dicom_series, is_dicom_slide, parts_of
from mastos.core.raster import decoding, deep_channels
from mastos.pathology.slides.outlines.qupath import find_core
from mastos.pathology.slides.scanners import ScannerSource, open_kfb
from mastos.pathology.slides.slide import Slide
from mastos.pathology.slides.source import FORMATS, NEED_CONVERTING, Level, Source, as_bytes, full_scale

_PLAUSIBLE_MPP = (0.05, 50.0)
# Beyond this, a TIFF's resolution is a printer's.
_COARSEST_SCAN_MPP = 10.0
_MOST_ANISOTROPY, _MOST_DISAGREEMENT = 1.02, 0.05
_LONGEST_SIDE_MM, _MOST_COARSEST_PIXELS, _MOST_FLAT_PIXELS = 200, 10**10, 400_000_000
_STATE_IT = "State the µm per pixel, in the `mpp` column or with --mpp."
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Every reader here checks the size itself, and says what to do.
Image.MAX_IMAGE_PIXELS = None


@dataclass(frozen=True)
class SlideInput:
    """A slide as a case table or a command names it."""

    file: Path
    mpp: float | None = None
    region: Path | None = None
    synthetic: bool = False
    header_is_wrong: bool = False
    core: str = ""
    """The name of one core of a tissue microarray, among those in `region`."""

    @contextmanager
    def open(self) -> Iterator[Slide]:
        """Open the slide, narrowed to the core if one is named."""
        with open_slide(self.file, self.mpp, self.header_is_wrong) as slide:
            if self.core and self.region:
                slide.narrow_to(self.core, find_core(self.region, self.core).geometry.bounds)
            yield slide


@contextmanager
def open_slide(path: Path, mpp: float | None = None, header_is_wrong: bool = False) -> Iterator[Slide]:
    """Open a slide at the header's scale, or at `mpp`, which may contradict it only if `header_is_wrong`."""
    with closing(_open_source(path)) as source:
        if mpp is not None and not header_is_wrong:
            # Where the header's pixels are not square, the stated scale may be that of either side.
            sides = source.mpp if source.mpp and _PLAUSIBLE_MPP[0] <= min(source.mpp) else ()
            nearest = min(sides, key=lambda side: abs(side - mpp), default=None)
            header = nearest if nearest and max(sides) <= _COARSEST_SCAN_MPP else None
            require_agreement(path, _plausible(path, mpp, "as stated"), header)
        slide = Slide(path, source, _header_mpp(path, source) if mpp is None else _plausible(path, mpp, "as stated"))
        if (side := max(slide.bounds.size) * slide.mpp / 1000) > _LONGEST_SIDE_MM:
            expected, found = f"a slide of at most {_LONGEST_SIDE_MM} mm", f"{side:.0f} mm at {slide.mpp:g} µm/px"
            raise bad_input(expected, found, f"Check the file's header. {_STATE_IT}", path)
        if (coarsest := source.levels[-1]).width * coarsest.height > _MOST_COARSEST_PIXELS:
            expected = f"a smallest level of at most {_MOST_COARSEST_PIXELS:,} pixels"
            remedy = "Check the file's header, or save the slide with a pyramid."
            raise bad_input(expected, f"{coarsest.width:,} × {coarsest.height:,}", remedy, path)
        yield slide


def require_agreement(path: Path, stated: float, header: float | None) -> None:
    """Refuse a stated scale that is more than 5% from the header's."""
    if header and abs(stated / header - 1) > _MOST_DISAGREEMENT:
        expected = f"a scale within 5% of the header's {header:.4g} µm/px"
        remedy = (
            "Leave the scale out, so that the header's is used. If you know that the header is wrong, "
            "say so with --header-is-wrong, or with `true` in the `header_is_wrong` column."
        )
        raise bad_input(expected, f"{stated:.4g} as stated", remedy, path)


def believable_mpp(path: Path) -> float | None:
    """Return the header's scale, or None if it has none that can be believed. Raise if the slide does not open."""
    with closing(_open_source(path)) as source:
        try:
            return mpp if (mpp := _header_mpp(path, source)) <= _COARSEST_SCAN_MPP else None
        except InputError:
            return None


def lacks_scale(path: Path) -> bool:
    """Return whether the slide opens, but states no scale that can be believed."""
    try:
        return believable_mpp(path) is None
    except InputError:
        return False


def _plausible(path: Path, mpp: float, where: str) -> float:
    low, high = _PLAUSIBLE_MPP
    if not low <= mpp <= high:
        raise bad_input(f"a scale of {low:g} to {high:g} µm/px", f"{mpp:.4g} {where}", _STATE_IT, path)
    return mpp


def _header_mpp(path: Path, source: Source) -> float:
    if source.mpp is None:
        raise bad_input("a scale", "none in the file", _STATE_IT, path)
    low, high = sorted(_plausible(path, mpp, "in the header") for mpp in source.mpp)
    if high / low > _MOST_ANISOTROPY:
        raise bad_input("square pixels", f"{low:.4g} by {high:.4g} µm", f"Resample the slide. {_STATE_IT}", path)
    return (low + high) / 2


def _open_source(path: Path) -> Source:
    with decoding(path, f"a slide ({FORMATS})"):
        if path.is_dir() and (count := len(dicom_series(path))) != 1:
            found = f"a folder with {count} DICOM slides"
            raise bad_input("a slide's file, or a folder with one DICOM slide", found, "Name the files.", path)
        if path.is_dir() or is_dicom_slide(require_file(path)):
            files = parts_of(path)
            with suppress(openslide.OpenSlideError):
                return ScannerSource(files[0], openslide.OpenSlide)
            from mastos.pathology.slides.dicom import DicomSource

            return DicomSource(files)
        if path.suffix.lower() == ".kfb":
            return open_kfb(path)
        vendor = openslide.OpenSlide.detect_format(path)
        # A VSI file is a TIFF of previews, whose scan lies in a folder beside it.
        if unread := NEED_CONVERTING.get(".czi" if vendor == "zeiss" else path.suffix.lower()):
            name, converter = unread
            remedy = f"Convert it to OME-TIFF: run {converter} on it, and `raw2ometiff --rgb` on the result."
            raise bad_input(f"a slide ({FORMATS})", f"{name}, which Mastos does not read", remedy, path)
        if vendor not in (None, "generic-tiff"):
            return ScannerSource(path, openslide.OpenSlide)
        if path.suffix.lower() == ".mrxs":
            # The file alone is a JPEG preview.
            raise bad_input(f"the folder {path.stem} beside it", "none, or no Slidedat.ini", "Copy both.", path)
        with path.open("rb") as stream:
            is_tiff = stream.read(4) in _TIFF_MAGIC
        return _open_tiff(path, vendor is not None) if is_tiff else _FlatSource(path)


def _open_tiff(path: Path, tiled: bool) -> Source:
    with ExitStack() as stack:
        tiff = stack.enter_context(tifffile.TiffFile(path))
        page = tiff.pages.first
        # OpenSlide sees neither OME's scale nor a pyramid in sub-directories, shows channels as grey, and keeps only
        # the upper byte of deeper samples.
        if tiled and not (tiff.is_ome or page.subifds) and page.samplesperpixel > 2 and page.bitspersample == 8:
            with suppress(openslide.OpenSlideError):
                return ScannerSource(path, openslide.OpenSlide)
        from mastos.pathology.slides.tiff import TiffSource

        source = TiffSource(path, tiff)
        stack.pop_all()  # The source now closes the file.
        return source


class _FlatSource(Source):
    """A field or a small slide as one flat picture, held in memory. Its dpi is no scale."""

    reader = "Pillow"

    def __init__(self, path: Path) -> None:
        with Image.open(path) as image:
            if image.width * image.height > _MOST_FLAT_PIXELS:
                found, remedy = f"{image.width} × {image.height} px", "Save it as a tiled, pyramidal TIFF."
                raise bad_input(f"a flat image of at most {_MOST_FLAT_PIXELS:,} pixels", found, remedy, path)
            if image.mode != "P" and len(image.getbands()) < 3:
                raise bad_input("a brightfield slide in colour", "a grey image", "Export it as RGB.", path)
            self.profile = image.info.get("icc_profile")
            if (deep := deep_channels(image, path)) is not None and deep.shape[2] > 2:
                self._image = Image.fromarray(as_bytes(deep, full_scale(deep[..., :3])))
            else:
                self._image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        self.levels = [Level(*self._image.size, 1.0)]

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Image.Image:
        return self._image.crop((x, y, x + width, y + height))

    def close(self) -> None:
        self._image.close()
