"""Stored JSON documents."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from wsi_engine.common.errors import InputError
from wsi_engine.common.files import flush, replacing

Document = TypeVar("Document", bound=BaseModel)


def write_document(path: Path, document: BaseModel, *, indent: int | None = 2) -> None:
    """Replace a document so that even a power cut leaves the old one or the new one."""
    with replacing(path) as partial_file:
        partial_file.write_bytes(document.model_dump_json(indent=indent).encode())
        flush(partial_file)


def read_document(kind: type[Document], path: Path) -> Document | None:
    """Return None if there is no such file."""
    try:
        return kind.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError as error:
        raise InputError(
            f"{path} is damaged, or comes from a newer wsi-engine. Upgrade, restore it, or delete it and run again."
        ) from error
