"""Docstrings whose list of parameters takes each setting's help from where the setting is declared."""

import inspect
import textwrap
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
RESULT_HEADING = "\n\nReturns\n-------"


def with_parameters(helps: Mapping[str, str]) -> Callable[[Function], Function]:
    """Make a decorator that ends the Parameters of a NumPy-style docstring with those that `helps` names."""

    def decorate(function: Function) -> Function:
        head, heading, tail = (inspect.getdoc(function) or "").partition(RESULT_HEADING)
        for name, parameter in inspect.signature(function).parameters.items():
            if name in helps and f"\n{name} :" not in head:
                kind = inspect.formatannotation(parameter.annotation).removesuffix(" | None")
                head += f"\n{name} : {kind}, optional\n{textwrap.indent(textwrap.fill(helps[name], 100), '    ')}"
        function.__doc__ = head + heading + tail
        return function

    return decorate
