"""Where labelled data is, and how to read it."""

from pathlib import Path

from pydantic import Field

from wsi_engine.settings import FINEST_MPP, LabelSettings

COARSEST_IMAGE_MPP = 4.0  # coarser than a slide may be: such images still teach the shapes of glands


class Dataset(LabelSettings):
    """The fields below `mpp` can be given only in a recipe."""

    path: Path  # a folder or a slide
    mpp: float | None = Field(default=None, ge=FINEST_MPP, le=COARSEST_IMAGE_MPP)
    masks: str = "masks"  # the name of their folder
    label: str | None = None  # of every image, as if each were a patch in labels.csv
    only: tuple[str, ...] = ("*",)  # patterns for the names of the images to use
    share: float = Field(default=1, gt=0)  # of the crops in full training, relative to the other datasets
    lab: str | None = None  # full training balances benign and cancer over the datasets of one lab
