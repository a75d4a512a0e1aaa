"""From the names that people give to classes, to what a pixel may be."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from wsi_engine.annotations.truth import Truth
from wsi_engine.common.errors import InputError
from wsi_engine.imaging.labels import Pattern

UNLABELLED = 0
# To a tissue model, these three are unlabelled.
REGION = 8  # marks where `--fill-stroma` fills, and where all calculi are marked
CALCULUS, OTHER = 16, 32
TRUTH_BITS = 7

MEANINGS: dict[str, int] = {
    "stroma": Truth.STROMA,
    "benign": Truth.BENIGN,
    "cancer": Truth.CANCER,
    "non-cancer": Truth.NOT_CANCER,
    "tumor-region": Truth.TUMOR_REGION,
    "epithelium": Truth.EPITHELIUM,
    "region": REGION,
    "calculus": CALCULUS,
    "not-calculus": OTHER,
    "ignore": UNLABELLED,
}
CHOICES = ", ".join([*MEANINGS, "gleason-3", "gleason-4", "gleason-5"])

# Expressions over names without case, spaces and punctuation.
_GRADE = (
    r"(tumou?r)?(g|gp|gs|gleason|gleasonpattern|gleasongrade|gleasonscore|grade|pattern)"
    r"(?P<first>[3-5])((\+|or)?(?P<second>[3-5]))?((non)?cribriform)?"
    r"|(?P<word>low|high)grade(tumou?r|cancer)?"
)
_USUAL_NAMES = {
    "stroma": r"stroma|stromal|st|fibromuscularstroma",
    "benign": r"(benign|normal|benignnormal)(glands?|epithelium)?|bn|bph",
    "cancer": rf"(tumou?r|cancer|malignant)(glands?|epithelium)?|pca|cap|(prostate)?(cancer|(adeno)?carcinoma)"
    rf"|{_GRADE}",
    "non-cancer": r"no[nt]?(cancer|tumou?r)|nc",
    "tumor-region": r"tumou?rregion",
    "epithelium": r"epithelium",
    "region": r"region|roi|tissue",
    "ignore": r"ignored?|exclude|excluded|art[ie]fact|background|unsure",
    "calculus": r"calcul(us|i)|corp(us|ora)amylace(um|a)|concretions?",
    "not-calculus": r"no[nt]?calculus|lumen|secretions?|debris|redcells|shedepithelium",
}


def _plain(name: str) -> str:
    return re.sub(r"[^\w+]|_", "", name.casefold())


class ClassMap:
    """The usual names, and the user's own, which come first."""

    def __init__(self, own: Mapping[str, str] | None = None) -> None:
        self.own, self.own_patterns = {}, {}
        for name, meaning in (own or {}).items():
            found = _usual(meaning)
            if found is None:
                raise InputError(f"The class '{name}' cannot mean '{meaning}'. Choose from {CHOICES}.")
            self.own[_plain(name)], self.own_patterns[_plain(name)] = found, _usual_pattern(meaning)

    def find(self, name: str) -> int | None:
        """Return a class's meaning, or None.

        A derived class, such as "Tumor: Gleason 4", is known if all its parts are known and agree.
        """
        if _plain(name) in self.own:
            return self.own[_plain(name)]
        meanings = {self.own.get(_plain(part), _usual(part)) for part in name.split(":")}
        return meanings.pop() if len(meanings) == 1 else None

    def pattern(self, name: str) -> Pattern:
        """Return the Gleason pattern that a class names. A mixed score, such as 3+4, names none."""
        if _plain(name) in self.own:
            return self.own_patterns[_plain(name)]
        named = {self.own_patterns.get(_plain(part), _usual_pattern(part)) for part in name.split(":")} - {Pattern.NONE}
        return named.pop() if len(named) == 1 else Pattern.NONE

    def look_up(self, names: Iterable[str], path: Path, remedy: str = "", key: str = "classes") -> dict[str, int]:
        found = {name: self.find(name) for name in names}
        if unknown := sorted(name for name, meaning in found.items() if meaning is None):
            mapping = f"Say what each means, as in --class '{unknown[0]}=ignore'. The meanings are {CHOICES}."
            raise InputError(f"{path} has unknown {key}: {', '.join(map(repr, unknown[:20]))}. {remedy or mapping}")
        return {name: int(meaning) for name, meaning in found.items() if meaning is not None}


def _usual(name: str) -> int | None:
    return next((MEANINGS[key] for key, pattern in _USUAL_NAMES.items() if re.fullmatch(pattern, _plain(name))), None)


def _usual_pattern(name: str) -> Pattern:
    grade = re.fullmatch(_GRADE, _plain(name))
    are_low = {part in ("3", "low") for part in grade.groupdict().values() if part} if grade else set()
    return Pattern.NONE if len(are_low) != 1 else Pattern.LOW if are_low.pop() else Pattern.HIGH
