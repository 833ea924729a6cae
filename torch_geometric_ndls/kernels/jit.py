"""The one way in which this package compiles a function."""

import re
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba
import numba.extending

P = ParamSpec('P')
R = TypeVar('R')

# numba's annotations lack some options, and count an intrinsic's typing context.
_njit: Callable[..., Any] = numba.njit
intrinsic: Callable[..., Callable[..., Any]] = numba.extending.intrinsic


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compiles a serial function on its first call; it runs without the GIL.

    The machine code is cached on disk where a cache folder is writable. Division by
    zero follows NumPy and does not raise, which lets loops vectorise.
    """
    options = {'nogil': True, 'error_model': 'numpy'}
    try:
        # numba names the cache after the function, and misses changes to its imports.
        source = Path(function.__code__.co_filename)
        function.__qualname__ += f'_{_checksum(source):08x}'
        compiled = _njit(cache=True, **options)(function)
    except (OSError, RuntimeError):  # No source file, or nowhere to write.
        compiled = _njit(**options)(function)
    return cast(Callable[P, R], compiled)


def inline(function: Callable[P, R]) -> Callable[P, R]:
    """Compiles a helper into the kernels that call it. It cannot allocate arrays.

    Without numba's runtime, passing an array costs no atomic reference count.
    """
    compiled = _njit(
        forceinline=True,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        error_model='numpy',
        _nrt=False,
    )(function)
    return cast(Callable[P, R], compiled)


@cache
def _checksum(path: Path) -> int:
    """Of a source file, and of all that it imports from its own folder."""
    source = path.read_bytes()
    value = zlib.crc32(source)
    for name in re.findall(rb'^from \.(\w+) import', source, re.MULTILINE):
        imported = _checksum(path.with_stem(name.decode()))
        value = zlib.crc32(imported.to_bytes(4), value)
    return value
