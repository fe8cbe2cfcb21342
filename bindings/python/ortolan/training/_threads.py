"""PyTorch's threads, on which Ortolan's kernels run too."""

import ctypes
import functools

from ._internals import native_library


@functools.cache
def openmp() -> tuple[int, int]:
    """The addresses of two functions of PyTorch's OpenMP runtime, or zeros if it has no such runtime."""
    try:
        library = ctypes.CDLL(native_library())  # A look-up goes on to the libraries that it needs.
        parallel, number = library.GOMP_parallel, library.omp_get_thread_num
    except (AttributeError, OSError):
        return 0, 0
    return ctypes.cast(parallel, ctypes.c_void_p).value or 0, ctypes.cast(number, ctypes.c_void_p).value or 0
