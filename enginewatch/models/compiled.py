"""The kernel decorators, which compile and cache with numba, and array type aliases."""

import logging
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, cast

import numba
import numpy as np
from numba.core import event
from numpy.typing import NDArray

from enginewatch.models.kernel_cache import register_cache_locators

log = logging.getLogger(__name__)

Record = Any  # one element of a structured array, whose fields a kernel reads as attributes
Records = NDArray[np.void]
Floats = NDArray[np.float64]

register_cache_locators()


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on first call and cache it. Fast-math is off, so batching changes no result."""
    return _compile_lazily(function, is_inlined=False)


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `kernel`, but inline `function` into its callers, without reference counting of arrays.

    It cannot allocate an array. This suits code that runs for each sample, and takes longer to compile.
    """
    return _compile_lazily(function, is_inlined=True)


def _compile_lazily[Function: Callable[..., Any]](function: Function, *, is_inlined: bool) -> Function:
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    # An option that is not set would be inherited from whichever caller is compiled first.
    options |= {"forceinline": is_inlined, "_nrt": not is_inlined}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # numba found no writable cache directory
        _warn_of_missing_cache()
        return cast(Function, numba.njit(**options)(function))


@cache
def _warn_of_missing_cache() -> None:
    log.warning(
        "No cache directory is writable, so every start compiles the kernels. "
        "Set XDG_CACHE_HOME to a writable directory"
    )


class CompilationLogger(event.Listener):
    """Logs the first compilation, at a level that a terminal shows without logging configuration."""

    has_logged = False

    def on_start(self, compilation: event.Event) -> None:
        """Log `compilation` if it is the first. Loading a kernel from the cache is no compilation."""
        if not self.has_logged:
            self.has_logged = True
            level = logging.WARNING if sys.stderr.isatty() else logging.INFO
            log.log(level, "Compiling the kernels for this machine, which can take a few minutes")

    def on_end(self, compilation: event.Event) -> None:
        """Ignore the end of `compilation`."""


event.register("numba:compile", CompilationLogger())
