"""Checking the settings that a user gives."""

from collections.abc import Mapping
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from wsi_engine.common.errors import InputError

Settings = TypeVar("Settings", bound=BaseModel)


def checked(kind: type[Settings], values: Mapping[str, object], source: str = "A setting") -> Settings:
    """Validate the values that are not None. An error names `source` and each wrong value."""
    try:
        return kind.model_validate({name: value for name, value in values.items() if value is not None})
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, each['loc']))}: {each['msg'].lower()}" if each["loc"] else str(each["ctx"]["error"])
            for each in error.errors()
        )
        raise InputError(f"{source} is not usable. Correct {'; '.join(problems)}.") from error


def picked(kind: type[Settings], values: Mapping[str, object]) -> Settings:
    """Check and return those of the values that belong to one group of settings."""
    return checked(kind, {name: values.get(name) for name in kind.model_fields})
