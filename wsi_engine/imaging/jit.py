"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numba  # before any part of it: two of a worker's threads that start from different parts can deadlock
from numba.cpython.unsafe import numbers

trailing_zeros: Any = numbers.trailing_zeros

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def kernel(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile a function once, keep it on disk, and release the GIL while it runs.

    Fused multiply-add is the only fast math: reordering would let a sum depend on where in a tile it lies.
    """
    return numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})(function)
