"""Decoding a TIFF's tiles without OpenSlide."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import simplejpeg
import tifffile
from PIL import Image, JpegImagePlugin

from wsi_engine.imaging import pixels
from wsi_engine.imaging.boxes import Box, ceil_div, paste

# Tells the decoder that the channels are RGB, which a tile need not say for itself.
ADOBE_RGB_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


def holds_rgb_tiles(page: tifffile.TiffPage) -> bool:
    """Tell whether a page has tiles of 8-bit color, with the three values of a pixel together."""
    return (
        page.is_tiled
        and page.photometric in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
        and page.axes == "YXS"
        and page.samplesperpixel == 3
        and page.dtype == np.uint8
    )


def holds_jpeg_tiles(page: tifffile.TiffPage) -> bool:
    return holds_rgb_tiles(page) and page.compression == tifffile.COMPRESSION.JPEG


def holds_jpeg_2000_tiles(page: tifffile.TiffPage) -> bool:
    return holds_rgb_tiles(page) and page.compression == tifffile.COMPRESSION.APERIO_JP2000_RGB


def page_extent(page: tifffile.TiffPage) -> Box:
    return Box(0, 0, page.imagewidth, page.imagelength)


def tile_lengths(page: tifffile.TiffPage) -> np.ndarray:
    """Return the bytes of each tile, shape (planes, rows, columns). An unscanned tile has none."""
    rows, columns = ceil_div(page.imagelength, page.tilelength), ceil_div(page.imagewidth, page.tilewidth)
    return np.reshape(page.databytecounts, (-1, rows, columns))


def as_rgba(samples: np.ndarray, bits: int) -> np.ndarray:
    """Turn RGB or RGBA of which `bits` are in use into 8-bit RGBA."""
    return pixels.from_image(Image.fromarray(np.minimum(samples >> (bits - 8), 255).astype(np.uint8)))


def bits_in_use(samples: np.ndarray) -> int:
    """Return the depth of the camera, which files seldom state. Some light in any slide is over half of its range."""
    return max(ceil_div(int(samples.max()).bit_length(), 2) * 2, 8)


class TiffTilePlane:
    """Any tiles that tifffile decodes. `pages` is one page of color, or one each of red, green and blue."""

    is_mistagged = False

    def __init__(self, path: Path, pages: Sequence[tifffile.TiffPage], bits: int = 8) -> None:
        self.path, self.pages, self.bits = path, pages, bits
        self.extent, self.tile_shape = page_extent(pages[0]), (pages[0].tilelength, pages[0].tilewidth)
        self.lengths = np.concatenate([tile_lengths(page) for page in pages])
        self.offsets = np.reshape([page.dataoffsets for page in pages], self.lengths.shape)

    def busiest_tiles(self, count: int) -> list[tuple[int, int]]:
        """Return the rows and columns of the tiles with the most bytes, and so the most detail."""
        order = np.argsort(-self.lengths[0].astype(np.int64), axis=None, kind="stable")[:count]
        return [divmod(int(index), self.lengths.shape[2]) for index in order]

    def tile_box(self, row: int, column: int) -> Box:
        return Box.of_shape(self.tile_shape).shift(column * self.tile_shape[1], row * self.tile_shape[0])

    def read(self, box: Box) -> np.ndarray:
        words, (height, width) = np.empty(box.shape, "<u4"), self.tile_shape
        buffer = np.empty((height, width, 4), np.uint8)
        with self.path.open("rb") as file:
            for row in range(box.top // height, ceil_div(box.bottom, height)):
                for column in range(box.left // width, ceil_div(box.right, width)):
                    if all(parts := self.stored(file, row, column)):
                        self._decode(parts, buffer)
                    else:
                        pixels.as_words(buffer)[:] = pixels.UNSCANNED
                    paste(words, box, pixels.as_words(buffer), self.tile_box(row, column))
        return words[..., None].view(np.uint8)

    def stored(self, file: io.BufferedReader, row: int, column: int) -> list[bytes]:
        """Return the bytes of a tile in each plane."""
        parts = []
        for offset, length in zip(self.offsets[:, row, column], self.lengths[:, row, column], strict=True):
            file.seek(offset)
            parts.append(file.read(length))
        return parts

    def samples(self, parts: Sequence[bytes]) -> np.ndarray:
        """Decode a tile to the file's own numbers, shape (height, width, channels)."""
        pages = list(self.pages) * (len(parts) // len(self.pages))
        decoded = [
            np.asarray(page.decode(part, 0, jpegtables=page.jpegtables)[0])[0]
            for page, part in zip(pages, parts, strict=True)
        ]
        return np.concatenate(decoded, axis=-1)

    def _decode(self, parts: Sequence[bytes], buffer: np.ndarray) -> None:
        buffer[:] = as_rgba(self.samples(parts), self.bits)


class JpegTilePlane(TiffTilePlane):
    """JPEG tiles, several times faster than through OpenSlide. Where they state their color space, that holds."""

    def __init__(self, path: Path, page: tifffile.TiffPage) -> None:
        super().__init__(path, [page])
        self.header = b"\xff\xd8" + (page.jpegtables or b"")[2:-2]
        with path.open("rb") as file:
            (data,) = self.stored(file, *self.busiest_tiles(1)[0])
        tagged = page.photometric == tifffile.PHOTOMETRIC.RGB
        stated = _states_rgb(self.header + data[2:]) if data else None
        self.is_mistagged = stated not in (None, tagged)
        if tagged and stated is None:
            self.header = self.header[:2] + ADOBE_RGB_MARKER + self.header[2:]

    def _decode(self, parts: Sequence[bytes], buffer: np.ndarray) -> None:
        # Strict decoding raises on damaged data, which libjpeg would otherwise paint gray.
        decoded = simplejpeg.decode_jpeg(self.header + parts[0][2:], "RGBA", buffer=buffer, strict=True)
        if decoded.shape != buffer.shape:
            raise ValueError(f"a tile of {decoded.shape[:2]} pixels where {buffer.shape[:2]} were announced")


def _states_rgb(stream: bytes) -> bool | None:
    """Tell whether a JPEG says that it is RGB or YCbCr, by libjpeg's rules. Return None if it does not say."""
    with Image.open(io.BytesIO(stream), formats=["JPEG"]) as image:
        assert isinstance(image, JpegImagePlugin.JpegImageFile)
        if "jfif" in image.info:
            return False
        if "adobe_transform" in image.info:
            return image.info["adobe_transform"] == 0
        if bytes(component[0] for component in image.layer) == b"RGB":
            return True
        is_subsampled = len({component[1:3] for component in image.layer}) > 1
        return False if is_subsampled else None
