"""Every setting that a user can give, with its default, limits and help.

The command line's options, and the parameters in the docstrings of the Python functions, are made from these classes.
"""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

FINEST_MPP, COARSEST_MPP = 0.05, 2.5
Answer = Literal["archived", "removed", "replaced", "same-patient", "another-patient"]


def setting(default: object, help_text: str, metavar: str = "", **limits: Any) -> Any:
    """Declare a setting. `metavar` names its value on the command line, and `limits` are pydantic's."""
    return Field(default, description=help_text, json_schema_extra={"metavar": metavar}, **limits)


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


FallbackMpp = Annotated[
    float | None,
    setting(..., "µm a pixel, for files with no believable size of their own", "UM", ge=FINEST_MPP, le=COARSEST_MPP),
]
Seed = Annotated[int, setting(..., "the same seed gives the same model", "N", ge=0)]


class ModelChoice(Settings):
    model: Any = setting(None, "network (the default of a new study), fast, texture, or a model file", "NAME_OR_FILE")


class CalculusChoice(Settings):
    calculi: Any = setting(None, "a model of calculi, in place of the bundled one", "FILE")


class ClusterSettings(Settings):
    workers: int | None = setting(None, "local worker processes; by default one a core", "N", ge=1)
    scheduler: str | None = setting(None, "join the running dask cluster at this address", "ADDRESS")


class DeviceChoice(Settings):
    device: Literal["cpu", "cuda"] = setting("cpu", "what runs an imported model or an encoder; cpu unless given")


class HeadChoice(Settings):
    model: Any = setting(None, "measure again with it; kept descriptors spare reading the slides", "NAME_OR_FILE")


class ImportSettings(Settings):
    config: Path | None = setting(None, "describes the network; by default the config.json beside it", "FILE")


class TumorRule(Settings):
    """From probabilities to tumor. Stored results can take another rule without being classified again."""

    cancer_threshold: float = setting(0.5, "epithelium is cancer above this probability", "P", ge=0.05, le=0.95)
    merge_distance_um: float = setting(50.0, "cancer glands closer than this are one focus", "UM", ge=0, le=1000)
    smallest_focus_mm2: float = setting(0.01, "smaller foci are not tumor", "MM2", ge=0, le=100)

    @property
    def threshold_range(self) -> tuple[float, float]:
        """The thresholds at half and at twice the odds."""
        odds = self.cancer_threshold / (1 - self.cancer_threshold)
        return odds / (odds + 2), 2 * odds / (2 * odds + 1)


class RunSettings(TumorRule):
    mpp: FallbackMpp = None
    tile_size: int = setting(1200, "side of a tile and of a zarr chunk; it changes no result", "PIXELS", ge=16, le=8192)
    export_lumina: bool = setting(False, "add the lumina to the GeoJSON")
    keep_descriptors: bool = setting(False, "keep the descriptors, so that another head needs no slide")


class StudySettings(Settings):
    """How slides make cases, and where they are worked on."""

    manifest: Path | None = setting(None, "CSV or xlsx with each slide's case; it adds to earlier ones", "FILE")
    columns: dict[str, str] = setting(
        {},
        "a heading's meaning: slide, case, block, thickness_mm, sections, exclude, include, reason or other",
    )
    case_pattern: str | None = setting(None, "the part of a file name that names its case", "REGEX")
    folders_are_cases: bool = setting(False, "confirm it where the file names raise doubt")
    shrinkage: float = setting(1.0, "multiplies the tumor volume", "FACTOR", ge=1, le=3)
    scratch: Path | None = setting(None, "holds the unfinished slides of results that go to S3", "DIR")


class ReviewSettings(Settings):
    corrections: Path | None = setting(None, "Tumor and Tissue outlines corrected in QuPath", "DIR")


