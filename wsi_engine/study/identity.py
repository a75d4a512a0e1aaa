"""Recognizing the study's slides among the files that a run finds, whatever their names and places are now."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from wsi_engine.slides.find import SlideFile, content_hash, fingerprint, path_to_text, text_to_path
from wsi_engine.study.ledger import Ledger, Member

READERS = 8

log = logging.getLogger(__name__)


class Sighting(NamedTuple):
    slide: SlideFile
    source: str
    stamp: tuple[int, ...]
    content: str  # empty if it cannot be read


class Scan(NamedTuple):
    """What a run has found."""

    seen: dict[str, Sighting]  # by the key of its member
    arrived: set[str]  # the keys of those that are new to the study, or back in it
    gone: set[str]  # of those that were present, and are no longer where they were


def sight(slides: Sequence[SlideFile], ledger: Ledger) -> list[Sighting]:
    """Find out each file's content. One that is as it was when last seen is not read."""
    known = {(member.source, member.stamp): member.content for member in ledger.members if member.stamp}
    sightings = []
    for slide in slides:
        source, stamp = path_to_text(slide.path), _stamp(slide)
        sightings.append(Sighting(slide, source, stamp, known.get((source, stamp), "")))
    unknown = [index for index, sighting in enumerate(sightings) if not sighting.content]
    with ThreadPoolExecutor(READERS) as pool:
        for index, content in zip(unknown, pool.map(content_or_none, (slides[i] for i in unknown)), strict=True):
            sightings[index] = sightings[index]._replace(content=content or "")
    return sightings


def content_or_none(slide: SlideFile) -> str | None:
    try:
        return content_hash(slide)
    except OSError:
        return None


def _stamp(slide: SlideFile) -> tuple[int, ...]:
    try:
        parts = [part.stat() for part in slide.parts]
    except OSError:
        return ()
    return (
        sum(part.st_size for part in parts),
        max(part.st_mtime_ns for part in parts),
        max(part.st_ctime_ns for part in parts),
    )


def recognize(ledger: Ledger, sightings: Sequence[Sighting], is_measured: Callable[[Member], bool]) -> Scan:
    """Bring the names and places in a ledger up to date, and add the slides that are new."""
    sighted = {sighting.source for sighting in sightings}
    seen, unknown = _match(ledger.members, sightings, sighted)
    by_key = {member.key: member for member in ledger.members}
    is_there = {key: key in seen or _is_still_there(member, sighted) for key, member in by_key.items()}
    _name_folders(ledger, [(by_key[key], sighting) for key, sighting in seen.items()], sightings)
    _follow_renamed_folders(ledger, seen, is_there, sighted)
    arrived = {key for key, sighting in seen.items() if _update(by_key[key], sighting, ledger, seen)}
    displaced = {member.source: member for member in ledger.members if member.key not in seen and member.is_in_case}
    for sighting in unknown:
        earlier = displaced.get(sighting.source)
        if earlier and not is_measured(earlier):  # a file that failed has been copied again
            member, is_there[earlier.key] = earlier, True
        else:
            member = Member(content=sighting.content, name="", folder="", source="", directory="")
            ledger.members.append(member)
            arrived.add(member.key)
        seen[member.key] = sighting
        _update(member, sighting, ledger, seen)
    gone = {key for key, member in by_key.items() if member.state == "present" and not is_there[key]}
    return Scan(seen, arrived, gone)


def _match(
    members: Sequence[Member], sightings: Sequence[Sighting], sighted: set[str]
) -> tuple[dict[str, Sighting], list[Sighting]]:
    """Match files to members: first those that have stayed, then those that have moved. Also return the others."""
    by_source, by_content = defaultdict(list), defaultdict(list)
    for member in sorted(members, key=lambda each: (not each.is_in_case, each.state != "present", -each.arrival)):
        by_source[member.source].append(member)
        by_content[member.content].append(member)
    seen, elsewhere, unknown = {}, [], []
    for sighting in sightings:
        if stayed := [member for member in by_source[sighting.source] if _is_same(member, sighting)]:
            seen[stayed[0].key] = sighting
        else:
            elsewhere.append(sighting)
    for sighting in elsewhere:
        twins = by_content[sighting.content] if sighting.content else ()
        moved = [member for member in twins if member.key not in seen and _has_moved(member, sighting, sighted)]
        if moved:
            likeness = {
                each.key: (each.folder != sighting.slide.case, each.name != sighting.slide.name) for each in moved
            }
            seen[min(likeness, key=likeness.__getitem__)] = sighting
        else:
            unknown.append(sighting)
    return seen, unknown


