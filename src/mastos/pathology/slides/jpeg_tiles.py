"""Decoding a TIFF's JPEG and JPEG 2000 tiles directly, which gives OpenSlide's pixels faster."""

from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import simplejpeg
import tifffile

from mastos.core.arrays import Array

_START = b"\xff\xd8"
# Adobe's marker, saying that the three channels are RGB. In a TIFF a tag says so, which a JPEG decoder cannot see.
_IS_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
# Aperio's other JPEG 2000, in YCbCr, is left to OpenSlide, which has its own rounding of the colours.
_JPEG, _JPEG_2000 = tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.APERIO_JP2000_RGB
_PIXELS_KEPT = 12_000_000


class JpegTiles:
    """The JPEG tiles of one level. Any number of threads may read them."""

    def __init__(self, path: Path, page: tifffile.TiffPage) -> None:
        tables = (page.jpegtables or b"")[2:-2]
        head = _START + (_IS_RGB if page.photometric == tifffile.PHOTOMETRIC.RGB else b"") + tables
        decoded = partial(_decoded, head) if page.compression == _JPEG else _decoded_2000
        self.decoder = "simplejpeg" if page.compression == _JPEG else "imagecodecs"
        self._size, self._shape = (page.imagewidth, page.imagelength), (page.tilelength, page.tilewidth, 3)
        self._across = -(-page.imagewidth // page.tilewidth)
        self._spans = np.column_stack([page.dataoffsets, page.databytecounts]).astype(np.int64)
        self._path = path
        # Windows that do not lie on the file's grid share their outer tiles.
        self._decoded = lru_cache(_PIXELS_KEPT // (page.tilelength * page.tilewidth))(
            lambda _offset, stored, size: decoded(stored, size)
        )

    def read(self, x: int, y: int, width: int, height: int, shrink: int = 1) -> Array | None:
        """Return a box of the level, or None where a tile is missing or damaged.

        JPEG decodes faster to a size that is smaller by a `shrink` of 2, 4 or 8. The box is of the level so shrunk.
        """
        pixels, tall, wide = np.empty((height, width, 3), np.uint8), self._shape[0] // shrink, self._shape[1] // shrink
        lefts, size = range(x - x % wide, x + width, wide), None if shrink == 1 else (tall, wide)
        with self._path.open("rb") as stream:
            for top in range(y - y % tall, y + height, tall):
                first, tiles = top // tall * self._across + x // wide, []
                for offset, length in self._spans[first : first + len(lefts)].tolist():
                    stream.seek(offset)
                    tile = self._decoded(offset, stream.read(length), size)
                    if tile is None or tile.shape != (tall, wide, 3):
                        return None
                    tiles.append(tile)
                y0, y1, row = max(y, top), min(y + height, top + tall), np.concatenate(tiles, axis=1)
                pixels[y0 - y : y1 - y] = row[y0 - top : y1 - top, x % wide : x % wide + width]
        return pixels

    def agrees_with(self, read: Callable[[int, int, int, int], Array], tolerance: float = 0) -> bool:
        """Return whether `read` decodes the most detailed tile alike, as tags and streams may disagree on colour.

        With a `tolerance`, only the mean of each colour must lie that near.
        """
        (row, column), (tall, wide, _) = divmod(int(self._spans[:, 1].argmax()), self._across), self._shape
        x, y = column * wide, row * tall
        box = (x, y, min(wide, self._size[0] - x), min(tall, self._size[1] - y))
        if (own := self.read(*box)) is None:
            return False
        if tolerance:
            return np.allclose(own.mean(axis=(0, 1)), read(*box).mean(axis=(0, 1)), rtol=0, atol=tolerance)
        return np.array_equal(own, read(*box))


def _decoded(head: bytes, stored: bytes, size: tuple[int, int] | None) -> Array | None:
    height, width = size or (0, 0)
    try:
        # Strictly: most decoders fill a damaged tile with grey, and say nothing.
        tile = simplejpeg.decode_jpeg(head + stored[2:], min_height=height, min_width=width, strict=True)
    except ValueError:
        return None
    return tile if stored.startswith(_START) else None


def _decoded_2000(stored: bytes, size: tuple[int, int] | None) -> Array | None:
    import imagecodecs

    try:
        # The library decodes only to the full size.
        tile = None if size else imagecodecs.jpeg2k_decode(stored, numthreads=1)
    except (imagecodecs.Jpeg2kError, NotImplementedError):
        return None
    return tile if tile is not None and tile.dtype == np.uint8 else None


def jpeg_levels(path: Path) -> dict[tuple[int, int], JpegTiles]:
    """Return the file's levels of JPEG tiles, by their width and height."""
    with tifffile.TiffFile(path) as tiff:
        pages = [page.aspage() for page in tiff.pages]
        return {
            (page.imagewidth, page.imagelength): JpegTiles(path, page)
            for page in reversed(pages)
            if page.is_tiled
            and page.compression in (_JPEG, _JPEG_2000)
            and (page.samplesperpixel, page.planarconfig, page.imagedepth) == (3, tifffile.PLANARCONFIG.CONTIG, 1)
            and len(page.dataoffsets) == len(page.databytecounts) == np.prod(page.chunked)
        }
