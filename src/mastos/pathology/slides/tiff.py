"""OME-TIFF, and the TIFFs that OpenSlide refuses, through tifffile."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
import zarr
from PIL import Image

from mastos.core.arrays import Array
from mastos.core.errors import bad_input
from mastos.pathology.slides.source import Level, Source, as_bytes, full_scale

_MICROMETRES = {"pm": 1e-6, "nm": 1e-3, "µm": 1.0, "μm": 1.0, "um": 1.0, "micron": 1.0, "\\u00B5m": 1.0}
_MICROMETRES |= {"mm": 1e3, "cm": 1e4, "m": 1e6}
_MOST_CHUNK_PIXELS, _MOST_SAMPLED_PIXELS = 400_000_000, 25_000_000
_COLOUR_SPACES = (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR, tifffile.PHOTOMETRIC.MINISBLACK)
_DYES = re.compile(r"dapi|hoechst|fitc|tritc|\bcy\d|alexa|\baf\d|opal|gfp|texas")


class TiffSource(Source):
    """The largest image of an open TIFF, which must be one brightfield scan in colour."""

    reader = "tifffile"

    def __init__(self, path: Path, tiff: tifffile.TiffFile) -> None:
        self._tiff = tiff
        # Beside the scan there may be a label, a macro picture and a thumbnail.
        index = max(range(len(tiff.series)), key=lambda number: tiff.series[number].size)
        series = tiff.series[index]
        self._axes, page = series.axes.replace("C", "S"), series.keyframe
        is_colour = sorted(self._axes) == ["S", "X", "Y"] and series.shape[self._axes.index("S")] in (3, 4)
        is_colour &= page.photometric in _COLOUR_SPACES
        has_channels = "C" in series.axes and series.sizes["channel"] != 3
        if not is_colour or has_channels or series.dtype not in (np.uint8, np.uint16):
            found = f"{series.dtype} of {' × '.join(f'{size} {name}' for name, size in series.sizes.items())}"
            remedy = "Grey, CMYK, fluorescence and stacked images are not read. Export one plane as RGB."
            raise bad_input("a brightfield slide in colour", found, remedy, path)
        if np.prod(page.chunks[:2], dtype=np.int64) > _MOST_CHUNK_PIXELS:
            raise bad_input("a tiled TIFF", "one huge strip", "Save it with tiles and a pyramid.", path)
        sizes = [(level.sizes["width"], level.sizes["height"]) for level in series.levels]
        self.levels = [Level(w, h, _downsample(sizes[0], (w, h))) for w, h in sizes]
        # A tile that was never written is glass, not black.
        white = np.iinfo(series.dtype).max
        stores = (series.aszarr(level=number, fillvalue=white) for number in range(len(sizes)))
        self._arrays = [zarr.open_array(store, mode="r") for store in stores]
        described = _ome_pixels(tiff, index) if tiff.is_ome else {}
        self._order = _channel_order(path, described) if "C" in series.axes else slice(None)
        depth = min(int(described.get("SignificantBits", 16)), page.bitspersample)
        self._full_scale = full_scale(self._sample(), depth) if series.dtype == np.uint16 else 256
        self.mpp = _ome_mpp(tiff, index) if tiff.is_ome else None
        if self.mpp and (scenes := sum(_ome_mpp(tiff, n) == self.mpp for n in range(len(tiff.series)))) > 1:
            remedy = "Export each as a file of its own, and give their rows one case_id."
            raise bad_input("one scanned scene", f"{scenes} at the same scale", remedy, path)
        self.mpp = self.mpp or _tag_mpp(tiff, page)
        self.profile = page.iccprofile

    def _stored(self, level: int, x: int, y: int, width: int, height: int) -> Array:
        window = {"X": slice(x, x + width), "Y": slice(y, y + height), "S": slice(None)}
        pixels = np.asarray(self._arrays[level][tuple(window[axis] for axis in self._axes)])
        return pixels.transpose([self._axes.index(axis) for axis in "YXS"])[..., self._order]

    def _sample(self) -> Array:
        """Return colours from all over the smallest level, and some from the largest, whose peaks are not averaged."""
        pieces = []
        for number, squares_a_side in ({0: 3} | {len(self.levels) - 1: 8}).items():
            width, height = self.levels[number].width, self.levels[number].height
            if width * height <= _MOST_SAMPLED_PIXELS:
                pieces.append(self._stored(number, 0, 0, width, height))
            else:
                xs, ys = (range(0, side, -(-side // squares_a_side)) for side in (width, height))
                pieces += [self._stored(number, x, y, 128, 128) for y in ys for x in xs]
        return np.concatenate([piece[..., :3].ravel() for piece in pieces])

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Image.Image:
        return Image.fromarray(as_bytes(self._stored(level, x, y, width, height), self._full_scale))

    def close(self) -> None:
        self._tiff.close()


def _downsample(finest: tuple[int, int], size: tuple[int, int]) -> float:
    """Return a level's downsample, as a whole number if that explains its size to within rounding."""
    ratio = max(finest) / max(size)
    whole = round(ratio)
    return float(whole) if abs(max(finest) / whole - max(size)) < 1 else ratio


def _ome_pixels(tiff: tifffile.TiffFile, index: int) -> dict[str, Any]:
    images = tifffile.xml2dict(tiff.ome_metadata or "")["OME"]["Image"]
    return (images[index] if isinstance(images, list) else images)["Pixels"]


def _channel_order(path: Path, described: dict[str, Any]) -> list[int] | slice:
    """Return where red, green and blue are, if the channels' names say. Refuse the names of fluorescent dyes."""
    channels = described.get("Channel")
    names = [str(channel.get("Name", "")).casefold() for channel in channels] if isinstance(channels, list) else []
    if dyes := [name for name in names if _DYES.search(name)]:
        found = f"fluorescence channels ({', '.join(dyes)})"
        raise bad_input("a brightfield slide in colour", found, "Give a brightfield scan.", path)
    colours = [match[0][0] if (match := re.search(r"red|green|blue|^[rgb]$", name)) else "" for name in names]
    return [colours.index(colour) for colour in "rgb"] if sorted(colours) == ["b", "g", "r"] else slice(None)


def _ome_mpp(tiff: tifffile.TiffFile, index: int) -> tuple[float, float] | None:
    pixels = _ome_pixels(tiff, index)
    x, y = (
        float(pixels.get(f"PhysicalSize{axis}", 0)) * _MICROMETRES.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 0)
        for axis in "XY"
    )
    return (x, y) if x and y else None


def _tag_mpp(tiff: tifffile.TiffFile, page: tifffile.TiffPage) -> tuple[float, float] | None:
    units = {tifffile.RESUNIT.INCH: 25_400.0, tifffile.RESUNIT.CENTIMETER: 1e4}
    named = _MICROMETRES.get((tiff.imagej_metadata or {}).get("unit", ""))
    unit = named or units.get(tifffile.RESUNIT(page.resolutionunit))
    x, y = page.resolution
    return (unit / x, unit / y) if unit and x and y and "XResolution" in page.tags else None
