"""Self-contained HTML pages and the pictures in them."""

import base64
import io
import operator
import re
from pathlib import Path

import jinja2
import numpy as np
from markupsafe import Markup, escape
from PIL import Image

from wsi_engine import __version__
from wsi_engine.common.files import replacing
from wsi_engine.imaging.labels import COLORS, Label
from wsi_engine.results.pictures import FLAW_COLORS, PALETTE
from wsi_engine.vectors.geojson import PATTERNS

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("wsi_engine.reports"), autoescape=True, undefined=jinja2.StrictUndefined
)
_TEMPLATES.filters["fixed"] = lambda value, digits=1: "–" if value is None or value != value else f"{value:,.{digits}f}"
_TEMPLATES.filters["commands"] = lambda text: Markup(re.sub("`(.+?)`", r"<code>\1</code>", str(escape(text))))
_TEMPLATES.tests["contains"] = operator.contains
_TEMPLATES.globals.update(
    version=__version__,
    legend={label.name.lower(): f"#{bytes(COLORS[label]).hex()}" for label in Label if label},
    patterns={kind.name.lower(): f"#{bytes(kind.color).hex()}" for kind in PATTERNS.values()},
    flaws={kind.name.lower(): f"#{bytes(color).hex()}" for kind, color in FLAW_COLORS.items()},
)


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)


def write_page(path: Path, template: str, **values: object) -> None:
    with replacing(path) as partial_file:
        partial_file.write_text(render(template, **values), "utf-8")


def overlay(rgb: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the image, tinted where it is labelled."""
    tinted = (rgb[..., :3] * 0.5 + PALETTE[labels] * 0.5).astype(np.uint8)
    return np.where(labels[..., None] > 0, tinted, rgb[..., :3])


def data_url(rgb: np.ndarray) -> str:
    buffer = io.BytesIO()
    Image.fromarray(rgb[..., :3]).save(buffer, "JPEG", quality=85, subsampling=0)
    return jpeg_url(buffer.getvalue())


def jpeg_url(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
