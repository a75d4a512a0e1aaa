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


def request_measuring(
    member: Member, sighting: Sighting, method: Method, mpp: float | None, earlier: SlideRecord | None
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
        classified=digest(
            [method.version, method.model, method.calculi, given, settings.tile_size, settings.keep_descriptors]
        ),
        export_lumina=settings.export_lumina,
    )
    return SlideRequest(member, record, settings.model_copy(update={"mpp": fallback}), sighting)


def _changes_nothing(mpp: float, earlier: SlideRecord) -> bool:
    has_own_size = earlier.format > 1 and earlier.given_mpp is None
    return "own-mpp" in earlier.flags or (
        has_own_size and math.isclose(mpp, max(earlier.slide_mpp or [0]), rel_tol=0.02)
    )


def request_rule(member: Member, record: SlideRecord, rule: TumorRule) -> SlideRequest:
    """Ask for a measured slide under a tumor rule."""
    values = rule.model_dump(include=set(TumorRule.model_fields))
    deciding = values | {"calculi": record.settings_used["calculi"]}
    asked = record.model_copy(update={"settings": digest(deciding), "settings_used": deciding})
    return SlideRequest(member, asked, RunSettings(**values, export_lumina=record.export_lumina))
