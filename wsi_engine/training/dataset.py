"""Where labelled data is, and how to read it."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from wsi_engine.slides.slide import COARSEST_MPP, FINEST_MPP


class Dataset(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    path: Path  # a folder or a slide
    mpp: float | None = Field(default=None, ge=FINEST_MPP, le=COARSEST_MPP)
    classes: dict[str, str] = {}
    annotations: Path | None = None
    frame: str | None = None
    fill_stroma: bool = False
    only: list[str] = ["*"]  # patterns for the names of the images to use
    share: float = Field(default=1, gt=0)  # of the crops in full training, relative to the other datasets
