"""One set of numba options for every kernel."""

from collections.abc import Callable
from typing import Any, cast

import numba

# Everything that lets loops vectorise, but not "no NaNs": kernels must be able to see them.
_FAST = {"reassoc", "contract", "arcp", "nsz", "afn"}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use, and keep the machine code on disk."""
    return cast(
        Function,
        numba.njit(
            function,
            cache=True,
            nogil=True,
            no_cfunc_wrapper=True,
            fastmath=_FAST,
            error_model="numpy",
        ),
    )


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """A helper for kernels' inner loops."""
    options = {"cache": True, "fastmath": _FAST, "error_model": "numpy", "inline": "always"}
    return cast(Function, numba.njit(function, **options))
