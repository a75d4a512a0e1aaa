"""What an annotation or a mask says of a pixel."""

from enum import IntFlag

from wsi_engine.imaging.labels import Label


class Truth(IntFlag):
    """What training data says that a pixel may be. Zero is unlabelled."""

    STROMA = 1
    BENIGN = 2
    CANCER = 4
    NOT_CANCER = STROMA | BENIGN
    TUMOR_REGION = STROMA | CANCER
    EPITHELIUM = BENIGN | CANCER


EXACT_TRUTHS = {Label.STROMA: Truth.STROMA, Label.BENIGN: Truth.BENIGN, Label.CANCER: Truth.CANCER}
