"""Turns the default trees of release 0.2.0, which were scikit-learn's, into arrays."""

import io
import json
from importlib import import_module
from types import SimpleNamespace
from typing import Any
from zipfile import ZipFile

import numpy as np

from ..encoding import record
from ..trees import tree_arrays


def as_arrays(model: Any) -> Any:
    """The plain form of trees from a folder or a pickle, or of a list of them."""
    if isinstance(model, list):
        return [as_arrays(each) for each in model]
    if isinstance(model, float):  # A label that never varies has no trees.
        return model
    if isinstance(model, dict):
        with ZipFile(io.BytesIO(model['content'].numpy().tobytes())) as archive:
            model = _read_skops(json.loads(archive.read('schema.json')), archive)
    return record('boosted_trees', **tree_arrays(model))


def loss_class(name: str) -> Any:
    """One of scikit-learn's compiled losses, whose module was ``_loss`` in 1.7."""
    if 'CyHalf' not in name:
        raise AttributeError(name)
    return getattr(import_module('sklearn._loss._loss'), name)


def _read_skops(node: dict[str, Any], archive: ZipFile) -> Any:
    """The numbers in a skops archive. An object becomes a bare set of attributes."""
    match node:
        case {'__loader__': 'ObjectNode', 'content': {'content': dict(parts)}}:
            fields = {name: _read_skops(part, archive) for name, part in parts.items()}
            return SimpleNamespace(**fields)
        case {'__loader__': 'ListNode', 'content': items}:
            return [_read_skops(item, archive) for item in items]
        case {'__loader__': 'NdArrayNode', 'file': file}:
            return np.load(io.BytesIO(archive.read(file)), allow_pickle=False)
        case {'__loader__': 'JsonNode', 'content': text}:
            return json.loads(text)
    return None