class LabelSettings(Settings):
    """How to read labelled data."""

    mpp: FallbackMpp = None
    annotations: Path | None = setting(None, "their file or folder; by default beside the slides", "PATH")
    classes: dict[str, str] = setting(
        {},
        "what a class name means: stroma, benign, cancer, gleason-3, gleason-4, gleason-5, epithelium, non-cancer, "
        "tumor-region, region, calculus or ignore",
    )
    frame: str | None = setting(
        None, "the annotations' origin: bounds (the default), glass, region-1, turned-left, ...", "NAME"
    )
    fill_stroma: bool = setting(False, "unannotated tissue inside a Region is stroma")


class FoldSettings(Settings):
    folds: int | None = setting(None, "cross-validate training, keeping groups whole", "K")


class TrainingSettings(Settings):
    """What is trained, and on top of what."""

    full: bool = setting(False, "train all of a network, not just its head; needs the train extra")
    recipe: Path | None = setting(None, "train all of a network as this TOML file says", "FILE")
    encoder: str | None = setting(None, "fit the heads on this timm or transformers image encoder", "NAME_OR_FOLDER")
    encoder_mpp: float = setting(0.5, "the µm a pixel at which that encoder reads", "UM", ge=0.1, le=5)
    tissue_model: Any = setting(None, "maps the glands that calculi lie in; by default network", "NAME_OR_FILE")


# The rest are stored in model files. A file without one of them gets its default, so these defaults never change.
# Training starts from the values of the model that it is given.


class NetworkSettings(Settings):
    """How the logits of a network's head become probabilities."""

    smoothing_um: float = setting(40.0, "SD over which epithelium shares its verdict", "UM", ge=0, le=100)
    focus_weight: float = setting(0.0, "the say of epithelium further away", "0..1", ge=0, le=1)
    cancer_slope: float = setting(1.0, "multiplies the log-odds of cancer", "FACTOR", gt=0, le=10)
    cancer_bias: float = setting(0.0, "is added to them; above 0 calls more cancer", "LOGIT", ge=-10, le=10)
    seed: Seed = 0


class TextureSettings(Settings):
    descriptor: int = setting(8, "benign against cancer: a row of the paper's Table 2", "1..10", ge=1, le=10)
    window: Literal[64, 128, 256] = setting(256, "benign against cancer: its side in half-resolution pixels")
    lattice_step: Literal[1, 2, 4, 8, 16] = setting(16, "classify every so many pixels")
    interpolate: bool = setting(True, "interpolate descriptors from a stride of a quarter window")
    stroma_windows: int = setting(600, "training windows of the SVM", "N", ge=2, le=20_000)
    sigma: float = setting(15.0, "width of the SVM's kernel", "WIDTH", gt=0)
    trees: int = setting(20, "trees in the forest", "N", ge=1, le=1000)
    smallest_leaf: int = setting(10, "samples in a leaf of the forest, at least", "N", ge=1)
    balance_classes: bool = setting(True, "give benign and cancer equal weight in the forest")
    sample_share: float = setting(0.25, "fraction of the labelled points that train the forest", "0..1", gt=0, le=1)
    stain_jitter: float = setting(0.2, "error allowed for in the stain statistics", "SD", ge=0, le=1)
    seed: Seed = 0


class CalculusSettings(Settings):
    features: Literal["paper", "shape", "all"] = setting("shape", "the paper's 70, shape and layers, or both")
    seed: Seed = 0
    fine_structure: bool = setting(False, "add grain, edge and hue to shape and layers")
    screening: bool = setting(False, "a calculus must be stained, and lie in a benign gland")


MODEL_SETTINGS = NetworkSettings, TextureSettings, CalculusSettings


def help_of(group: type[Settings], name: str) -> str:
    """Return a setting's help, with its default where that is a number which holds for every model."""
    field = group.model_fields[name]
    has_default = type(field.default) in (int, float) and group not in MODEL_SETTINGS
    return f"{field.description} ({field.default:g})" if has_default else str(field.description)


_GROUPS: list[type[Settings]] = [*Settings.__subclasses__(), RunSettings]
HELPS = {name: help_of(group, name) for group in _GROUPS for name in group.model_fields}