def _is_same(member: Member, sighting: Sighting) -> bool:
    """Tell whether the file at a member's place is that member. One that cannot be read is taken to be."""
    if not sighting.content:
        return member.is_in_case
    is_of_format_1 = not member.stamp and len(sighting.slide.parts) > 1  # it knew such a slide by one file
    return member.content == (fingerprint(sighting.slide.path) if is_of_format_1 else sighting.content)


def _has_moved(member: Member, sighting: Sighting, sighted: set[str]) -> bool:
    """Tell a slide that has moved, or whose folder is reached by another mount, from a copy."""
    if member.source in sighted or not member.path.exists():
        return True
    old, new = text_to_path(member.directory), sighting.slide.folder
    if old != new and (old.name == new.name or old.samefile(new)):
        return True
    return member.path.suffix.lower() != ".dcm" and content_or_none(SlideFile("", member.path)) != member.content


def _is_still_there(member: Member, sighted: set[str]) -> bool:
    return member.state == "present" and member.source not in sighted and os.path.lexists(member.path)


def _name_folders(ledger: Ledger, matched: Sequence[tuple[Member, Sighting]], sightings: Sequence[Sighting]) -> None:
    """Name the new directories. One keeps the name that it first had here, whichever input or mount leads to it."""
    directories = {sighting.slide.folder: sighting.slide.case for sighting in sightings}
    new = {directory for directory in directories if path_to_text(directory) not in ledger.folders}
    for member, sighting in matched if new else ():
        old, directory = text_to_path(member.directory), sighting.slide.folder
        if (
            directory in new
            and member.is_in_case
            and old not in directories
            and _is_same_folder(old, directory, member)
        ):
            directories[directory] = member.folder
    ledger.folders |= {path_to_text(directory): directories[directory] for directory in sorted(new)}


def _is_same_folder(old: Path, new: Path, member: Member) -> bool:
    if not old.exists():
        return old.name == new.name
    return member.path.exists() and (old.name == new.name or old.samefile(new))


def _follow_renamed_folders(
    ledger: Ledger, seen: dict[str, Sighting], is_there: dict[str, bool], sighted: set[str]
) -> None:
    """Where all that was left of a folder has gone to one other, its absent slides go there too."""
    groups, sources = defaultdict(list), defaultdict(set)
    for member in ledger.members:
        groups[member.folder, member.directory].append(member)
        if is_there[member.key] and member.is_in_case:
            now = path_to_text(seen[member.key].slide.folder) if member.key in seen else member.directory
            sources[now].add((member.folder, member.directory))
    destinations = defaultdict(list)
    for directory, origins in sources.items():
        for origin in origins:
            destinations[origin].append(directory)
    for origin, (directory, *others) in destinations.items():
        if others or directory == origin[1] or len(sources[directory]) > 1:
            continue
        old = text_to_path(origin[1])
        is_sure = not old.exists() or origin[1] in sources or ledger.folders[directory] == origin[0]
        for member in groups[origin]:
            if not is_there[member.key]:
                member.source = path_to_text(text_to_path(directory) / member.path.relative_to(old))
                member.folder, member.directory, member.moving_to = ledger.folders[directory], directory, member.stem
                is_there[member.key] = _is_still_there(member, sighted)
                if member.state == "archived" and not is_sure:  # or was a slide moved out of its case?
                    member.state = "missing"


def _update(member: Member, sighting: Sighting, ledger: Ledger, seen: dict[str, Sighting]) -> bool:
    """Note where a member is now. Return whether it is back in the study."""
    slide, directory = sighting.slide, path_to_text(sighting.slide.folder)
    folder = member.folder if directory == member.directory else ledger.folders[directory]
    if member.source and (folder, slide.name) != (member.folder, member.name):
        log.info("%s/%s is now %s/%s, and keeps its results.", member.folder, member.name, folder, slide.name)
    is_back = member.state == "removed" or (
        member.state == "replaced" and _ends_replacement(member, folder, ledger, seen)
    )
    if member.source != sighting.source:
        member.moving_to = member.stem  # its record names its place
    member.state = "present" if is_back or member.is_in_case else member.state
    member.name, member.folder, member.source, member.directory = slide.name, folder, sighting.source, directory
    member.content, member.doubt = sighting.content or member.content, slide.doubt
    member.stamp = sighting.stamp if sighting.content else member.stamp
    return is_back


def _ends_replacement(member: Member, folder: str, ledger: Ledger, seen: dict[str, Sighting]) -> bool:
    """Tell whether a replaced scan has gone to another folder, or has been put back over its rescan."""
    overwritten = (each for each in ledger.members if each.source == seen[member.key].source and each.key not in seen)
    return folder != member.folder or any(each.state == "present" for each in overwritten)
