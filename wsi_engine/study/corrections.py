"""Taking a folder of corrected outlines into the study. One bad file stores none."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import shapely

from wsi_engine.annotations.find import SlideNames, files_below
from wsi_engine.annotations.frames import AnnotationFile, Section
from wsi_engine.annotations.meaning import NOTHING, Drawing, interpret
from wsi_engine.annotations.own import is_from_result, is_untouched
from wsi_engine.annotations.read import Annotation, read_annotations
from wsi_engine.common.errors import InputError
from wsi_engine.results.objects import ID_LENGTH, file_hash, object_ids
from wsi_engine.results.records import Review, SlideRecord
from wsi_engine.results.store import OUTLINE_SHRINK
from wsi_engine.settings import LabelSettings
from wsi_engine.slides.find import MEASURED, RESULTS_MARK
from wsi_engine.study.folder import ResultsFolder
from wsi_engine.study.ledger import Ledger, Member
from wsi_engine.study.reviews import ReviewedSlide
from wsi_engine.vectors.geojson import TISSUE

LEAST_OVERLAP = 0.02  # of a region's tissue; a neighbor's outline may reach so far into it

log = logging.getLogger(__name__)


class Corrections:
    def __init__(self, folder: ResultsFolder, ledger: Ledger, settings: LabelSettings) -> None:
        self.folder, self.ledger, self.settings = folder, ledger, settings
        self.members = {member.key: member for member in ledger.members}
        self.records = {key: record for key, member in self.members.items() if (record := folder.result(member))}
        self.reviews = {key: review for key in self.records if (review := folder.review(self.members[key]))}
        self.taken_from = {digest: key for key, review in self.reviews.items() for digest in review.files}

    def take(self, given: Path) -> None:
        """Review every slide that has a file in a folder. Of the results' own files, only the edited ones count."""
        if not given.exists():
            raise InputError(f"{given} does not exist. Name the folder of the corrected GeoJSON files.")
        is_results = (given / MEASURED / RESULTS_MARK).exists() or given.absolute().is_relative_to(
            str(self.folder.path / MEASURED)
        )
        files = defaultdict(list)
        for key, file in self._edited_files(given) if is_results else self._named_files(given):
            files[key].append(file)
        if not files and not is_results:
            raise InputError(f"{given} holds no new annotation file. Export the slide's objects there as GeoJSON.")
        reviewed = {key: self._review(key, own) for key, own in files.items()}
        for key, (slide, features, review) in reviewed.items():
            slide.replace(features, review, expected=self.reviews[key].revision if key in self.reviews else None)
            part = f", in {len(review.regions or ())} of its {len(slide.regions)} regions"
            log.info("%s is reviewed%s.", slide.record.slide, part * (len(review.regions or ()) < len(slide.regions)))
        log.info("Slides with corrections: %d.", len(reviewed))

    def _edited_files(self, given: Path) -> Iterator[tuple[str, AnnotationFile]]:
        root = given if (given / MEASURED).exists() else self.folder.path
        for key, record in self.records.items():
            for name, digest in record.geojson_fingerprints.items():
                path = (root / record.geojson).with_name(name)
                is_wanted = self.members[key].is_in_case and path.absolute().is_relative_to(given.absolute())
                if is_wanted and path.exists() and file_hash(path.read_bytes()) != digest:
                    region = int(name.split(".")[-2].removeprefix("region-")) if path != root / record.geojson else None
                    yield key, AnnotationFile(path, region, is_of_one_region=bool(region))

    def _named_files(self, given: Path) -> Iterator[tuple[str, AnnotationFile]]:
        members = {key: member for key, member in self.members.items() if key in self.records and member.is_in_case}
        names = SlideNames(
            {key: member.name for key, member in members.items()},
            {key: (member.folder, self.ledger.case_of(member)) for key, member in members.items()},
        )
        paths = [given] if given.is_file() else list(files_below(given))
        for path in paths:
            keys, file = names.match(path)
            owner = self.taken_from.get(file_hash(path.read_bytes()))
            if owner and not keys:  # it was taken before its slide was renamed
                continue
            if not keys:
                raise InputError(
                    f"{path} is named like no measured slide. Name it like slide.scn.geojson, or take it out."
                )
            if len(keys) > 1:
                keys = self._tell_apart(keys, path)
            if owner and owner != keys[0] and self.members[owner].source == members[keys[0]].source:
                raise InputError(
                    f"{path} was drawn on an earlier scan of that slide. Draw on the new one, or take it out."
                )
            yield keys[0], file

    def _tell_apart(self, keys: Sequence[str], path: Path) -> list[str]:
        ids = {item.id[:ID_LENGTH] for item in read_annotations(path)}
        owners = [key for key in keys if ids.intersection(self.records[key].outline_ids)]
        if len(owners) != 1:
            raise InputError(f"{path} fits several slides. Put it in a folder named like its case.")
        return owners

    def _review(self, key: str, files: Sequence[AnnotationFile]) -> tuple[ReviewedSlide, list[bytes], Review]:
        slide, earlier = ReviewedSlide(self.folder, self.records[key]), self.reviews.get(key)
        geometry = slide.store.geometry
        section = Section(
            name=slide.record.slide,
            regions=geometry.scanned,
            tissue=slide.store.tissue_runs(),
            frame=geometry.frame.coarser(OUTLINE_SHRINK),
        )
        parts, covered = [], dict[int, Path]()
        for file in files:
            items = read_annotations(file.path)
            self._require_own(key, slide, items, file.path)
            has_tissue = any(item.name.casefold() == TISSUE.name.casefold() for item in items)
            tissue = NOTHING if has_tissue else slide.model_verdict().tissue
            drawing = interpret(items, file, section, self.settings, model_tissue=tissue)
            assert drawing.verdict
            regions = _covered_regions(drawing, section, is_whole=file.path == slide.geojson)
            if twice := [covered[index] for index in regions if index in covered]:
                raise InputError(f"{twice[0]} and {file.path.name} correct the same part of {section.name}. Keep one.")
            covered |= dict.fromkeys(regions, file.path)
            parts.append(slide.within(drawing.verdict, regions))
        hashes = {file_hash(file.path.read_bytes()) for file in files}
        if earlier and earlier.fingerprint == slide.record.fingerprint:
            kept = [
                index
                for index in (slide.regions if earlier.regions is None else earlier.regions)
                if index not in covered
            ]
            parts += [slide.within(slide.stored_verdict(), kept)] if kept else []
            covered, hashes = covered | dict.fromkeys(kept, slide.outlines_path), hashes | set(earlier.files)
        verdict = slide.completed(parts, covered)
        return slide, *slide.work_out(verdict, regions=covered, files=hashes)

    def _require_own(self, key: str, slide: ReviewedSlide, items: Sequence[Annotation], path: Path) -> None:
        """Raise InputError if a run wrote the file's objects for another slide or scan."""
        record, written = slide.record, [item for item in items if item.id and is_from_result(item)]
        known = set(record.outline_ids)
        for own in (slide.geojson, slide.outlines_path):
            if own.exists() and (own != slide.geojson or slide.is_as_written(own)):
                known |= object_ids(own.read_bytes(), with_detections=True)
        unknown = [item for item in written if item.id[:ID_LENGTH] not in known]
        if not (unknown and known):
            return
        outlines = {item.id[:ID_LENGTH] for item in unknown if not item.predicted}
        owner = next(
            (self.members[other] for other, each in self.records.items() if outlines.intersection(each.outline_ids)),
            None,
        )
        are_others_glands = (
            record.is_first_result and slide.is_as_written(slide.geojson) and 2 * len(unknown) > len(written)
        )
        if owner or ((are_others_glands or len(unknown) == len(written)) and not _has_its_tissue(unknown, record)):
            raise InputError(
                f"{path} holds objects of {_describe(owner, self.members[key], self.ledger)}, not of {record.slide}. "
                f"Name it like its own slide, or draw on {slide.geojson.name}."
            )


