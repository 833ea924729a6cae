"""Keeps results by a key."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

T = TypeVar('T')


class Cache(dict[Hashable, Any]):
    """What has been computed, by a key."""

    def __call__(self, key: Hashable, compute: Callable[[], T]) -> T:
        """The result of ``compute``, which is called only the first time."""
        if key not in self:
            self[key] = compute()
        return cast(T, self[key])
