"""Decoding a TIFF's tiles without OpenSlide."""

from pathlib import Path

import numpy as np
import simplejpeg
import tifffile
from PIL import Image

from wsi_engine.imaging import pixels
from wsi_engine.imaging.boxes import Box, ceil_div, paste

# Tells the decoder that the channels are RGB, which a tile cannot say for itself.
ADOBE_RGB_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


def holds_jpeg_tiles(page: tifffile.TiffPage) -> bool:
    return (
        page.is_tiled
        and page.compression == tifffile.COMPRESSION.JPEG
        and page.photometric in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
        and page.shape[2:] == (3,)
        and page.dtype == np.uint8
        and page.tilewidth == page.tilelength
    )


class TiffTilePlane:
    """Any tiles that tifffile decodes."""

    def __init__(self, path: Path, page: tifffile.TiffPage) -> None:
        if not (page.tilewidth == page.tilelength > 0 and page.shape[2:] == (3,) and page.dtype == np.uint8):
            raise ValueError("its pixels are not 8-bit RGB in square tiles")
        self.path, self.page = path, page
        self.extent = Box.of_shape(page.shape)
        self.tile_size = page.tilewidth
        self.columns = ceil_div(self.extent.width, self.tile_size)
        self.offsets, self.lengths = np.array(page.dataoffsets), np.array(page.databytecounts)

    def busiest_tile(self) -> Box:
        """Return the tile with the most bytes, and so the most detail."""
        row, column = divmod(int(self.lengths.argmax()), self.columns)
        return Box(column, row, column + 1, row + 1).times(self.tile_size).clip(self.extent)

    def read(self, box: Box) -> np.ndarray:
        words = np.empty(box.shape, "<u4")
        buffer = np.empty((self.tile_size, self.tile_size, 4), np.uint8)
        with self.path.open("rb") as file:
            for tile in box.blocks(self.tile_size):
                index = tile.top // self.tile_size * self.columns + tile.left // self.tile_size
                if self.lengths[index]:
                    file.seek(self.offsets[index])
                    self._decode(file.read(self.lengths[index]), buffer)
                else:
                    pixels.as_words(buffer)[:] = pixels.UNSCANNED
                paste(words, box, pixels.as_words(buffer), tile)
        return words[..., None].view(np.uint8)

    def _decode(self, data: bytes, buffer: np.ndarray) -> None:
        rgb, *_ = self.page.decode(data, 0, jpegtables=self.page.jpegtables)
        buffer[:] = pixels.from_image(Image.fromarray(np.asarray(rgb)[0]))


class JpegTilePlane(TiffTilePlane):
    """JPEG tiles, several times faster than through OpenSlide."""

    def __init__(self, path: Path, page: tifffile.TiffPage) -> None:
        super().__init__(path, page)
        marker = ADOBE_RGB_MARKER if page.photometric == tifffile.PHOTOMETRIC.RGB else b""
        self.header = b"\xff\xd8" + marker + (page.jpegtables or b"")[2:-2]

    def _decode(self, data: bytes, buffer: np.ndarray) -> None:
        # Strict decoding raises on damaged data, which libjpeg would otherwise paint gray.
        decoded = simplejpeg.decode_jpeg(self.header + data[2:], "RGBA", buffer=buffer, strict=True)
        if decoded.shape != buffer.shape:
            raise ValueError(f"a tile of {decoded.shape[:2]} pixels where {buffer.shape[:2]} were announced")
