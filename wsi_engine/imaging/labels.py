"""The values of a label image."""

from enum import IntEnum


class Label(IntEnum):
    BACKGROUND = 0  # glass and lumens; in a training mask, unlabelled
    STROMA = 1
    BENIGN = 2
    CANCER = 3
    CALCULUS = 4


class Pattern(IntEnum):
    """The Gleason pattern of cancer."""

    NONE = 0  # no cancer, or not graded
    LOW = 1  # 3
    HIGH = 2  # 4 or 5


TISSUE_CLASSES = (Label.STROMA, Label.BENIGN, Label.CANCER)

# From the Okabe-Ito palette, which color-blind readers can tell apart.
COLORS = {
    Label.BACKGROUND: (255, 255, 255),
    Label.STROMA: (240, 228, 66),
    Label.BENIGN: (0, 114, 178),
    Label.CANCER: (213, 94, 0),
    Label.CALCULUS: (0, 158, 115),
}
PATTERN_COLORS = {Pattern.LOW: COLORS[Label.CANCER], Pattern.HIGH: (100, 10, 50)}
