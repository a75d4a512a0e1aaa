"""Checking the settings that a user gives."""

from collections.abc import Mapping
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from wsi_engine.common.errors import InputError

Settings = TypeVar("Settings", bound=BaseModel)


def checked(kind: type[Settings], values: Mapping[str, object], source: str = "A setting") -> Settings:
    """Settings from the values that are not None."""
    try:
        return kind.model_validate({name: value for name, value in values.items() if value is not None})
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, problem['loc']))}: {problem['msg'].lower()}" for problem in error.errors())
        raise InputError(f"{source} is not usable. Correct {'; '.join(problems)}.") from error
