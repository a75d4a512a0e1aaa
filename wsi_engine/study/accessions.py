"""Telling from their names that the slides of one folder are of several patients."""

import re
from collections.abc import Sequence

MOST_SLIDES = 100  # a whole prostate takes 20 to 80 blocks
REMEDY = "Group them with --manifest or --case-pattern, or confirm with --folders-are-cases."

_TCGA = re.compile(r"TCGA-\w\w-\w{4}", re.IGNORECASE)
_NOT_ACCESSIONS = re.compile(
    r"""[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}  # a UUID
    | (?<![a-z])(ImageCollection|image|img|slide|scan|block|level|section|snap)[-_ ]?\d+(?![-_.]\d{3})  # a serial
    | (?<!\d)(19|20)\d\d(?P<dash>[-_.]?)[01]\d(?P=dash)[0-3]\d(?!\d)([-_ T]+[0-2]\d([-_.:h]?[0-5]\d){1,2})?  # a date
    """,
    re.IGNORECASE | re.VERBOSE,
)
_ACCESSION = re.compile(
    r"""(?<!\d)\d{2,4}[-_ .]\d{3,}  # S20-1234
    | (?<!\d)\d{2,4}[a-z]{1,2}\d{3,}  # 20S1234
    | \d{3,}[-_.]\d\d(?=[-_ .][a-z])  # 1234-20 A1
    | \d{5,} | (?<=[a-z])\d{4}  # 1234567, H1234
    | (?<!\d)\d{3,}(?=[-_.]\d\d?(?!\d)|[-_ .][a-z]\d)  # 1234-20, 1234_A1
    | (?:case|patient|pat|pt)[-_ ]?\d+
    | ^[a-z]{0,4}[-_]?\d+(?=[-_ .](?![lsxz])[a-z]\d{1,2}(?!\d))  # P1_A1, but not a block and its level, A1_L2
    | ^(?!he\d)[a-z]{2,4}\d{2,}(?=[-_ .])  # RP01_3
    """,
    re.IGNORECASE | re.VERBOSE,
)


def doubt_about(stems: Sequence[str]) -> str:
    """Say why slides with these names, less their extensions, may not be one case. Return nothing if they may."""
    if len(stems) > MOST_SLIDES:
        return f"{len(stems)} slides are too many for one prostatectomy. {REMEDY}"
    numbers: dict[object, str] = {}
    for stem in stems:
        if match := _TCGA.search(stem):
            numbers[match[0].upper()] = match[0]
        elif match := _ACCESSION.search(_NOT_ACCESSIONS.sub(" ", stem).strip(" _-")):
            numbers[tuple(map(int, re.findall(r"\d+", match[0])))] = match[0]
    if len(numbers) > 1:
        return f"The file names show several accession numbers ({', '.join(sorted(numbers.values())[:3])}). {REMEDY}"
    return ""
