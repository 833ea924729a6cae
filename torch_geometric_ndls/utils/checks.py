"""Checks of the settings, shared by all public functions and classes."""

from numbers import Integral, Real

MAX_HOPS = 2**15 - 1


def check_eps(eps: float) -> None:
    if not (isinstance(eps, Real) and eps > 0):
        raise ValueError(f'eps must be a positive number (got {eps!r})')


def check_fraction(value: float, name: str) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise ValueError(f'{name} must be a number from 0 to 1 (got {value!r})')


def check_count(value: int, least: int, name: str) -> None:
    if not (isinstance(value, Integral) and value >= least):
        raise ValueError(
            f'{name} must be an integer of at least {least} (got {value!r})'
        )


def check_memory_limit(limit: int | None) -> None:
    if not (limit is None or (isinstance(limit, Real) and limit > 0)):
        raise ValueError(f'memory_limit must be a number of bytes (got {limit!r})')
