"""Typed values as JSON under named keys. Reading it builds only the type that the reader asks for."""

import base64
import io
import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from pydantic import BaseModel, ConfigDict, TypeAdapter


def to_plain(value: object) -> bytes:
    return json.dumps(_plain(value)).encode()


def from_plain(content: bytes, kind: Any) -> Any:
    """Rebuild a value of the type `kind`. Raise ValueError if the content is anything else."""
    try:
        return _adapter(kind).validate_python([json.loads(content, object_hook=_array)])[0]
    except (TypeError, EOFError, shapely.errors.ShapelyError) as error:
        raise ValueError(error) from error


@cache
def _adapter(kind: Any) -> TypeAdapter:
    return TypeAdapter(tuple[kind], config=ConfigDict(arbitrary_types_allowed=True))


def _plain(value: Any) -> Any:
    match value:
        case np.ndarray() if value.dtype == object:
            return {"$wkb": [base64.b64encode(each).decode() for each in shapely.to_wkb(value)]}
        case np.ndarray():
            buffer = io.BytesIO()
            np.save(buffer, value, allow_pickle=False)
            return {"$npy": base64.b64encode(buffer.getvalue()).decode()}
        case np.generic():
            return value.item()
        case BaseModel():
            return value.model_dump(mode="json")
        case tuple() if hasattr(value, "_asdict"):
            return _plain(value._asdict())
        case Mapping():
            return {key: _plain(item) for key, item in value.items()}
        case tuple() | list():
            return list(map(_plain, value))
        case Path():
            return str(value)
    return value


def _array(node: dict[str, Any]) -> object:
    if "$wkb" in node:
        return shapely.from_wkb(np.array(list(map(base64.b64decode, node["$wkb"])), object))
    if "$npy" in node:
        return np.load(io.BytesIO(base64.b64decode(node["$npy"])), allow_pickle=False)
    return node
