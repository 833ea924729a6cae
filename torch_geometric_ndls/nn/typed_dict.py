"""Keeps one module per node or edge type, whatever the types are called."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any, Generic, TypeVar, cast
from urllib.parse import unquote

from torch.nn import Module

from ..graph.hetero import EdgeType, NodeType

M = TypeVar('M', bound=Module)


@cache
def type_key(key: NodeType | EdgeType) -> str:
    """A name for a type that is unique, has no dot and is no module attribute."""
    parts = (key,) if isinstance(key, str) else key
    escaped = (re.sub(r'[%.,]', lambda m: f'%{ord(m[0]):X}', part) for part in parts)
    return f'<{",".join(escaped)}>'


class TypeDict(Module, Generic[M]):
    """Like :class:`torch.nn.ModuleDict`, with node or edge types as keys."""

    def __init__(
        self, modules: Mapping[NodeType, M] | Mapping[EdgeType, M] | None = None
    ) -> None:
        super().__init__()
        for key, module in (modules or {}).items():
            self[key] = module

    def __setitem__(self, key: NodeType | EdgeType, module: M) -> None:
        self.add_module(type_key(key), module)

    def __getitem__(self, key: NodeType | EdgeType) -> M:
        return cast(M, self._modules[type_key(key)])

    def __contains__(self, key: NodeType | EdgeType) -> bool:
        return type_key(key) in self._modules

    def get(self, key: NodeType | EdgeType) -> M | None:
        return cast(M | None, self._modules.get(type_key(key)))

    def items(self) -> list[tuple[Any, M]]:
        names = (name[1:-1].split(',') for name in self._modules)
        keys = (tuple(map(unquote, parts)) for parts in names)
        types = [key[0] if len(key) == 1 else key for key in keys]
        return list(zip(types, self.values(), strict=True))

    def values(self) -> list[M]:
        return cast(list[M], list(self._modules.values()))
