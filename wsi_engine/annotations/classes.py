"""From the names that people give to classes, to what a pixel may be."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from wsi_engine.annotations.truth import Truth
from wsi_engine.common.errors import InputError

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

# Patterns over names without case, spaces and punctuation.
_GRADE = r"(g|gp|gs|gleason|gleasonpattern|gleasongrade|gleasonscore|pattern)[3-5](\+?[3-5])?"
_USUAL_NAMES = {
    "stroma": r"stroma|stromal|st|fibromuscularstroma",
    "benign": r"(benign|normal|benignnormal)(glands?|epithelium)?|bn|bph",
    "cancer": rf"(tumou?r|cancer|malignant)(glands?|epithelium)?|pca|cap|(prostate)?(cancer|(adeno)?carcinoma)"
    rf"|(tumou?r)?{_GRADE}((non)?cribriform)?",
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
        self.own = {}
        for name, meaning in (own or {}).items():
            found = _usual(meaning)
            if found is None:
                raise InputError(f"The class '{name}' cannot mean '{meaning}'. Choose from {', '.join(MEANINGS)}.")
            self.own[_plain(name)] = found

    def find(self, name: str) -> int | None:
        """Return a class's meaning, or None.

        A derived class, such as "Tumor: Gleason 4", is known if all its parts are known and agree.
        """
        if _plain(name) in self.own:
            return self.own[_plain(name)]
        meanings = {self.own.get(_plain(part), _usual(part)) for part in name.split(":")}
        return meanings.pop() if len(meanings) == 1 else None

    def look_up(self, names: Iterable[str], path: Path, remedy: str = "") -> dict[str, int]:
        found = {name: self.find(name) for name in names}
        if unknown := sorted(name for name, meaning in found.items() if meaning is None):
            mapping = (
                f"Say what each means, as in --class '{unknown[0]}=ignore'. The meanings are {', '.join(MEANINGS)}."
            )
            raise InputError(f"{path} has unknown classes: {', '.join(map(repr, unknown[:20]))}. {remedy or mapping}")
        return {name: int(meaning) for name, meaning in found.items() if meaning is not None}


def _usual(name: str) -> int | None:
    return next((MEANINGS[key] for key, pattern in _USUAL_NAMES.items() if re.fullmatch(pattern, _plain(name))), None)
