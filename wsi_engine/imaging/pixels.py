"""The pixel layout that readers and models share: (height, width, 4) bytes of RGBA.

Four bytes make a pixel one machine word. Alpha tells whether the pixel was scanned, and an
unscanned pixel is white.
"""

import numpy as np
from PIL import Image

GLASS = np.uint32(0xFFFFFFFF)
UNSCANNED = np.uint32(0x00FFFFFF)


def as_words(rgba: np.ndarray) -> np.ndarray:
    """View RGBA as one number a pixel, with red in the lowest byte."""
    return rgba.view("<u4")[..., 0]


def unscanned(shape: tuple[int, int]) -> np.ndarray:
    return np.full((*shape, 1), UNSCANNED, "<u4").view(np.uint8)


def from_image(image: Image.Image) -> np.ndarray:
    rgba = np.array(image if image.mode == "RGBA" else image.convert("RGBA"))
    words = as_words(rgba)
    words[words <= UNSCANNED] = UNSCANNED
    return rgba


def as_image(rgba: np.ndarray) -> Image.Image:
    """Return an image whose four channels Pillow filters alike, without weighting by alpha."""
    rgba = np.ascontiguousarray(rgba)
    return Image.frombuffer("RGBX", (rgba.shape[1], rgba.shape[0]), rgba.data, "raw", "RGBX", 0, 1)  # type: ignore[arg-type]


def magenta(rgb: np.ndarray) -> np.ndarray:
    """Measure how far green lies below red and blue. Both stains absorb green; glass, dust and shadows are gray."""
    return ((rgb[..., 0].astype(np.int16) + rgb[..., 2]) >> 1) - rgb[..., 1]
