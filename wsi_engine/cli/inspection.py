"""What a slide, a model or a results folder holds. Nothing that identifies a patient is shown."""

import zipfile
from pathlib import Path

from wsi_engine.common.errors import SlideError
from wsi_engine.imaging.boxes import Box
from wsi_engine.models.file import SUFFIX, bundled_names, load_model
from wsi_engine.slides.find import find_slides
from wsi_engine.slides.slide import Slide
from wsi_engine.study.folder import ResultsFolder


def inspect(target: str) -> dict[str, object]:
    path = Path(target)
    if target in bundled_names() or path.suffix == SUFFIX or zipfile.is_zipfile(path):
        return _model(target)
    return _folder(target) if "://" in target or path.is_dir() else _slide(path)


def _model(target: str) -> dict[str, object]:
    model, provenance, digest, _ = load_model(target)
    return {
        "model": model.kind,
        "hash": digest,
        **model.settings.model_dump(),
        "trained by": f"wsi-engine {provenance.version}",
        "training images and slides": len(provenance.training_data),
        **{name: round(value, 4) for name, value in provenance.figures.items()},
    }


def _slide(path: Path) -> dict[str, object]:
    slide = Slide(path)
    try:
        pixel_size = "{:.4g} × {:.4g} µm".format(*slide.pixel_size())
    except SlideError as error:
        pixel_size = str(error)
    regions = {f"region-{number}": _place(box, "from the bounds") for number, (box, _) in enumerate(slide.regions, 1)}
    first = slide.regions[0]
    return {
        "format": slide.vendor,
        "pixel size": pixel_size,
        "bounds": _place(slide.bounds, "on the glass"),
        **regions,
        "downsamples": ", ".join(f"{first.box.width / level.extent.width:.4g}" for level in first.levels),
    }


def _place(box: Box, frame: str) -> str:
    return f"{box.width} × {box.height} pixels at {box.left}, {box.top} {frame}"


def _folder(path: str) -> dict[str, object]:
    results = ResultsFolder(path).read()
    if results.cases:
        return {f"case {case.case}": case.in_words() for case in results.cases}
    slides = find_slides([Path(path)])
    return {
        f"case {slide.case}": ", ".join(other.name for other in slides if other.case == slide.case) for slide in slides
    }
