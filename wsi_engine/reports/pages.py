"""Self-contained HTML pages and the pictures in them."""

import base64
import io
import operator
import re
from collections.abc import Mapping
from pathlib import Path

import jinja2
import numpy as np
from markupsafe import Markup, escape
from PIL import Image

from wsi_engine import __version__
from wsi_engine.common.files import replacing
from wsi_engine.imaging.labels import COLORS, TISSUE_CLASSES
from wsi_engine.reports import words
from wsi_engine.results.pictures import PALETTE, map_legend
from wsi_engine.study.rows import SlideRow, percent_in_words

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("wsi_engine.reports"), autoescape=True, undefined=jinja2.StrictUndefined
)
_TEMPLATES.filters["fixed"] = lambda value, digits=1: "–" if value is None or value != value else f"{value:,.{digits}f}"
_TEMPLATES.filters["commands"] = lambda text: Markup(re.sub("`(.+?)`", r"<code>\1</code>", str(escape(text))))
_TEMPLATES.filters.update(
    area=lambda mm2: f"{mm2:,.{3 if 0 < mm2 < 0.1 else 2}f} mm²",
    concerns=words.case_concerns,
    errors=words.errors_in_words,
    interval=lambda ends: "–" if np.isnan(ends).any() else "{:.1f} to {:.1f}".format(*ends),
    map_legend=lambda slide: _in_hex(map_legend(slide.unreviewed)),
    model=words.model_in_words,
    percent=percent_in_words,
    row=SlideRow.of,
    spot_check=words.spot_check_in_words,
)
_TEMPLATES.tests["contains"] = operator.contains


def _in_hex(colors: Mapping[str, tuple[int, int, int]]) -> dict[str, str]:
    return {name: f"#{bytes(color).hex()}" for name, color in colors.items()}


_TEMPLATES.globals.update(
    version=__version__, legend=_in_hex({each.name.lower(): COLORS[each] for each in TISSUE_CLASSES})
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