def _has_its_tissue(items: Sequence[Annotation], record: SlideRecord) -> bool:
    """Tell whether objects with new ids, as QuPath gives on request, hold the slide's own tissue outlines."""
    assert record.measures and record.slide_mpp
    pixel_um2 = math.prod(record.slide_mpp)
    areas = [item.geometry.area for item in items if item.name == TISSUE.name and is_untouched(item, pixel_um2)]
    return bool(areas) and math.isclose(sum(areas) * pixel_um2 / 1e6, record.measures.tissue_mm2, rel_tol=1e-9)


def _describe(owner: Member | None, meant: Member, ledger: Ledger) -> str:
    if owner is None:
        return "another slide or scan"
    return "an earlier scan" if owner.source == meant.source else f"{ledger.case_of(owner)}/{owner.name}"


def _covered_regions(drawing: Drawing, section: Section, *, is_whole: bool) -> list[int]:
    """Return the scanned regions that a file reviews: that of its frame, or those that its Tissue outlines lie on."""
    every = list(range(len(section.regions)))
    if is_whole or len(every) == 1:
        return every
    if drawing.tissue_outline is None:
        is_of_one = drawing.frame.startswith("region-")
        return [int(drawing.frame.removeprefix("region-")) - 1] if is_of_one else every
    overlaps = [(drawing.tissue_outline & shapely.box(*box)).area for box in section.regions]
    return [
        index for index in every if overlaps[index] > LEAST_OVERLAP * section.tissue_pixels(section.regions[index])
    ] or every
