"""Figures and flags as the pages and the viewer word them."""

from wsi_engine.models.file import bundled_hashes
from wsi_engine.study.figures import OTHER_METHOD
from wsi_engine.study.rows import CaseRow, percent_in_words
from wsi_engine.study.spot_checks import Estimate

FLAG_WORDS = {
    "no-tissue": "a slide is blank",
    "unfamiliar": "tissue or pixel size in doubt",
    "blurred": "partly out of focus",
    "marks": "much is hidden by ink",
    "coarse-scan": "a coarse scan",
    "own-mpp": "--mpp was not used",
    "stale-review": "corrections of an earlier scan",
    "copy": "a slide is there twice",
    "in-two-cases": "a slide is also in another case",
    OTHER_METHOD: "measured by another method",
}
# From docs/network.md and docs/texture.md.
MEASURED_ERRORS = {
    "network": "At labs that it had not seen, this model took 1 to 9% of the cancer-free tissue for cancer. It missed "
    "a tenth of pure tumor, and a third of a biopsy's cancer. Two of nine test slides were over 4 points too high. "
    "Its Grade Group was too high on 12 of 15 slides of pattern 3.",
    "fast": "At labs that it had not seen, this model took 1 to 10% of the cancer-free tissue for cancer. It missed "
    "an eighth of pure tumor, and nearly half of a biopsy's cancer.",
    "texture": "This model repeats a paper of 2015, and agrees with pathologists far less than the default one.",
}


def case_concerns(case: CaseRow) -> list[str]:
    return [case.message] * bool(case.message) + [FLAG_WORDS[flag] for flag in case.flags if flag != OTHER_METHOD]


def model_in_words(digest: str, kind: str) -> str:
    name = bundled_hashes().get(digest)
    return f"the bundled model '{name}' ({digest})" if name else f"a model of the kind '{kind}' ({digest})"


def errors_in_words(digest: str) -> str:
    unknown = "wsi-engine has no measured errors for this model."
    return MEASURED_ERRORS.get(bundled_hashes().get(digest, ""), unknown)


def spot_check_in_words(found: Estimate) -> str:
    parts = [
        f"{percent_in_words(found.percent)} tumor from {found.points} points, with a 95% interval of "
        f"{found.low:.1f} to {found.high:.1f}%."
    ]
    if found.sensitivity is not None:
        parts.append(f"The model found {found.sensitivity:.0f}% of the tumor.")
    if found.false_rate is not None:
        parts.append(f"It called {found.false_rate:.1f}% of the other tissue tumor.")
    return " ".join(parts)
