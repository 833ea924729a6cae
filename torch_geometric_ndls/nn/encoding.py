# type: ignore
"""Temporary names, until the tasks use `Encoder` itself."""

from .encoder import evaluating  # noqa: F401
from .module_encoder import ModuleEncoder as adopt  # noqa: F401
from .module_encoder import as_encoder


def encode(encoder, batch, rows, masked=None):
    return encoder.encode(batch, rows, masked)


def adapted_copy(encoder, graph, time_attr=None):
    return as_encoder(encoder, graph, time_attr, copy=True).adapted(graph, time_attr)


def device_of(module):
    return module.device
