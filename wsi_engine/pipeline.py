"""A whole run, from folders of slides to tables."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from distributed import Client

from wsi_engine import __version__
from wsi_engine.common.errors import InputError, SlideError
from wsi_engine.common.validation import checked
from wsi_engine.engine.cluster import check_workers, connect
from wsi_engine.engine.cohort import CohortRunner, Models, Order
from wsi_engine.engine.graph import RunSettings
from wsi_engine.engine.progress import RunProgress
from wsi_engine.models.file import load_calculus_model, load_tissue_model
from wsi_engine.reports.cases import write_reports
from wsi_engine.results.records import SlideRecord
from wsi_engine.slides.find import SlideFile, find_slides
from wsi_engine.slides.handles import SlideVersion
from wsi_engine.stages.tumor import TumorRule
from wsi_engine.study.cases import assemble, still_current
from wsi_engine.study.folder import Results, ResultsFolder


def run(
    inputs: str | Path | Iterable[str | Path],
    out: str | Path,
    *,
    model: str | Path | None = None,
    calculi: str | Path | None = None,
    manifest: str | Path | None = None,
    case_pattern: str | None = None,
    folders_are_cases: bool = False,
    shrinkage: float | None = None,
    scratch: str | Path | None = None,
    client: Client | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
    **settings: float | bool | None,
) -> Results:
    """Measure slides, and return all that `out` then holds. A slide that fails does not stop the others.

    `settings` are mpp, tile_size, cancer_threshold, merge_distance_um, smallest_focus_mm2, keep_descriptors and
    export_lumina.
    """
    options = checked(RunSettings, settings)
    slides = find_slides(map(Path, [inputs] if isinstance(inputs, str | Path) else inputs))
    models = load_tissue_model(model), load_calculus_model(calculi)
    folder = ResultsFolder(out, scratch)
    slides = folder.with_known_names(slides)
    folder.prepare(slides)
    known = folder.grouping()
    grouping = known.with_options(manifest, case_pattern, folders_are_cases, shrinkage)
    earlier = {record.file for record in still_current(folder.records())}
    places, missing = grouping.place(sorted(earlier.union(slides)))
    if grouping != known:
        folder.set_grouping(grouping)
    wanted = [slide for slide in slides if not places[slide].is_excluded]
    for slide in set(slides).difference(wanted, earlier):
        folder.publish_record(SlideRecord(case=slide.case, slide=slide.name, source=str(slide.path), status="excluded"))
    orders = _still_open(folder, [_order(slide, options, models) for slide in wanted])
    folder.announce([order.record for order in orders])
    sources = {str(slide.path) for slide in slides}
    with RunProgress([order.record.file for order in orders], visible=progress) as bar:
        bar.show_cases([places[slide] for slide in slides], missing, len(wanted) - len(orders))
        cluster = {"client": client, "workers": workers, "scheduler": scheduler}
        results = _carry_out(folder, orders, models, bar, cluster, sources if grouping == known else None)
    failed = (
        slide for slide in results.slides if slide.status == "failed" and (slide.source in sources or not slide.source)
    )
    return results._replace(failed=tuple(failed))


def report(
    out: str | Path,
    *,
    manifest: str | Path | None = None,
    case_pattern: str | None = None,
    folders_are_cases: bool = False,
    shrinkage: float | None = None,
    corrections: str | Path | None = None,
    scratch: str | Path | None = None,
    client: Client | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
    **rule: float | None,
) -> Results:
    """Make the tables and pages again from stored results: regrouped, corrected, or under another tumor rule.

    `rule` is any of cancer_threshold, merge_distance_um and smallest_focus_mm2. No slide is classified again.
    """
    changes = checked(TumorRule, rule).model_dump(exclude_unset=True)
    folder = ResultsFolder(out, scratch)
    records = folder.records()
    if not records:
        raise InputError(f"{out} holds no results. Name the folder that a run was given as --out.")
    folder.prepare([])
    known = folder.grouping()
    grouping = known.with_options(manifest, case_pattern, folders_are_cases, shrinkage)
    if grouping != known:
        assemble(records, grouping)  # a grouping that does not fit must not replace one that does
        folder.set_grouping(grouping)
    if corrections:
        from wsi_engine.study.reviews import take_corrections

        take_corrections(folder, Path(corrections))
    measured = [record for record in still_current(records) if record.measures and changes]
    orders = _still_open(folder, [_reorder(record, changes) for record in measured])
    with RunProgress([order.record.file for order in orders], visible=progress) as bar:
        cluster = {"client": client, "workers": workers, "scheduler": scheduler}
        results = _carry_out(folder, orders, None, bar, cluster, None)
    return results._replace(failed=tuple(slide for slide in results.slides if slide.status == "failed"))


def _carry_out(
    folder: ResultsFolder,
    orders: Sequence[Order],
    models: Models | None,
    bar: RunProgress,
    cluster: dict[str, Any],
    changed: set[str] | None,
) -> Results:
    """The tables and pages are written also when the run stops early, so that they never show replaced results."""
    try:
        if orders:
            with connect(**cluster) as client:
                if cluster["client"] or cluster["scheduler"]:
                    check_workers(client, [order.record.file.path for order in orders], folder.work)
                CohortRunner(client, folder, bar, models).run_all(orders)
    except BaseException:
        with suppress(OSError):
            _write_summaries(folder, changed)
        raise
    return _write_summaries(folder, changed)


def _write_summaries(folder: ResultsFolder, changed: set[str] | None) -> Results:
    with folder.lock():
        results = folder.write_tables()
        write_reports(results, changed)
    return results


def _still_open(folder: ResultsFolder, orders: Sequence[Order]) -> list[Order]:
    finished = (folder.finished(order.record.file) for order in orders)
    return [
        order for order, done in zip(orders, finished, strict=True) if not done or done.request != order.record.request
    ]


def _order(slide: SlideFile, settings: RunSettings, models: Models) -> Order:
    tissue, calculi = models
    try:
        version = list(SlideVersion.of(slide.path)[1:])
    except SlideError:
        version = []  # the run will say why
    reading = settings.model_dump(include={"mpp", "tile_size", "keep_descriptors"})
    record = SlideRecord(
        case=slide.case,
        slide=slide.name,
        source=str(slide.path),
        status="failed",
        model=tissue.hash,
        model_kind=tissue.model.kind,
        version=__version__,
        classified=_digest([__version__, str(slide.path), version, reading, tissue.hash, calculi.hash]),
    )
    return _under(settings, record, calculi.hash)


def _reorder(record: SlideRecord, changes: dict[str, float]) -> Order:
    rule = {name: record.settings_used[name] for name in TumorRule.model_fields} | changes
    settings = checked(RunSettings, rule | {"export_lumina": record.export_lumina})
    return _under(settings, record, str(record.settings_used["calculi"]))


def _under(settings: RunSettings, record: SlideRecord, calculi: str) -> Order:
    deciding = {**settings.rule.model_dump(), "calculi": calculi}  # the settings that change a figure
    asked = {"settings": _digest(deciding), "settings_used": deciding, "export_lumina": settings.export_lumina}
    return Order(record.model_copy(update=asked), settings)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
