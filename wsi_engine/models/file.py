"""The model file: a zip of JSON and arrays. It is data, and loading it never runs code from it."""

import io
import secrets
import zipfile
import zlib
from functools import cache, lru_cache
from pathlib import Path
from typing import Generic, Literal, NamedTuple, TypeAlias, TypeVar, get_args

import numpy as np
from pydantic import BaseModel, JsonValue

from wsi_engine import __version__
from wsi_engine.common.errors import ModelError
from wsi_engine.common.files import replacing
from wsi_engine.models.base import hash_of
from wsi_engine.models.calculi import CalculusModel
from wsi_engine.models.encoder import EncoderModel
from wsi_engine.models.imported import ImportedModel
from wsi_engine.models.network import NetworkModel
from wsi_engine.models.texture import TextureModel

FORMAT_VERSION = 2  # format 1 lacks some settings, whose defaults give its meaning
SUFFIX = ".wsimodel"
BUNDLED = Path(__file__).parent / "bundled"
DEFAULT_MODEL = "network"
LARGEST_MODEL_BYTES = 2000 * 2**20  # unpacked
LARGEST_PACKED_BYTES = 50 * 2**20  # larger arrays are floats, which take long to pack and hardly shrink

TissueModel = TextureModel | NetworkModel | ImportedModel | EncoderModel
AnyModel = TissueModel | CalculusModel
KINDS: dict[str, type[AnyModel]] = {kind.kind: kind for kind in get_args(AnyModel)}


class Provenance(BaseModel):
    """Where a model came from. Training data is known by hashes, because file names can identify patients."""

    version: str = __version__
    training_data: list[str] = []
    figures: dict[str, float] = {}


class _Format(BaseModel):
    format: Literal["wsi-engine model"]
    format_version: int


class _Header(_Format):
    kind: str
    settings: dict[str, JsonValue]
    provenance: Provenance


Kind = TypeVar("Kind", bound=AnyModel, covariant=True)


class StoredModel(NamedTuple, Generic[Kind]):
    """A model as `load_model` and `train` return it, with where it came from and the hash of its file."""

    model: Kind
    provenance: Provenance
    hash: str
    file: bytes = b""  # its content, of which a study keeps a copy

    def __repr__(self) -> str:
        return f"<{self.model.kind} model {self.hash}>"


ModelLike: TypeAlias = str | Path | StoredModel | AnyModel


def save_model(path: Path, model: AnyModel, provenance: Provenance) -> None:
    """Write a model file. The same model gives the same bytes."""
    header = _Header(
        format="wsi-engine model",
        format_version=FORMAT_VERSION,
        kind=model.kind,
        settings=model.settings.model_dump(mode="json"),
        provenance=provenance,
    )
    members = {"model.json": header.model_dump_json(indent=2).encode()}
    for name, array in model.arrays.items():
        buffer = io.BytesIO()
        np.save(buffer, array, allow_pickle=False)
        members[f"{name}.npy"] = buffer.getvalue()
    with replacing(path) as partial_file, zipfile.ZipFile(partial_file, "w") as archive:
        for name, content in members.items():
            archive.writestr(
                zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED * (len(content) < LARGEST_PACKED_BYTES)
            )


def require_replaceable(path: Path) -> None:
    """Raise ModelError if the path holds anything but a model, which is all that training may replace."""
    if path.exists() and not (zipfile.is_zipfile(path) and zipfile.Path(path, "model.json").exists()):
        raise ModelError(f"{path} exists and is not a model. Give --out a new file name, such as lab{SUFFIX}.")


def bundled_names() -> list[str]:
    return sorted(path.stem for path in BUNDLED.glob(f"*{SUFFIX}"))


@cache
def bundled_hashes() -> dict[str, str]:
    """Return the name of each bundled model, by the hash of its file."""
    return {hash_of((BUNDLED / f"{name}{SUFFIX}").read_bytes()): name for name in bundled_names()}


def load_model(model: ModelLike | None = None) -> StoredModel[AnyModel]:
    """Load a model, for `run`, `segment`, `train` and `evaluate`.

    Parameters
    ----------
    model : str or path, optional
        ``network`` (the default), ``fast``, ``texture``, ``calculi``, or a model file.

    Returns
    -------
    StoredModel

    Raises
    ------
    ModelError
        If the file is missing, damaged, or from a newer release.
    """
    if isinstance(model, StoredModel):
        return model
    if not isinstance(model, str | Path | None):  # nothing says that it is the same as in another call
        return StoredModel(model, Provenance(), secrets.token_hex(8))
    name_or_path = model or DEFAULT_MODEL
    path = BUNDLED / f"{name_or_path}{SUFFIX}" if name_or_path in bundled_names() else Path(name_or_path)
    if not path.is_file():
        raise ModelError(
            f"{path} is neither a file nor a bundled model. Name a model file, or {' or '.join(bundled_names())}."
        )
    return _load(path.absolute(), path.stat().st_mtime_ns, path.stat().st_size)


def load_tissue_model(given: ModelLike | None = None) -> StoredModel[TissueModel]:
    model, *rest = load_model(given)
    if isinstance(model, CalculusModel):
        raise ModelError(f"{_name(given)} is a model of calculi, not of tissue. Give it with --calculi.")
    return StoredModel._make([model, *rest])


def load_calculus_model(given: ModelLike | None = None) -> StoredModel[CalculusModel]:
    model, *rest = load_model(given or CalculusModel.kind)
    if not isinstance(model, CalculusModel):
        raise ModelError(f"{_name(given)} is a model of tissue, not of calculi. Give it with --model.")
    return StoredModel._make([model, *rest])


def _name(given: ModelLike | None) -> object:
    return given if isinstance(given, str | Path) else "That object"


@lru_cache(maxsize=4)
def _load(path: Path, _modified: int, size: int) -> StoredModel[AnyModel]:
    try:
        with path.open("rb") as file:
            content = file.read(min(size, LARGEST_MODEL_BYTES) + 1)
    except OSError as error:
        raise ModelError(f"{path} cannot be read ({error.strerror}). Check that you may read it.") from error
    return read_model(content, path)


def read_model(content: bytes, path: Path) -> StoredModel[AnyModel]:
    """Build a model from the content of its file. `path` is for the messages."""
    try:
        if len(content) > LARGEST_MODEL_BYTES:
            raise ValueError(f"it is larger than {LARGEST_MODEL_BYTES // 2**20} MB")
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > LARGEST_MODEL_BYTES:
                raise ValueError(f"it unpacks to more than {LARGEST_MODEL_BYTES // 2**20} MB")
            text = archive.read("model.json")
            if _Format.model_validate_json(text).format_version > FORMAT_VERSION:
                raise ModelError(f"{path} was written by a newer wsi-engine. Upgrade wsi-engine to use it.")
            header = _Header.model_validate_json(text)
            if header.kind not in KINDS:
                raise ModelError(f"{path} holds a '{header.kind}' model, which needs a newer wsi-engine. Upgrade it.")
            arrays = {
                name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
                for name in archive.namelist()
                if name.endswith(".npy")
            }
        model = KINDS[header.kind].from_parts(header.settings, arrays)
        return StoredModel(model, header.provenance, hash_of(content), content)
    except MemoryError as error:
        raise ModelError(f"{path} needs more memory than is free. Close other programs, or check the file.") from error
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, KeyError, ValueError, RuntimeError) as error:
        cause = str(error).splitlines()[0] if str(error) else type(error).__name__
        raise ModelError(
            f"{path} is damaged, or is not a wsi-engine model ({cause}). Copy it again, or train a new one."
        ) from error
