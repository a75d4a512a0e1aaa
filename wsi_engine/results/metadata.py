"""What makes a store OME-Zarr 0.4, the last version that QuPath reads."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import zarr

from wsi_engine.imaging.labels import COLORS, TISSUE_CLASSES, Label
from wsi_engine.imaging.quality import Quality
from wsi_engine.results.checksums import CheckedFolder
from wsi_engine.results.features import StoredFeatures
from wsi_engine.results.pyramids import LEVEL_FACTOR
from wsi_engine.results.store import CALCULI, CHECKSUMS, DESCRIPTORS, FORMAT_VERSION, MapName, SlideStore

BRIGHTEST = {"labels": max(Label).value, "tissue": 1, "lumina": 1, "quality": max(Quality).value}


def write_metadata(store: SlideStore, kept_features: Sequence[StoredFeatures]) -> None:
    """Write the metadata of every group and array."""
    with _root_group(store.files) as root:
        for name in store.geometry.maps:
            _declare_pyramid(root if name == "labels" else root.create_group(name), store, name)
        for document in (CALCULI, CHECKSUMS):
            root.create_group(document.partition("/")[0])
        for index, features in enumerate(kept_features):
            features.declare(root.create_group(f"{DESCRIPTORS}/{index}"))
        names = {str(label.value): label.name.lower() for label in Label}
        colors = [{"label-value": label.value, "rgba": [*COLORS[label], 255 * bool(label)]} for label in Label]
        own: dict[str, Any] = {
            "wsi_engine": {"format": FORMAT_VERSION, "labels": names, **store.geometry._asdict()},
            "image-label": {"version": "0.4", "colors": colors},  # napari then shows labels, not gray levels
        }
        root.update_attributes(own)


@contextmanager
def _root_group(files: CheckedFolder) -> Iterator[zarr.Group]:
    """Yield a group in memory, whose documents are then written with their checksums."""
    documents: dict[str, Any] = {}
    yield zarr.open_group(documents, mode="w", zarr_format=2)
    for name in documents.keys() - {CALCULI, CHECKSUMS}:
        files.write(name, documents[name].to_bytes())


def _declare_pyramid(group: zarr.Group, store: SlideStore, name: MapName) -> None:
    has_channels, datasets = name == "probabilities", []
    for level, array in enumerate(store.pyramid(name).levels):
        shrink = store.geometry.shrink(name) * LEVEL_FACTOR**level  # in xarray, dimensions of one name have one size
        dimensions = [f"{axis}{shrink if shrink > 1 else ''}" for axis in "yx"] + ["c"] * has_channels
        array.declare(group, str(level), dimensions)
        mpp, offset = store.geometry.placement(name, level)
        steps = [
            {"type": "scale", "scale": [1.0] * has_channels + [*mpp[::-1]]},
            {"type": "translation", "translation": [0.0] * has_channels + [*offset[::-1]]},
        ]
        datasets.append({"path": str(level), "coordinateTransformations": steps})
    axes = [{"name": "c", "type": "channel"}] * has_channels
    axes += [{"name": axis, "type": "space", "unit": "micrometer"} for axis in "yx"]
    channel = "label" if name == "labels" else name
    colors = {label.name.lower(): COLORS[label] for label in TISSUE_CLASSES} if has_channels else {channel: (255,) * 3}
    window = {"min": 0, "max": 255, "start": 0, "end": BRIGHTEST.get(name, 255)}
    channels = [
        {"label": label, "color": bytes(color).hex().upper(), "active": True, "window": window}
        for label, color in colors.items()
    ]
    multiscale = {"version": "0.4", "name": name, "type": "nearest", "axes": axes, "datasets": datasets}
    attributes: dict[str, Any] = {"multiscales": [multiscale], "omero": {"channels": channels}}
    group.update_attributes(attributes)
