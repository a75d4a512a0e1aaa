"""Moving a slide's finished files into place. From its first step on, any later command can finish it."""

import logging
from collections.abc import Mapping
from pathlib import Path

from wsi_engine.common import files
from wsi_engine.common.documents import read_document, write_document
from wsi_engine.results.objects import file_hash, object_ids
from wsi_engine.results.records import SlideRecord
from wsi_engine.results.store import NEW_OBJECTS, NEW_STORE
from wsi_engine.study.filing import RECORD, placed
from wsi_engine.study.ledger import Member

PICTURES = "map.jpg", "largest.jpg", "least-certain.jpg"
FINISHED = "finished.json"  # the record, in a work folder whose files are to be published

log = logging.getLogger(__name__)


def seal(record: SlideRecord, earlier: SlideRecord | None, work: Path) -> SlideRecord:
    """Return a record that knows the GeoJSON files in a work folder, and put those on the disk for good."""
    hashes, ids = {}, set(earlier.outline_ids if earlier else ())
    for path in sorted(work.glob("*.geojson")):
        files.flush(path)
        hashes[path.name] = file_hash(content := path.read_bytes())
        ids |= object_ids(content, with_detections=False)
    own = {"geojson": f"{NEW_OBJECTS}.geojson", "geojson_fingerprints": hashes, "outline_ids": sorted(ids)}
    return record.model_copy(update=own | {"format": 2, "is_first_result": not (earlier and earlier.geojson)})


def publish_work(folder: Path, member: Member, work: Path) -> None:
    """Replace a member's files with those of a work folder that is FINISHED. The record goes last."""
    if not (finished := read_document(SlideRecord, work / FINISHED)):
        return
    record, path = placed(finished, member, member.stem), folder / f"{member.stem}{RECORD}"
    earlier = read_document(SlideRecord, path) or record
    if (work / NEW_STORE).exists():
        _set_aside_edits(path.parent, earlier.geojson_fingerprints, record.geojson_fingerprints)
        write_document(path, unfinished(earlier))
        for name in PICTURES:
            files.remove(folder / record.beside(name))
        files.remove_store(folder / record.zarr, work / "replaced")
        files.move(work / NEW_STORE, folder / record.zarr)
    for name in (*finished.geojson_fingerprints, *PICTURES):
        if (work / name).exists():
            files.move(work / name, folder / record.beside(name.removeprefix(f"{NEW_OBJECTS}.")))
    write_document(path, record)
    (work / FINISHED).unlink()


def unfinished(record: SlideRecord) -> SlideRecord:
    message = f"{record.slide} is not finished. If no run is at work on it, run it again."
    return record.model_copy(update={"status": "failed", "measures": None, "flags": [], "message": message})


def _set_aside_edits(folder: Path, old: Mapping[str, str], new: Mapping[str, str]) -> None:
    """Keep a copy of each GeoJSON that is not as a run wrote it, since it holds somebody's corrections."""
    for name in new:
        path = folder / name
        if path.exists() and (found := file_hash(content := path.read_bytes())) not in (old.get(name), new[name]):
            with files.replacing(kept := path.with_suffix(f".edited-{found}.geojson")) as partial_file:
                partial_file.write_bytes(content)
            log.warning("%s was edited, and is kept as %s.", path, kept.name)
