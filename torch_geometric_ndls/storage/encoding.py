"""Turns what a model has learned into plain values and tensors, and back.

The plain form holds numbers, strings, tensors, lists, tuples and dicts, which
:func:`torch.load` reads without running code. An object becomes a *record*: a dict of
its fields, with the format's name for its class under :data:`KIND`.
"""

import dataclasses
import io
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

# It is no string, so no name of a user's can be taken for it.
KIND = ('record',)

C = TypeVar('C', bound=type)

_CLASSES: dict[str, Any] = {}
_KINDS: dict[type, str] = {}


def stored(kind: str) -> Callable[[C], C]:
    """Makes a dataclass or a named tuple part of the format, under the name ``kind``.

    The class may then be moved or renamed freely. A new field needs a default, and any
    other change to its fields needs a migration. A class of another sort defines the
    method ``to_fields()`` and the class method ``from_fields(**fields)``.
    """

    def register(cls: C) -> C:
        _CLASSES[kind] = cls
        _KINDS[cls] = kind
        return cls

    return register


def record(kind: str, /, **fields: Any) -> dict[Any, Any]:
    """The plain form of an object, from the plain forms of its fields."""
    return {KIND: kind, **fields}


def refuse(value: Any) -> Any:
    """Raises the error for an object that has no plain form."""
    raise ValueError(
        f'A {type(value).__name__} cannot be stored so that loading runs no code'
    )


def encode(value: Any, foreign: Callable[[Any], Any] = refuse) -> Any:
    """The plain form of a value. Objects that are not ours go through ``foreign``."""
    if isinstance(value, np.generic | np.ndarray):
        return encode(value.tolist(), foreign)
    if isinstance(value, torch.device):
        return str(value)
    if isinstance(value, str):  # Or equal values could be saved as different bytes.
        return sys.intern(str(value))
    if value is None or isinstance(value, bool | int | float | Tensor):
        return value
    if type(value) in _KINDS:
        return record(_KINDS[type(value)], **encode(_fields(value), foreign))
    if isinstance(value, Mapping):
        return {encode(key): encode(item, foreign) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        items = (encode(item, foreign) for item in value)
        return list(items) if isinstance(value, list) else tuple(items)
    return foreign(value)


def decode(plain: Any) -> Any:
    """The inverse of :func:`encode`."""
    if type(plain) in (list, tuple):
        return type(plain)(map(decode, plain))
    if not isinstance(plain, dict):
        return plain
    fields = {key: decode(item) for key, item in plain.items() if key != KIND}
    if KIND not in plain:
        return fields
    cls = _CLASSES[plain[KIND]]
    return getattr(cls, 'from_fields', cls)(**fields)


def comparable(value: Any) -> Any:
    """A value's plain form as JSON would hold it, with a tensor as its shape."""
    plain = encode(value)
    if isinstance(plain, dict):
        return {str(key): comparable(item) for key, item in plain.items()}
    if isinstance(plain, list | tuple):
        return [comparable(item) for item in plain]
    return list(plain.shape) if isinstance(plain, Tensor) else plain


def to_bytes(plain: Any) -> bytes:
    buffer = io.BytesIO()
    torch.save(plain, buffer)
    return buffer.getvalue()


def from_bytes(content: bytes) -> Any:
    """Reads a plain form onto the CPU, and runs no code from it."""
    return torch.load(io.BytesIO(content), map_location='cpu', weights_only=True)


def as_tensor(content: bytes) -> Tensor:
    """Bytes in a form that a state dict can hold."""
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


def _fields(value: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(value):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
    return dict(value._asdict() if hasattr(value, '_asdict') else value.to_fields())
