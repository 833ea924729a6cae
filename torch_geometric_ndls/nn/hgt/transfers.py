"""Moves indices between a device and the CPU, which plans, with few waits."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch_geometric import EdgeIndex

K = TypeVar('K')


def download(tensors: Mapping[K, Tensor]) -> dict[K, Tensor]:
    """Brings dense tensors to the CPU in one transfer per device and type."""
    groups, moved = defaultdict(list), dict(tensors)
    for key, value in tensors.items():
        if isinstance(value, EdgeIndex):
            moved[key] = value = value.as_tensor()
        if isinstance(value, Tensor) and value.layout == torch.strided:
            groups[value.device, value.dtype].append(key)
    for (device, _), keys in groups.items():
        if device.type != 'cpu':
            joined = torch.cat([moved[key].detach().flatten() for key in keys]).cpu()
            parts = joined.split([moved[key].numel() for key in keys])
            for key, part in zip(keys, parts, strict=True):
                moved[key] = part.view(moved[key].shape)
    return moved


def upload(values: Tensor | NDArray[Any], device: torch.device) -> Tensor:
    """Copies to a device. CUDA takes its own copy, and so needs no wait."""
    is_queued = device.type == 'cuda'
    return torch.as_tensor(values).to(device, non_blocking=is_queued)


def take(values: Tensor, rows: Tensor | NDArray[Any]) -> Tensor:
    """Some rows, whose numbers may be on the CPU."""
    return values.index_select(0, upload(rows, values.device))
