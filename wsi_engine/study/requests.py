"""What a run asks of one slide."""

import math
from typing import NamedTuple

from wsi_engine import __version__
from wsi_engine.results.records import SlideRecord
from wsi_engine.settings import RunSettings, TumorRule
from wsi_engine.study.identity import Sighting
from wsi_engine.study.ledger import Member, Method, digest


class SlideRequest(NamedTuple):
    member: Member
    record: SlideRecord  # says what is asked for
    settings: RunSettings
    sighting: Sighting | None = None  # a stored result that gets another rule needs no file

    @property
    def work_name(self) -> str:
        """Unfinished work serves again only under the same name."""
        return digest([self.record.request, self.member.content, self.member.source, self.member.stamp])

    def is_met_by(self, record: SlideRecord | None) -> bool:
        return record is not None and record.request == self.record.request

    def can_start_from(self, record: SlideRecord) -> bool:
        """Tell whether a result holds the probabilities, or the descriptors, that this request would compute."""
        return record.classified == self.record.classified or "" != record.described == self.record.described


def request_measuring(
    member: Member, sighting: Sighting | None, method: Method, mpp: float | None, earlier: SlideRecord | None
) -> SlideRequest:
    """Ask for a slide by a method. One that was measured before keeps the pixel size that it had."""
    given, fallback = mpp, mpp
    if earlier and earlier.slide_mpp and (mpp is None or _changes_nothing(mpp, earlier)):
        given, fallback = earlier.given_mpp, earlier.given_mpp or max(earlier.slide_mpp)
    settings = method.settings
    record = SlideRecord(
        case=member.folder,
        slide=member.name,
        source=member.source,
        status="failed",
        model=method.model,
        model_kind=method.model_kind,
        settings=method.way[2],
        settings_used=method.deciding,
        given_mpp=given,
        version=__version__,
        method=method.version,
        classified=_classified(method, given),
        described=_described(method, given),
        export_lumina=settings.export_lumina,
    )
    return SlideRequest(member, record, settings.model_copy(update={"mpp": fallback}), sighting)


def _classified(method: Method, given_mpp: float | None) -> str:
    settings = method.settings
    return digest(
        [method.version, method.model, method.calculi, given_mpp, settings.tile_size, settings.keep_descriptors]
    )


def _described(method: Method, given_mpp: float | None) -> str:
    is_kept = method.extractor and method.settings.keep_descriptors
    return _classified(method.model_copy(update={"model": method.extractor}), given_mpp) if is_kept else ""


def _changes_nothing(mpp: float, earlier: SlideRecord) -> bool:
    has_own_size = earlier.format > 1 and earlier.given_mpp is None
    return "own-mpp" in earlier.flags or (
        has_own_size and math.isclose(mpp, max(earlier.slide_mpp or [0]), rel_tol=0.02)
    )


def request_stored(member: Member, record: SlideRecord, method: Method, *, with_model: bool) -> SlideRequest:
    """Ask for a measured slide under a method's tumor rule, and `with_model` under its head, if the descriptors fit."""
    if with_model and "" != record.described == _described(method, record.given_mpp):
        record = record.model_copy(update={"model": method.model, "classified": _classified(method, record.given_mpp)})
    values = method.settings.model_dump(include=set(TumorRule.model_fields))
    deciding = values | {"calculi": record.settings_used["calculi"]}
    asked = record.model_copy(update={"settings": digest(deciding), "settings_used": deciding})
    return SlideRequest(member, asked, RunSettings(**values, export_lumina=record.export_lumina))
