"""What a run asks of one slide, and the hashes that tell whether a stored result already is that."""

import hashlib
import json
from collections.abc import Mapping
from typing import NamedTuple

from wsi_engine import __version__
from wsi_engine.common.errors import SlideError
from wsi_engine.common.validation import checked
from wsi_engine.models.calculi import CalculusModel
from wsi_engine.models.file import StoredModel, TissueModel
from wsi_engine.results.records import SlideRecord
from wsi_engine.settings import RunSettings, TumorRule
from wsi_engine.slides.find import SlideFile
from wsi_engine.slides.handles import SlideVersion


class Models(NamedTuple):
    tissue: StoredModel[TissueModel]
    calculi: StoredModel[CalculusModel]


class SlideRequest(NamedTuple):
    record: SlideRecord  # without measures
    settings: RunSettings

    def is_met_by(self, record: SlideRecord | None) -> bool:
        return record is not None and record.request == self.record.request


def request_measuring(slide: SlideFile, settings: RunSettings, models: Models) -> SlideRequest:
    try:
        version = list(SlideVersion.of(slide.path)[1:])
    except SlideError:
        version = []  # the run will say why
    reading = {name: getattr(settings, name) for name in ("mpp", "tile_size", "keep_descriptors")}
    record = SlideRecord(
        case=slide.case,
        slide=slide.name,
        source=str(slide.path),
        status="failed",
        model=models.tissue.hash,
        model_kind=models.tissue.model.kind,
        version=__version__,
        classified=_digest([__version__, str(slide.path), version, reading, models.tissue.hash, models.calculi.hash]),
    )
    return _request(record, settings, models.calculi.hash)


def request_rule(record: SlideRecord, changes: Mapping[str, float]) -> SlideRequest:
    """Ask for a measured slide with some settings of its tumor rule changed."""
    rule = {name: record.settings_used[name] for name in TumorRule.model_fields} | dict(changes)
    settings = checked(RunSettings, rule | {"export_lumina": record.export_lumina})
    return _request(record, settings, str(record.settings_used["calculi"]))


def _request(record: SlideRecord, settings: RunSettings, calculi: str) -> SlideRequest:
    deciding = {**settings.model_dump(include=set(TumorRule.model_fields)), "calculi": calculi}  # they change a figure
    asked = {"settings": _digest(deciding), "settings_used": deciding, "export_lumina": settings.export_lumina}
    return SlideRequest(record.model_copy(update=asked), settings)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
